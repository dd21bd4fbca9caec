"""LangChain's schema of a TypedDict loses `| None`, so a valid null would fail it."""

from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from typing_extensions import is_typeddict


def with_nulls(schema: Any, hint: Any) -> Any:
    """`schema`, taking null wherever `hint` does."""
    if not isinstance(schema, dict):
        return schema
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType) and NoneType in arguments:
        others = [argument for argument in arguments if argument is not NoneType]
        notes = {key: value for key, value in schema.items() if key in ("description", "default")}
        rest = {key: value for key, value in schema.items() if key not in notes}
        return {"anyOf": [with_nulls(rest, others[0]) if len(others) == 1 else rest, {"type": "null"}], **notes}
    if is_typeddict(hint) and "properties" in schema:
        hints, fields = get_type_hints(hint), schema["properties"]
        return schema | {"properties": {name: with_nulls(field, hints.get(name)) for name, field in fields.items()}}
    for keyword in ("items", "additionalProperties"):
        if arguments and keyword in schema:
            return schema | {keyword: with_nulls(schema[keyword], arguments[-1])}
    if len(schema.get("allOf", ())) == 1:
        return schema | {"allOf": [with_nulls(schema["allOf"][0], hint)]}
    return schema
