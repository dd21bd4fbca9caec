"""Notes in a schema the other names under which pydantic knows its fields, so that they vote as one."""

from collections.abc import Iterator
from typing import Any, get_args

from langchain_core.tools import InjectedToolArg
from pydantic import AliasChoices, AliasPath, create_model
from pydantic.fields import FieldInfo

from topla_lc.tasks.objects.schemas import all_schemas

ALIASES, READ_AT = "x-topla-aliases", "x-topla-read-at"
"""An object's keywords, which are never sent: its fields' other paths, and the paths at which alone some are read."""


def with_lost_aliases(shown: Any, model: Any) -> Any:
    """The class of a tool's arguments, to describe in place of LangChain's `shown`, if that would lose their values.

    LangChain shows an argument by its name even if only its alias is read, and takes some for injected ones.
    """
    fields = {
        name: field
        for name, field in getattr(model, "__pydantic_fields__", {}).items()
        if name in shown.model_fields or (field.validation_alias and not any(map(_is_injected, field.metadata)))
    }
    if all(name in shown.model_fields and _is_read_by(name, field, model) for name, field in fields.items()):
        return shown
    own: dict[str, Any] = {name: (field.annotation, field) for name, field in fields.items()}
    return create_model(shown.__name__, __config__=model.model_config, **own)


def note_aliases(schema: dict[str, Any], model: Any) -> None:
    """Changes the schema of `model`. An inner class's schema is known by its keys."""
    classes = [one for one in _classes_in(model, set()) if any(map(_has_alias, one.__pydantic_fields__.values()))]
    objects = [one for one in all_schemas(schema) if "properties" in one] if classes else []
    for own in classes:
        names = [_shown_name(name, field, own) for name, field in own.__pydantic_fields__.items()]
        for one in objects:
            if (one is schema and own is model) or (one is not schema and one["properties"].keys() == set(names)):
                _note(one, own)


def _note(schema: dict[str, Any], model: Any) -> None:
    for name, field in model.__pydantic_fields__.items():
        read = _paths_of(field)
        known = [*read, [name], *([[field.serialization_alias]] if field.serialization_alias else [])]
        shown = next((path[0] for path in known if len(path) == 1 and path[0] in schema["properties"]), None)
        if shown and (others := [path for path in known if path[0] not in schema["properties"]]):
            schema.setdefault(ALIASES, {})[shown] = others
        if shown == name and not _is_read_by(name, field, model):
            schema.setdefault(READ_AT, {})[name] = read[0]


def _shown_name(name: str, field: FieldInfo, model: Any) -> str:
    keys = [str(path[0]) for path in _paths_of(field) if len(path) == 1]
    return keys[0] if keys and _config_of(model).get("validate_by_alias") is not False else name


def _is_read_by(name: str, field: FieldInfo, model: Any) -> bool:
    reads_names = _config_of(model).get("validate_by_name") or _config_of(model).get("populate_by_name")
    return bool(reads_names) or not field.validation_alias or [name] in _paths_of(field)


def _is_injected(note: Any) -> bool:
    return issubclass(note if isinstance(note, type) else type(note), InjectedToolArg)


def _paths_of(field: FieldInfo) -> list[list[str | int]]:
    alias = field.validation_alias
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias] if alias else []
    return [list(one.path) if isinstance(one, AliasPath) else [one] for one in choices]


def _has_alias(field: FieldInfo) -> bool:
    return bool(field.validation_alias or field.serialization_alias)


def _config_of(model: Any) -> Any:
    return getattr(model, "model_config", None) or getattr(model, "__pydantic_config__", {})


def _classes_in(hint: Any, seen: set[int]) -> Iterator[Any]:
    if id(hint) not in seen:
        seen.add(id(hint))
        fields = getattr(hint, "__pydantic_fields__", {}) if isinstance(hint, type) else {}
        yield from [hint] if fields else ()
        for inner in (*get_args(hint), *(field.annotation for field in fields.values())):
            yield from _classes_in(inner, seen)
