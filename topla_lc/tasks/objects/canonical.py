"""Gives one spelling to values that mean the same."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from typing import Any
from uuid import UUID

from pydantic import TypeAdapter

from topla_lc.data.conversation import folded
from topla_lc.tasks.objects.reading import spelled
from topla_lc.tasks.objects.shape import Shape

Respell = Callable[[Any, Shape], Any]

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]{1,30})?")
_FORMATS = {"date-time": datetime, "date": date, "time": time, "duration": timedelta, "uuid": UUID, "uuid4": UUID}
_TRUTHS = {"true": True, "false": False}


def coerced(value: Any, shape: Shape, drops_other_keys: bool = False) -> Any:
    """As the schema wants it, where only one thing can be meant: 4 for "4", or an option in its own letter case."""
    if isinstance(value, dict):
        keys = (
            [key for key in value if key in shape.fields] if drops_other_keys and not shape.takes_other_keys else value
        )
        return {key: coerced(value[key], shape.field(key), drops_other_keys) for key in keys}
    if isinstance(value, list):
        return [coerced(item, shape.item(index), drops_other_keys) for index, item in enumerate(value)]
    if isinstance(value, str) and shape.choices and value not in shape.choices:
        alike = [one for one in shape.choices if folded(one if isinstance(one, str) else spelled(one)) == folded(value)]
        value = alike[0] if len(alike) == 1 and alike[0] is not None else value
    if isinstance(value, str) and "string" not in shape.types and value not in shape.choices:
        if shape.types & {"integer", "number"} and _NUMBER.fullmatch(value.strip()):
            value = json.loads(value)
        elif "boolean" in shape.types:
            value = _TRUTHS.get(folded(value), value)
    return _whole(value) if "integer" in shape.types else value


def tidied(value: Any, shape: Shape) -> Any:
    """As it is shown. Whole floats become integers, and a field that says no more than its absence is left out."""
    if isinstance(value, dict):
        said = (key for key in value if not is_unsaid(value[key], key, shape))
        return {key: tidied(value[key], shape.field(key)) for key in said}
    if isinstance(value, list):
        return [tidied(item, shape.item(index)) for index, item in enumerate(value)]
    return _whole(value)


def compared(value: Any, shape: Shape, with_free_text: bool = False) -> Any:
    """Two values vote together if this is the same for both."""
    if isinstance(value, str):
        return _compared_text(value, shape)
    if isinstance(value, dict):
        return {
            key: compared(inner, below, with_free_text)
            for key, inner in value.items()
            if (not (below := shape.field(key)).is_free_text or with_free_text)
            and ((inner and not below.defaults) or not is_unsaid(inner, key, shape))
        }
    if isinstance(value, list):
        items = [compared(item, shape.item(index), with_free_text) for index, item in enumerate(value)]
        of_objects = shape.matching.is_lenient and all(isinstance(item, dict) for item in items)
        return sorted(items, key=spelled) if (shape.is_set or of_objects) and not shape.is_ordered else items
    return _whole(value)


def is_unsaid(value: Any, key: str, holder: Shape) -> bool:
    """Whether a field says no more than its absence. Where the default is not empty, an empty value says something."""
    shape = holder.field(key)
    if shape.defaults and (defaults := [one for one in shape.defaults if not _is_empty(one)]):
        return {spelled(compared(value, shape))} == {spelled(compared(one, shape)) for one in defaults}
    # In a free-form mapping the keys are data, even with nothing behind them.
    return _is_empty(value) and (key in holder.fields or not holder.path)


def _is_empty(value: Any) -> bool:
    return not value and not isinstance(value, int | float)


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _compared_text(text: str, shape: Shape) -> Any:
    if "number" in shape.types and _NUMBER.fullmatch(text):  # A Decimal, which may be written either way.
        number = _whole(json.loads(text))
        return number if Decimal(str(number)) == Decimal(text) else text.rstrip("0")
    for name in shape.formats:
        with suppress(KeyError, ValueError, OverflowError):
            read = _reader(_FORMATS[name]).validate_python(text)
            return str(read.astimezone(UTC) if isinstance(read, datetime) and read.tzinfo else read)
    return folded(text) if shape.matching.is_lenient and text not in shape.choices else text


@cache
def _reader(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
