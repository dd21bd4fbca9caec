"""Reads a CSV file's rows as spreadsheets save them."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from topla_lc._util.limits import MAX_LINE_CHARS
from topla_lc.data.record import KNOWN_KEYS
from topla_lc.errors import UsageError, one_line

HEADER_WITHIN = 50
_TITLE_ROWS = 5
_DELIMITERS = (",", ";", "\t", "|")
_ONE_COLUMN = "\x1f"  # No text holds it, so a lone column keeps its commas and semicolons.
_SPREADSHEET_ERROR = re.compile(r"#(DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!)")
_IN_BRACKETS = re.compile(r"\(\d+(\.\d+)?\)")
_DECIMAL_COMMA = re.compile(r"-?\d+(\.\d{3})*,\d+")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True)
class Csv:
    """A table's cells as they were written."""

    delimiter: str | None
    """None if there is only one column."""
    titles: list[list[str]]
    """The rows above the header."""
    header: list[str]
    header_line: int
    rows: Iterator[tuple[int, list[str]]]
    """Those under the header, blank ones too, each with its line number."""


def read_csv(lines: Iterator[str], name: str, column: str) -> Csv:
    """The header is the first row that has `column`, and it tells the delimiter."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))
    head = list(islice(lines, HEADER_WITHIN))
    parsed = (
        (start, delimiter, next(_reader(head[start:], delimiter)))
        for start in range(len(head))
        for delimiter in _DELIMITERS
    )
    candidates = [(start, delimiter, cells) for start, delimiter, cells in parsed if places_of(column, cells)]
    if not candidates:
        raise missing_column(name, column, next((text for text in head if text.strip()), None))
    start, delimiter, header = candidates[header_among([(start, header) for start, _, header in candidates])]
    reader = _reader(chain(head[start:], lines), delimiter if len(header) > 1 else _ONE_COLUMN, strict=True)
    rows = _numbered(reader, start, name)
    next(rows)
    return Csv(delimiter if len(header) > 1 else None, list(_reader(head[:start], delimiter)), header, start + 1, rows)


def places_of(column: str, cells: Sequence[object]) -> list[int]:
    """Where a row holds the column's name, whatever its case and spacing."""
    wanted = column.casefold().split()
    return [place for place, cell in enumerate(cells) if cell is not None and str(cell).casefold().split() == wanted]


def header_among(rows: Sequence[tuple[int, Sequence[object]]]) -> int:
    """Which of the numbered rows that hold a column's name is the header. A title may be that very word."""
    first = rows[0][0]
    is_wide = [number - first <= _TITLE_ROWS and sum(map(bool, cells)) > 1 for number, cells in rows]
    return is_wide.index(True) if any(is_wide) else 0


def missing_column(name: str, column: str, opening: str | None) -> UsageError:
    if opening is None:
        return UsageError(f"{name} is empty")
    return UsageError(f"{name} has no `{column}` column; it begins with {one_line(opening, 200)!r}")


def stray_cell(name: str, line: int, table: Csv) -> UsageError:
    return UsageError(
        f"{name}, line {line}: a cell has no column name above it; put text that holds {table.delimiter!r} in quotes"
    )


def table_rows(lines: Iterator[str], name: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each record under the header with its line number."""
    table = read_csv(lines, name, "question")
    header = _column_names(table.header)
    if twice := [column for column in KNOWN_KEYS if header.count(column) > 1]:
        raise UsageError(f"{name}, line {table.header_line}: the column `{twice[0]}` is there twice")
    for line, written in table.rows:
        cells = [cell.strip() for cell in written]
        if not any(cells) or _column_names(cells) == header:
            continue
        if any(
            cell and not column for cell, column in zip(cells[1:], chain(header[1:], [""] * len(cells)), strict=False)
        ):
            raise stray_cell(name, line, table)
        row: dict[str, Any] = {column: cell for column, cell in zip(header, cells, strict=False) if column and cell}
        if "gold" in row and "choices" not in row:
            row["gold"] = _gold_cell(row["gold"], table.delimiter, f"{name}, line {line}")
        yield line, _with_lists(row)


def _gold_cell(cell: str, delimiter: str | None, where: str) -> str:
    """A spreadsheet's own ways with numbers would be read as other answers."""
    if _SPREADSHEET_ERROR.fullmatch(cell):
        raise UsageError(f"{where}: the gold answer is the spreadsheet error {cell}")
    if _IN_BRACKETS.fullmatch(cell):
        raise UsageError(f"{where}: the gold answer {cell} is ambiguous; write {cell[1:-1]} or -{cell[1:-1]}")
    if delimiter == ";" and _DECIMAL_COMMA.fullmatch(cell):
        if _THOUSANDS.fullmatch(cell):
            readings = f"{cell.replace(',', '')} or {cell.replace(',', '.')}"
            raise UsageError(f"{where}: the gold answer {cell} is ambiguous beside semicolons; write {readings}")
        return cell.replace(".", "").replace(",", ".")
    return cell


def _reader(lines: Iterable[str], delimiter: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _numbered(reader: Any, lines_before: int, name: str) -> Iterator[tuple[int, list[str]]]:
    while True:
        line = lines_before + reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            raise UsageError(f"{name}, line {line}: a quoted cell is not closed properly ({error})") from None
        yield line, cells


def _column_names(cells: list[str]) -> list[str]:
    return [cell.strip().lower() if cell.strip().lower() in KNOWN_KEYS else cell.strip() for cell in cells]


def _with_lists(row: dict[str, Any]) -> dict[str, Any]:
    """A cell holds a list as JSON; `choices` may also be parted by bars."""
    if "choices" in row:
        choices = _json(row["choices"])
        row["choices"] = choices if isinstance(choices, list) else row["choices"].split("|")
    gold = _json(row.get("gold", ""))
    # Only a list of strings: [1, 2] is an interval.
    if isinstance(gold, list) and all(isinstance(item, str) for item in gold):
        row["gold"] = gold
    if "outputs" in row:
        row["outputs"] = _json(row["outputs"]) or row["outputs"]
    return row


def _json(cell: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    return None
