"""Describes TypedDicts, of which LangChain reads only those that are not recursive and need all their keys."""

import operator
from functools import reduce
from types import NoneType, UnionType
from typing import Annotated, Any, ForwardRef, Literal, NotRequired, Required, Union, get_args, get_origin

from langchain_core.utils.function_calling import convert_to_openai_function
from pydantic import BaseModel, Field, create_model
from pydantic.fields import FieldInfo
from typing_extensions import ReadOnly, TypedDict, get_type_hints, is_typeddict

_QUALIFIERS = (Required, NotRequired, ReadOnly)


def is_plain(hint: Any, above: tuple[Any, ...] = ()) -> bool:
    if not is_typeddict(hint):
        is_constrained = any(isinstance(one, FieldInfo) for one in get_args(hint))
        inner = all(is_plain(one, above) for one in get_args(hint))
        return inner and not is_constrained and get_origin(hint) not in _QUALIFIERS
    if hint in above or hint.__optional_keys__:
        return False
    return all(is_plain(one, (*above, hint)) for one in _hints_of(hint, above).values())


def with_nulls(schema: Any, hint: Any) -> Any:
    """LangChain's `schema`, taking null wherever `hint` does."""
    if not isinstance(schema, dict):
        return schema
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType) and NoneType in arguments:
        others = [argument for argument in arguments if argument is not NoneType]
        notes = {key: value for key, value in schema.items() if key in ("description", "default")}
        rest = {key: value for key, value in schema.items() if key not in notes}
        return {"anyOf": [with_nulls(rest, reduce(operator.or_, others)), {"type": "null"}], **notes}
    if origin in (Union, UnionType) and len(schema.get("anyOf", ())) == len(arguments):
        return schema | {"anyOf": list(map(with_nulls, schema["anyOf"], arguments))}
    if is_typeddict(hint) and "properties" in schema:
        hints, fields = get_type_hints(hint), schema["properties"]
        return schema | {"properties": {name: with_nulls(field, hints.get(name)) for name, field in fields.items()}}
    for keyword in ("items", "additionalProperties"):
        if arguments and keyword in schema:
            return schema | {keyword: with_nulls(schema[keyword], arguments[-1])}
    if len(schema.get("allOf", ())) == 1:
        return schema | {"allOf": [with_nulls(schema["allOf"][0], hint)]}
    return schema


def as_model(typed_dict: Any) -> type[BaseModel]:
    """A pydantic class with the same schema. Before Python 3.12, pydantic refuses those of `typing` itself."""
    found, models = [typed_dict], dict[str, type[BaseModel]]()

    def referring(hint: Any) -> Any:
        if is_typeddict(hint):
            found.extend([hint] * (hint not in found))
            return ForwardRef(f"Model{found.index(hint)}")
        if not (arguments := get_args(hint)) or (origin := get_origin(hint)) is Literal:
            return hint
        return (Union if origin is UnionType else origin)[tuple(map(referring, arguments))]

    for number, own in enumerate(found):
        about, notes = _documented(own, list(hints := _hints_of(own, tuple(found))))
        fields: dict[str, Any] = {}
        for place, (key, hint) in enumerate(hints.items()):  # A key may be a name that pydantic keeps for itself.
            bare, settings = _field_of(hint, key in own.__required_keys__)
            fields[f"field{place}"] = referring(bare), Field(alias=key, **notes.get(key, {}) | settings)
        models[f"Model{number}"] = create_model(own.__name__, __doc__=about or None, **fields)
    for model in reversed(models.values()):
        model.model_rebuild(_types_namespace=models)
    return models["Model0"]


def _hints_of(typed_dict: Any, known: tuple[Any, ...]) -> dict[str, Any]:
    """A class that is defined in a function is not among its module's names."""
    names = {one.__name__: one for one in (*known, typed_dict)}
    return get_type_hints(typed_dict, localns=names, include_extras=True)


def _documented(typed_dict: Any, keys: list[str]) -> tuple[str, dict[str, Any]]:
    """Its description and those of its keys, as LangChain reads them from the docstring."""
    names = {key: str for key in keys if key.isidentifier() and not key.startswith("_") and not hasattr(BaseModel, key)}
    flat: Any = TypedDict("Flat", names)  # type: ignore[misc]
    flat.__doc__ = typed_dict.__doc__ or ""
    function = convert_to_openai_function(flat)
    fields = function["parameters"].get("properties", {}).items()
    return function["description"], {
        k: {"description": one["description"]} for k, one in fields if "description" in one
    }


def _field_of(hint: Any, is_required: bool) -> tuple[Any, dict[str, Any]]:
    """The type, and the arguments of its `Field`. LangChain writes `Annotated[type, default, description]`."""
    notes: list[Any] = []
    while (origin := get_origin(hint)) in (Annotated, *_QUALIFIERS):
        is_required = {Required: True, NotRequired: False}.get(origin, is_required)
        hint, *more = get_args(hint)
        notes += more
    rules = [one for one in notes if _is_rule(one)]
    plain = [one for one in notes if not _is_rule(one)]
    settings = {"description": plain.pop()} if plain and isinstance(plain[-1], str) else {}
    if plain and plain[0] is not ...:
        settings["default"] = plain[0]
    elif not is_required:
        settings["default_factory"] = NoneType  # The schema then shows no default.
    return Annotated[hint, *rules] if rules else hint, settings


def _is_rule(note: Any) -> bool:
    return type(note).__module__.startswith(("pydantic", "annotated_types"))
