"""Conditions on a table's rows, such as `moderated!=-1`."""

import operator
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from topla_lc.data.conversation import folded
from topla_lc.data.tables.cells import number_in, unguarded
from topla_lc.data.tables.sheet import Sheet
from topla_lc.errors import ToplaWarning, UsageError

_EQUALITIES = {"=": operator.eq, "==": operator.eq, "!=": operator.ne, "<>": operator.ne}
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_CONDITION = re.compile(r"\s*(\S.*?)\s*(==|!=|<>|<=|>=|=|<|>)\s*([\"']?)(.*?)\3\s*", re.DOTALL)


def meeting(conditions: str | Sequence[str], sheet: Sheet, rows: Mapping[int, Mapping[int, str]]) -> set[int]:
    """The indices of those `rows`, given as their texts by column, that meet every condition."""
    kept = set(rows)
    for condition in [conditions] if isinstance(conditions, str) else conditions:
        if not (parts := _CONDITION.fullmatch(condition)):
            raise UsageError(f"write a condition as COLUMN=VALUE, or with !=, <, <=, > or >=, not {condition!r:.60}")
        place, sign, value = sheet.require(parts[1]), parts[2], parts[4]
        if sign in _ORDERS and number_in(value) is None:
            raise UsageError(f"{sign} compares numbers, and {value!r:.40} is none")
        met = {index for index, texts in rows.items() if _holds(texts.get(place, ""), sign, value, sheet, index)}
        if len(met) == len(rows):
            warnings.warn(f"every row meets {condition}, so it skips none", ToplaWarning, stacklevel=3)
        kept &= met
    if rows and not kept:
        raise UsageError(f"no comment of {sheet.name} meets the conditions of --where")
    return kept


def _holds(text: str, sign: str, value: str, sheet: Sheet, index: int) -> bool:
    number, wanted = number_in(text := unguarded(text)), number_in(value)
    if sign in _EQUALITIES:
        pair: Any = (folded(text), folded(value)) if number is None or wanted is None else (number, wanted)
        return bool(_EQUALITIES[sign](*pair))
    if text and number is None:
        raise UsageError(f"{sheet.name}, row {index + 1}: {sign} compares numbers, and {text!r:.40} is none")
    return number is not None and wanted is not None and _ORDERS[sign](number, wanted)
