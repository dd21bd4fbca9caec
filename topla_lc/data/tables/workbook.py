"""Tables as sheets of xlsx workbooks."""

import warnings
from collections.abc import Iterator, Sequence
from copy import copy
from pathlib import Path
from typing import Any

from openpyxl import Workbook, load_workbook  # type: ignore[import-untyped]
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, MergedCell  # type: ignore[import-untyped]
from openpyxl.worksheet.worksheet import Worksheet  # type: ignore[import-untyped]

from topla_lc.data.tables.cells import runs_as_formula, typed
from topla_lc.data.tables.layout import lay_out
from topla_lc.data.tables.sheet import HEADER_WITHIN, Row, Sheet, filled, find_header, missing_column, places_of
from topla_lc.errors import UsageError, one_line

_LONGEST_CELL = 32_767
_MOST_ROWS = 1_048_576


def open_workbook(path: Path, columns: Sequence[str], sheet_name: str | None) -> Sheet:
    """The one sheet that has the column. Hidden sheets count only if no visible one has it."""
    book = _load(path, data_only=False)
    formulas, failed = _replace_formulas(book, path)
    rows = {tab: _rows(tab) for tab in book.worksheets if sheet_name is None or places_of(sheet_name, [tab.title])}
    if not rows:
        raise UsageError(f"{path} has no sheet {sheet_name!r}; its sheets are {', '.join(book.sheetnames)}")
    for column in columns:
        if headers := {tab: at for tab in rows if (at := find_header(column, rows[tab][:HEADER_WITHIN])) is not None}:
            break
    else:
        lines = (", ".join(filled(row).values()) for tab in rows for _, row in rows[tab])
        raise missing_column(path, columns[0], lines)
    tab, *others = [tab for tab in headers if tab.sheet_state == "visible"] or headers
    if others:
        what = f"a `{column}` column" if column else "rows"
        raise UsageError(
            f"{path} has {what} in several sheets ({', '.join(one.title for one in (tab, *others))}); "
            "choose one with --sheet if the command has it, or hide the others"
        )
    *titles, header = (cells for _, cells in rows[tab][: headers[tab] + 1])
    name, body = f"{path}, sheet {tab.title}", rows[tab][headers[tab] + 1 :]
    return Sheet(name, titles, header, body, worksheet=tab, formulas=formulas, failed_formulas=failed)


def check_fits_workbook(sheet: Sheet) -> None:
    for number, row in enumerate(sheet.rows, 1):
        if number > _MOST_ROWS:
            raise UsageError(f"{sheet.name} has more rows than a workbook holds; write a .csv file")
        if any(isinstance(cell, str) and len(cell) > _LONGEST_CELL for cell in row):
            raise UsageError(f"{sheet.name}, row {number}: a cell is longer than a workbook holds; write a .csv file")


def write_workbook(sheet: Sheet, path: Path) -> None:
    """A table that came from a workbook goes back into it, so that its other sheets and its formats are kept."""
    tab = Workbook().active if sheet.worksheet is None else sheet.worksheet
    for number, row in enumerate(sheet.rows, 1):
        for place, value in enumerate(row, 1):
            if sheet.worksheet is None and isinstance(value, str):
                value = typed(value)
            if value != (was := getattr(tab._cells.get((number, place)), "value", None)):
                _unmerge(tab, tab.cell(number, place))
                cell = tab.cell(number, place)
                if row is sheet.header and place > 1 and was is None:
                    cell._style = copy(tab.cell(number, place - 1)._style)
                _put(cell, value)
    for cell in sheet.kept_formulas:
        cell.value, cell.quotePrefix = sheet.formulas[cell], False
    lay_out(tab, sheet, _put)
    tab.parent.save(path)


def _load(path: Path, data_only: bool) -> Workbook:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of parts that openpyxl does not know, such as slicers.
            return load_workbook(path, data_only=data_only)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror or one_line(error)}") from None
    except Exception as error:  # A damaged file fails in the zip, XML or style code, each with errors of its own.
        raise UsageError(f"{path} is not an xlsx workbook, or is locked or damaged: {one_line(error)}") from None


def _cells(tab: Worksheet) -> Iterator[Any]:
    """The cells with a value. `iter_rows` would create every cell up to the last formatted one, perhaps millions."""
    return (cell for cell in tab._cells.values() if cell.value is not None)


def _rows(tab: Worksheet) -> list[Row]:
    rows: list[list[Any]] = [[] for _ in range(max((cell.row for cell in _cells(tab)), default=0))]
    for cell in _cells(tab):
        row = rows[cell.row - 1]
        row += [None] * (cell.column - len(row))
        row[cell.column - 1] = cell.value
    return list(enumerate(rows, 1))


def _replace_formulas(book: Workbook, path: Path) -> tuple[dict[Any, Any], set[Any]]:
    """Replaces each formula by its saved result. Returns them by cell, and the cells of those that failed.

    One without a result becomes its own text, because a comment typed as "=..." is saved as a formula.
    """
    formulas = {cell: cell.value for tab in book.worksheets for cell in _cells(tab) if cell.data_type == "f"}
    values, failed = _load(path, data_only=True) if formulas else book, set()
    for cell in formulas:
        saved = values[cell.parent.title][cell.coordinate]
        text = cell.value if isinstance(cell.value, str) else getattr(cell.value, "text", None)
        is_missing = (saved.value is None and saved.data_type != "str") or saved.value == "#NAME?"
        _put(cell, text if is_missing else saved.value)
        if is_missing or saved.data_type == "e":
            failed.add(cell)
    return formulas, failed


def _unmerge(tab: Worksheet, cell: Any) -> None:
    if isinstance(cell, MergedCell):
        tab.unmerge_cells(next(merged.coord for merged in tab.merged_cells.ranges if cell.coordinate in merged))


def _put(cell: Any, value: Any) -> None:
    cell.value = ILLEGAL_CHARACTERS_RE.sub(" ", value) if isinstance(value, str) else value
    if isinstance(value, str) and runs_as_formula(value):
        # The prefix keeps it text even after someone edits the cell.
        cell.data_type, cell.quotePrefix = "s", True
