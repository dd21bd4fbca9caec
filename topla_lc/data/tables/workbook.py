"""Tables as sheets of xlsx workbooks."""

import warnings
from collections.abc import Iterator
from copy import copy
from pathlib import Path
from typing import Any

from openpyxl import Workbook, load_workbook  # type: ignore[import-untyped]
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE  # type: ignore[import-untyped]
from openpyxl.worksheet.worksheet import Worksheet  # type: ignore[import-untyped]

from topla_lc.data.csv_rows import HEADER_WITHIN, header_among, missing_column, places_of
from topla_lc.data.tables.cells import runs_as_formula, typed
from topla_lc.data.tables.table import Table
from topla_lc.errors import UsageError, one_line

_LONGEST_CELL = 32_767
_MOST_ROWS = 1_048_576


def read_workbook(path: Path, column: str, sheet_name: str | None) -> Table:
    book = _load(path, data_only=False)
    formulas = _replace_formulas(book, path)
    sheets = [sheet for sheet in book.worksheets if sheet_name is None or places_of(sheet_name, [sheet.title])]
    if not sheets:
        raise UsageError(f"{path} has no sheet {sheet_name!r}; its sheets are {', '.join(book.sheetnames)}")
    tables = [(sheet, _rows(sheet)) for sheet in sheets]
    holding = [(sheet, rows) for sheet, rows in tables if any(places_of(column, row) for row in rows[:HEADER_WITHIN])]
    holding = [(sheet, rows) for sheet, rows in holding if sheet.sheet_state == "visible"] or holding
    if not holding:
        opening = next((row for _, rows in tables for row in rows if row), None)
        raise missing_column(str(path), column, (opening and ", ".join(str(cell) for cell in opening if cell)) or None)
    if len(holding) > 1:
        titles = ", ".join(sheet.title for sheet, _ in holding)
        raise UsageError(f"{path} has a `{column}` column in several sheets ({titles}); choose one with --sheet")
    sheet, rows = holding[0]
    headers = [(number, row) for number, row in enumerate(rows[:HEADER_WITHIN]) if places_of(column, row)]
    return Table(
        f"{path}, sheet {sheet.title}", rows, headers[header_among(headers)][0], sheet=sheet, formulas=formulas
    )


def check_fits_workbook(table: Table) -> None:
    if len(table.rows) > _MOST_ROWS:
        raise UsageError(f"{table.name} has more rows than a workbook holds; write a .csv file")
    for number, row in enumerate(table.rows, 1):
        if any(isinstance(cell, str) and len(cell) > _LONGEST_CELL for cell in row):
            raise UsageError(f"{table.name}, row {number}: a cell is longer than a workbook holds; write a .csv file")


def write_workbook(table: Table, path: Path) -> None:
    """A table that came from a workbook goes back into it, so that its other sheets and its formats are kept."""
    sheet = Workbook().active if table.sheet is None else table.sheet
    for number, row in enumerate(table.rows):
        for place, value in enumerate(row):
            if table.sheet is None and isinstance(value, str):
                value = typed(value)
            if value is not None and (cell := sheet.cell(number + 1, place + 1)).value is None:
                _unmerge(sheet, cell)
                cell = sheet.cell(number + 1, place + 1)
                if number == table.header_row and place:
                    cell._style = copy(sheet.cell(number + 1, place)._style)
                _put(cell, value)
    sheet.parent.save(path)


def _load(path: Path, data_only: bool) -> Workbook:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of parts that openpyxl does not know, such as slicers.
            return load_workbook(path, data_only=data_only)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror or one_line(error)}") from None
    except Exception as error:  # A damaged file fails in the zip, XML or style code, each with errors of its own.
        raise UsageError(f"{path} is not an xlsx workbook, or is locked or damaged: {one_line(error)}") from None


def _cells(sheet: Worksheet) -> Iterator[Any]:
    """Those with a value. `iter_rows` would make every cell up to the last formatted one, perhaps millions."""
    return (cell for cell in sheet._cells.values() if cell.value is not None)


def _rows(sheet: Worksheet) -> list[list[Any]]:
    rows: list[list[Any]] = [[] for _ in range(max((cell.row for cell in _cells(sheet)), default=0))]
    for cell in _cells(sheet):
        row = rows[cell.row - 1]
        row += [None] * (cell.column - len(row))
        row[cell.column - 1] = cell.value
    return rows


def _replace_formulas(book: Workbook, path: Path) -> int:
    """Each becomes its last value, or its own text where it has none: a comment typed as "=..." is saved as one."""
    formulas = [cell for sheet in book.worksheets for cell in _cells(sheet) if cell.data_type == "f"]
    if formulas:
        values = _load(path, data_only=True)
        for cell in formulas:
            saved = values[cell.parent.title][cell.coordinate]
            text = cell.value if isinstance(cell.value, str) else getattr(cell.value, "text", None)
            is_blank = saved.value is None and saved.data_type == "str"
            is_missing = saved.value is None or saved.value == "#NAME?"
            _put(cell, None if is_blank else text if is_missing else saved.value)
    return len(formulas)


def _unmerge(sheet: Worksheet, cell: Any) -> None:
    for merged in [merged for merged in sheet.merged_cells.ranges if cell.coordinate in merged]:
        sheet.unmerge_cells(merged.coord)


def _put(cell: Any, value: Any) -> None:
    cell.value = ILLEGAL_CHARACTERS_RE.sub(" ", value) if isinstance(value, str) else value
    if isinstance(value, str) and runs_as_formula(value):
        # The prefix keeps it text even after someone edits the cell.
        cell.data_type, cell.quotePrefix = "s", True
