"""Checks values against a JSON Schema, without the network, and mends the schemas of TypedDicts."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from jsonschema import Draft7Validator, Draft202012Validator, SchemaError, validators
from jsonschema.exceptions import best_match
from referencing import Registry
from referencing.exceptions import Unresolvable
from typing_extensions import is_typeddict

from topla_lc.errors import UsageError, one_line
from topla_lc.tasks.objects.paths import leaves, written


def checker(schema: Mapping[str, Any], name: str) -> Callable[..., str | None]:
    """Tells what is wrong with a value, if anything. Raises UsageError for a schema that cannot be checked against."""
    try:
        text = json.dumps(schema, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise UsageError(f"the schema of {name} is not JSON: {one_line(error)}") from None
    return _checker(text, name)


@lru_cache(maxsize=512)  # An agent binds the same tools at every step, and checking a schema takes milliseconds.
def _checker(text: str, name: str) -> Callable[..., str | None]:
    schema = json.loads(text)
    for path, value in leaves(schema):
        if path[-1:] == ("$ref",) and isinstance(value, str) and not value.startswith("#"):
            raise UsageError(f"the schema of {name} refers to {value!r:.80}, which is not fetched: put it in `$defs`")
    # With a registry of its own, jsonschema retrieves nothing.
    validator = validators.extend(_dialect(schema, name), {"pattern": _pattern})(schema, registry=Registry())

    def problem(value: Any, takes_null: bool = False) -> str | None:
        try:
            worst = best_match(
                one for one in validator.iter_errors(value) if one.instance is not None or not takes_null
            )
        except Unresolvable as error:
            raise UsageError(f"the schema of {name} refers to {error.ref!r:.80}, which it does not hold") from None
        return None if worst is None else complaint(worst.absolute_path, worst.message)

    return problem


def complaint(steps: Iterable[str | int], message: object) -> str:
    return f"`{path}`: {one_line(message, 200)}" if (path := written(steps)) else one_line(message, 200)


def _dialect(schema: Mapping[str, Any], name: str) -> Any:
    complaints = []
    # Pydantic 1 writes draft 7 without saying so.
    for dialect in (validators.validator_for(schema, default=Draft202012Validator), Draft7Validator):
        try:
            dialect.check_schema(schema, format_checker=None)
        except SchemaError as error:
            complaints.append(error.message)
        else:
            return dialect
    raise UsageError(f"the schema of {name} is not valid JSON Schema: {one_line(complaints[0])}")


def _pattern(*arguments: Any) -> Iterator[Any]:
    """A pattern that only other languages can read, such as one with \\p{L}, is left to the tool."""
    with suppress(re.error):
        yield from Draft202012Validator.VALIDATORS["pattern"](*arguments)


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
