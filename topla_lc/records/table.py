"""Reads a CSV file's rows as spreadsheets save them."""

import csv
import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from topla_lc.errors import UsageError, one_line
from topla_lc.limits import MAX_LINE_CHARS
from topla_lc.records.record import KNOWN_KEYS

_HEADER_WITHIN = 50
_DELIMITERS = (",", ";", "\t", "|")
_ONE_COLUMN = "\x1f"  # No text holds it, so a lone column keeps its commas and semicolons.


def table_rows(lines: Iterator[str], name: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row under the header with its line number. The header is the first line with a `question` column."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))
    head = list(islice(lines, _HEADER_WITHIN))
    header_line, delimiter, header = _find_header(head, name)
    reader = csv.reader(chain(head[header_line:], lines), delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        line = header_line + reader.line_num + 1
        try:
            cells = [cell.strip() for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error as error:
            raise UsageError(f"{name}, line {line}: a quoted cell is not closed properly ({error})") from None
        if not any(cells) or _column_names(cells) == header:
            continue
        if any(
            cell and not column for cell, column in zip(cells[1:], chain(header[1:], [""] * len(cells)), strict=False)
        ):
            raise UsageError(
                f"{name}, line {line}: a cell has no column name above it; put text that holds {delimiter!r} in quotes"
            )
        row: dict[str, Any] = {column: cell for column, cell in zip(header, cells, strict=False) if column and cell}
        yield line, _with_lists(row)


def _column_names(cells: list[str]) -> list[str]:
    return [cell.strip().lower() if cell.strip().lower() in KNOWN_KEYS else cell.strip() for cell in cells]


def _find_header(head: list[str], name: str) -> tuple[int, str, list[str]]:
    for line, text in enumerate(head, 1):
        for delimiter in _DELIMITERS:
            header = _column_names(next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), []))
            if "question" in header:
                if twice := [column for column in KNOWN_KEYS if header.count(column) > 1]:
                    raise UsageError(f"{name}, line {line}: the column `{twice[0]}` is there twice")
                return line, delimiter if len(header) > 1 else _ONE_COLUMN, header
    first = next((text for text in head if text.strip()), None)
    if first is None:
        raise UsageError(f"{name} is empty")
    raise UsageError(f"{name} has no `question` column; it begins with {one_line(first, 80)!r}")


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
