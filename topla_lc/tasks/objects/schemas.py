"""Checks values against a JSON Schema, without the network."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from jsonschema import Draft7Validator, Draft202012Validator, SchemaError, validators
from referencing import Registry
from referencing.exceptions import Unresolvable

from topla_lc.errors import UsageError, one_line
from topla_lc.tasks.objects.canonical import leaves


def checker(schema: Mapping[str, Any], name: str) -> Callable[[Any], bool]:
    """Tells whether a value fits `schema`. Raises UsageError for a schema that nothing could be checked against."""
    try:
        text = json.dumps(schema, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise UsageError(f"the schema of {name} is not JSON: {one_line(error)}") from None
    return _checker(text, name)


@lru_cache(maxsize=512)  # An agent binds the same tools at every step, and checking a schema takes milliseconds.
def _checker(text: str, name: str) -> Callable[[Any], bool]:
    schema = json.loads(text)
    for path, value in leaves(schema):
        if path[-1:] == ("$ref",) and isinstance(value, str) and not value.startswith("#"):
            raise UsageError(f"the schema of {name} refers to {value!r:.80}, which is not fetched: put it in `$defs`")
    # With a registry of its own, jsonschema retrieves nothing.
    validator = validators.extend(_dialect(schema, name), {"pattern": _pattern})(schema, registry=Registry())

    def fits(value: Any) -> bool:
        try:
            return bool(validator.is_valid(value))
        except Unresolvable as error:
            raise UsageError(f"the schema of {name} refers to {error.ref!r:.80}, which it does not hold") from None

    return fits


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
