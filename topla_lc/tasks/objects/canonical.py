"""Reads the JSON objects that members write, and gives one spelling to values that mean the same."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from topla_lc.tasks.prose.reasoning import visible_text

Path = tuple[str, ...]
"""The keys that lead to a value. All the items of a list share its path."""

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]{1,30})?")
_EMPTY = ("null", '""', "[]", "{}")
_OBJECT_START = re.compile(r'\{\s*["}]')
# Deeper values would exhaust the stack of whatever walks them.
_DEEPEST = 64


def spelled(value: Any) -> str:
    """Raises ValueError for what JSON cannot hold, such as NaN or half a surrogate pair."""
    text = json.dumps(value, sort_keys=True, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    text.encode()
    return text


def canonical_arguments(arguments: Mapping[str, Any], schema: Mapping[str, Any]) -> dict[str, Any]:
    """Whole floats become integers, and an argument that says no more than its absence is left out."""
    return _canonical_object(arguments, [schema], schema, is_outermost=True)


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from leaves(inner, (*path, key))
    elif isinstance(value, list):
        for inner in value:
            yield from leaves(inner, path)
    else:
        yield path, value


def without(value: Any, paths: Collection[Path], path: Path = ()) -> Any:
    if isinstance(value, dict):
        return {key: without(inner, paths, (*path, key)) for key, inner in value.items() if (*path, key) not in paths}
    return [without(inner, paths, path) for inner in value] if isinstance(value, list) else value


def _canonical(value: Any, schemas: list[Any], root: Mapping[str, Any]) -> Any:
    if isinstance(value, dict):
        return _canonical_object(value, schemas, root)
    if isinstance(value, list):
        items = [branch.get("items") for branch in _branches(schemas, root)]
        return [_canonical(item, items, root) for item in value]
    if isinstance(value, str) and _NUMBER.fullmatch(value) and _wants_a_number(schemas, root):
        value = json.loads(value)  # Only a pydantic class lets "40" through, and it makes 40 of it.
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _wants_a_number(schemas: list[Any], root: Mapping[str, Any]) -> bool:
    kinds = {str(branch["type"]) for branch in _branches(schemas, root) if "type" in branch} - {"null"}
    return bool(kinds) and kinds <= {"integer", "number"}


def _canonical_object(
    given: Mapping[str, Any], schemas: list[Any], root: Mapping[str, Any], is_outermost: bool = False
) -> dict[str, Any]:
    tables = [branch.get("properties") or {} for branch in _branches(schemas, root)]
    kept = {}
    for key, raw in given.items():
        declared = [table[key] for table in tables if key in table]
        value = _canonical(raw, declared, root)
        # In a free-form mapping the keys are data, even with nothing behind them.
        if not ((declared or is_outermost) and _means_absent(value, declared, root)):
            kept[key] = value
    return kept


def _means_absent(value: Any, declared: list[Any], root: Mapping[str, Any]) -> bool:
    """Where the default is not empty, an empty value overrides it and so says something."""
    stated = [schema["default"] for schema in declared if isinstance(schema, dict) and "default" in schema]
    defaults = {spelled(_canonical(default, declared, root)) for default in stated}.difference(_EMPTY)
    return {spelled(value)} == defaults if defaults else not value and spelled(value) in _EMPTY


def _branches(schemas: list[Any], root: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """The schemas, with those that they refer to or are made of."""
    found: dict[int, Mapping[str, Any]] = {}
    waiting = list(schemas)
    while waiting:
        schema = waiting.pop()
        if isinstance(schema, Mapping) and id(schema) not in found:
            found[id(schema)] = schema
            waiting += [part for keyword in ("anyOf", "oneOf", "allOf") for part in schema.get(keyword, ())]
            if "$ref" in schema:
                waiting.append(_referred_to(schema["$ref"], root))
    return list(found.values())


def _referred_to(reference: str, root: Mapping[str, Any]) -> Any:
    """What a reference such as "#/$defs/Name" points at, or None."""
    target: Any = root
    for step in reference.split("/")[1:]:
        target = target.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(target, Mapping) else None
    return target


class NoVote(Exception):
    """A reply casts no vote. The message is the reason, as the decision counts it."""


def parsed_arguments(text: str) -> dict[str, Any]:
    """Providers write "no arguments" as nothing, as null and as {}."""
    try:
        return _checked({} if text.strip() in ("", "null") else json.loads(text))
    except (ValueError, RecursionError):
        raise NoVote("broken_json") from None


def objects_in(reply: str) -> list[dict[str, Any]]:
    """The outermost objects in a reply, which may have prose or code fences around them."""
    # A reply that is all JSON may hold reasoning tags as data.
    text = reply if reply.lstrip().startswith("{") else visible_text(reply)
    objects, position = [], 0
    while start := _OBJECT_START.search(text, position):
        try:
            found, position = json.JSONDecoder().raw_decode(text, start.start())
            objects.append(_checked(found))
        except (ValueError, RecursionError):  # What follows could be the inside of the broken object.
            raise NoVote("broken_json") from None
    if not objects:
        raise NoVote("broken_json" if text.strip() else "empty")
    return objects


def _checked(value: Any) -> dict[str, Any]:
    level = [value]
    for _ in range(_DEEPEST):
        holders = [held for held in level if isinstance(held, dict | list)]
        level = [inner for held in holders for inner in (held.values() if isinstance(held, dict) else held)]
    if level or not isinstance(value, dict):
        raise ValueError("not an object of readable depth")
    spelled(value)
    return value
