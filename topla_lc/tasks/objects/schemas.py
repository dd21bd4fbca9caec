"""Walks a JSON Schema, and checks values against it without the network."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from copy import deepcopy
from fractions import Fraction
from functools import cache, partial
from typing import Any
from urllib.parse import unquote

from jsonschema import Draft4Validator, Draft7Validator, Draft202012Validator, SchemaError, ValidationError, validators
from jsonschema.exceptions import best_match
from referencing import Registry
from referencing.exceptions import Unresolvable

from topla_lc.errors import UsageError, one_line
from topla_lc.tasks.objects.formats import has_format, has_pattern
from topla_lc.tasks.objects.paths import written

DEEPEST_SCHEMA = 64
LARGEST_SCHEMA = 20_000
DEFINITIONS = ("$defs", "definitions")
_NAME_SCHEMAS = {"properties", "patternProperties", "dependentSchemas", "dependencies", *DEFINITIONS}
_HOLD_SCHEMAS = {
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames", "contentSchema"),
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
}
_MAY_REFUSE_NULL = ("type", "enum", "const", "$ref", "allOf", "anyOf", "oneOf", "not")

Errors = Iterator[ValidationError]
_followed: ContextVar[dict[tuple[int, int], Any]] = ContextVar("followed")
"""For the check in progress: the worst error, if any, of each value under each reference."""


def subschemas(schema: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    for keyword, held in schema.items():
        if keyword in _NAME_SCHEMAS and isinstance(held, dict):
            yield from (one for one in held.values() if isinstance(one, dict))
        elif keyword in _HOLD_SCHEMAS:
            yield from (one for one in (held if isinstance(held, list) else [held]) if isinstance(one, dict))


def all_schemas(schema: dict[str, Any]) -> list[dict[str, Any]]:
    """It and all within it. Raises UsageError past the limits, beyond which the stack or the time would run out."""
    found, level = [], [schema]
    for _ in range(DEEPEST_SCHEMA + 1):
        found += level
        level = [inner for one in level for inner in subschemas(one)]
        if len(found) + len(level) > LARGEST_SCHEMA:
            raise UsageError(f"a schema may have {LARGEST_SCHEMA:,} fields and other parts, and this one has more")
        if not level:
            return found
    raise too_deep()


def too_deep() -> UsageError:
    return UsageError(f"the schema is nested too deeply: the limit is {DEEPEST_SCHEMA} levels, and fewer for classes")


def referred_to(reference: str, root: Any) -> Any:
    """What a reference such as "#/$defs/Name" points at, or None."""
    target = root
    for step in unquote(reference).split("/")[1:]:
        steps = {str(at): one for at, one in enumerate(target)} if isinstance(target, list) else target
        target = steps.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(steps, Mapping) else None
    return target


def is_nullable(schema: Mapping[str, Any]) -> bool:
    """As OpenAPI 3.0 and Swagger say it."""
    return schema.get("nullable") is True or schema.get("x-nullable") is True


def complaint(steps: Iterable[str | int], message: object) -> str:
    return f"`{path}`: {one_line(message, 200)}" if (path := written(steps)) else one_line(message, 200)


class Checker:
    """Raises UsageError for a schema that cannot be checked against."""

    def __init__(self, schema: dict[str, Any], name: str) -> None:
        all_schemas(schema)
        self._name, self._dialect, self._schema = name, _dialect_of(schema, name), deepcopy(schema)
        for part in all_schemas(self._schema):
            part.pop("$schema", None)  # There jsonschema would go back to its own keywords.
            if not str(target := part.get("$ref", "#")).startswith("#"):
                raise UsageError(f"the schema of {name} refers to {target!r:.80}, which is not fetched: use `$defs`")

    def problem_in(self, value: Any, is_lax: bool = False) -> str | None:
        """`is_lax` lets null pass anywhere, and any text for a format or a pattern."""
        # With a registry of its own, jsonschema retrieves nothing.
        validator = _validator_class(self._dialect, is_lax)(self._schema, registry=Registry())
        token = _followed.set({})
        try:
            worst = best_match(validator.iter_errors(value))
        except Unresolvable as error:
            raise UsageError(
                f"the schema of {self._name} refers to {error.ref!r:.80}, which it does not hold"
            ) from None
        except RecursionError:
            return "it is nested too deeply, or its schema refers to itself without end"
        finally:
            _followed.reset(token)
        return None if worst is None else complaint(worst.absolute_path, worst.message)


# pydantic 1 writes draft 7 without saying so, and OpenAPI 3.0 draft 4.
def _dialect_of(schema: Mapping[str, Any], name: str) -> str:
    complaints = []
    for dialect in (validators.validator_for(schema, default=Draft202012Validator), Draft7Validator, Draft4Validator):
        try:
            dialect.check_schema(schema, format_checker=None)
        except SchemaError as error:
            complaints.append(error.message)
        else:
            return str(dialect.META_SCHEMA["$schema"])
    raise UsageError(f"the schema of {name} is not valid JSON Schema: {one_line(complaints[0])}")


@cache
def _validator_class(dialect: str, is_lax: bool) -> Any:
    base = validators.validator_for({"$schema": dialect})
    keywords = {**base.VALIDATORS, "multipleOf": _multiple_of, "patternProperties": _pattern_properties}
    for name, check in (("format", _format), ("pattern", _pattern)):
        keywords[name] = (lambda *_: ()) if is_lax else check
    keywords["$ref"] = partial(_followed_once, keywords["$ref"])
    for name in keywords.keys() & {"additionalProperties", "unevaluatedProperties"}:
        keywords[name] = partial(_other_properties, keywords[name])
    for name in keywords.keys() & _MAY_REFUSE_NULL:
        keywords[name] = partial(_unless_null, keywords[name], is_lax)
    return validators.extend(base, keywords)


def _unless_null(check: Callable[..., Errors], is_lax: bool, validator: Any, said: Any, value: Any, schema: Any) -> Any:
    return () if value is None and (is_lax or is_nullable(schema)) else check(validator, said, value, schema)


def _followed_once(check: Callable[..., Errors], validator: Any, reference: str, value: Any, schema: Any) -> Errors:
    """Each branch of a recursive union checks all that is below it, which would double the work at every level."""
    followed, key = _followed.get(), (id(schema), id(value))
    if key not in followed:
        followed[key] = value, best_match(check(validator, reference, value, schema))  # The value holds its id.
    if worst := followed[key][1]:
        yield ValidationError(worst.message, path=worst.absolute_path)


def _multiple_of(validator: Any, step: float, value: Any, schema: Any) -> Errors:
    """By the digits that were written: as floats, 19.99 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{value!r} is not a multiple of {step}")


def _format(validator: Any, name: str, value: Any, schema: Any) -> Errors:
    if isinstance(value, str) and not has_format(value, name):
        yield ValidationError(f"{value!r} is not a valid {name}")


def _pattern(validator: Any, pattern: str, value: Any, schema: Any) -> Errors:
    if isinstance(value, str) and not has_pattern(value, pattern):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, by_pattern: Mapping[str, Any], value: Any, schema: Any) -> Errors:
    for pattern, inner in by_pattern.items():
        for key in value if isinstance(value, dict) else ():
            if has_pattern(key, pattern):
                yield from validator.descend(value[key], inner, path=key, schema_path=pattern)


def _other_properties(check: Callable[..., Errors], validator: Any, others: Any, value: Any, schema: Any) -> Errors:
    """jsonschema would match the keys with `re`. Where that fails in an inner schema, they are left to the tool."""
    if isinstance(value, dict) and (patterns := schema.get("patternProperties")):
        rest = {key: one for key, one in value.items() if not any(has_pattern(key, each) for each in patterns)}
        value, schema = rest, {keyword: one for keyword, one in schema.items() if keyword != "patternProperties"}
    try:
        yield from check(validator, others, value, schema)
    except re.error:
        return
