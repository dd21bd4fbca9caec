"""Makes a workbook's sheet easy to work in: a frozen header, a filter over all its columns, and drop-down lists."""

from collections.abc import Callable, Sequence
from copy import copy
from itertools import count
from typing import Any

from openpyxl.utils import get_column_letter  # type: ignore[import-untyped]
from openpyxl.worksheet.cell_range import CellRange  # type: ignore[import-untyped]
from openpyxl.worksheet.datavalidation import DataValidation  # type: ignore[import-untyped]
from openpyxl.worksheet.table import TableColumn  # type: ignore[import-untyped]

from topla_lc.data.tables.cells import runs_as_formula
from topla_lc.data.tables.sheet import Sheet, filled

LISTS_TAB = "topla lists"
_LONGEST_INLINE_LIST = 255
_MOST_FROZEN_ROWS = 8

Put = Callable[[Any, Any], None]
"""Writes a value into a cell, never as a formula."""


def lay_out(tab: Any, sheet: Sheet, put: Put) -> None:
    top = len(sheet.titles) + 1
    area = CellRange(min_col=1, min_row=top, max_col=len(sheet.header), max_row=max(len(sheet.rows), top + 1))
    if tab.freeze_panes is None and top <= _MOST_FROZEN_ROWS:
        tab.freeze_panes = f"A{top + 1}"
    tables = [table for table in tab.tables.values() if not area.isdisjoint(CellRange(table.ref))]
    if not tables:
        # A filter's conditions count columns from its first one, which must therefore stay.
        first = CellRange(tab.auto_filter.ref).min_col if tab.auto_filter.ref else min(filled(sheet.header)) + 1
        tab.auto_filter.ref = f"{get_column_letter(first)}{top}:{get_column_letter(area.max_col)}{area.max_row}"
    elif len(tables) == 1 and CellRange(tables[0].ref).min_row == top:  # Excel refuses ranges that overlap.
        _extend(tables[0], area, tab, put)
    for place, values in sheet.drop_downs.items():
        _offer(values, tab, get_column_letter(place + 1), area, put)
        column = _own_format(tab, place + 1)
        column.number_format, column.width = "@", max(column.width, 24)  # Or Excel takes a value like 1-2 for a date.
    for place in sheet.hidden:
        _own_format(tab, place + 1).hidden = True


def _own_format(tab: Any, number: int) -> Any:
    """One width and format may stand for a range of columns. It is split, as Excel refuses ranges that overlap."""
    formats = tab.column_dimensions
    for shared in [one for one in formats.values() if one.min and one.min <= number <= (one.max or 0)]:
        for first, last in ((shared.min, number - 1), (number, number), (number + 1, shared.max)):
            if first <= last:
                formats[letter := get_column_letter(first)] = part = copy(shared)
                part.index, part.min, part.max = letter, first, last
    return formats[get_column_letter(number)]


def _extend(table: Any, area: Any, tab: Any, put: Put) -> None:
    """Excel wants each column of a Table to have a name of its own, which is the text of its header."""
    own = CellRange(table.ref)
    taken = {column.name.casefold() for column in table.tableColumns}
    for number in range(own.max_col + 1, area.max_col + 1):
        cell = tab.cell(area.min_row, number)
        stem = str(cell.value or "Column")
        name = next(one for n in count(1) if (one := stem if n == 1 else f"{stem}_{n}").casefold() not in taken)
        taken.add(name.casefold())
        put(cell, name)
        table.tableColumns.append(TableColumn(id=max(column.id for column in table.tableColumns) + 1, name=name))
    own.expand(right=max(0, area.max_col - own.max_col))
    own.expand(down=0 if table.totalsRowCount else max(0, area.max_row - own.max_row))
    table.ref, table.sortState = own.coord, None
    if table.autoFilter:
        own.shrink(bottom=table.totalsRowCount or 0)
        table.autoFilter.ref = own.coord


def _offer(values: Sequence[str], tab: Any, letter: str, area: Any, put: Put) -> None:
    """Other text is allowed too, as a cell may list several values."""
    inline = ",".join(values)
    if len(inline) <= _LONGEST_INLINE_LIST and not any(
        "," in one or '"' in one or runs_as_formula(one) for one in values
    ):
        source = f'"{inline}"'
    else:
        book = tab.parent
        lists = book[LISTS_TAB] if LISTS_TAB in book else book.create_sheet(LISTS_TAB)
        lists.sheet_state = "hidden"
        for number, value in enumerate(values, 1):
            put(lists[f"{letter}{number}"], value)
        source = f"'{LISTS_TAB}'!${letter}$1:${letter}${len(values)}"
    first, rules = f"{letter}{area.min_row + 1}", tab.data_validations
    rules.dataValidation = [rule for rule in rules.dataValidation if first not in rule.sqref]
    cells = f"{first}:{letter}{area.max_row}"
    tab.add_data_validation(DataValidation("list", source, allow_blank=True, showErrorMessage=False, sqref=cells))
