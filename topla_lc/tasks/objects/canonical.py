"""Gives one spelling to values that mean the same."""

import json
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from topla_lc.data.conversation import folded
from topla_lc.tasks.objects.formats import meaning_in
from topla_lc.tasks.objects.reading import spelled
from topla_lc.tasks.objects.shape import Shape

Respell = Callable[[Any, Shape], Any]

NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]{1,30})?")


def tidied(value: Any, shape: Shape) -> Any:
    """As it is shown. Whole floats become integers, and a field that says no more than its absence is left out."""
    if isinstance(value, dict):
        said = (key for key in value if not is_unsaid(value[key], key, shape))
        return {key: tidied(value[key], shape.field(key)) for key in said}
    if isinstance(value, list):
        return [tidied(item, shape.item(index)) for index, item in enumerate(value)]
    return whole(value)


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
    return whole(value)


def is_unsaid(value: Any, key: str, holder: Shape) -> bool:
    """Whether a field says no more than its absence. Where the default is not empty, an empty value says something."""
    shape = holder.field(key)
    if shape.defaults and (defaults := [one for one in shape.defaults if not _is_empty(one)]):
        return {spelled(compared(value, shape))} == {spelled(compared(one, shape)) for one in defaults}
    # In a free-form mapping the keys are data, even with nothing behind them.
    return _is_empty(value) and (key in holder.fields or not holder.path)


def _is_empty(value: Any) -> bool:
    return not value and not isinstance(value, int | float)


def whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _compared_text(text: str, shape: Shape) -> Any:
    if "number" in shape.types and NUMBER.fullmatch(text):  # A Decimal, which may be written either way.
        number = whole(json.loads(text))
        return number if Decimal(str(number)) == Decimal(text) else text.rstrip("0")
    for name in shape.formats:
        if (meaning := meaning_in(text, name)) is not None:
            return meaning
    return folded(text) if shape.matching.is_lenient and text not in shape.choices else text
