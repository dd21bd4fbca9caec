"""Tables as CSV files."""

import codecs
import csv
from datetime import datetime, time
from pathlib import Path
from typing import Any

from topla_lc.data.csv_rows import read_csv, stray_cell
from topla_lc.data.record_files import text_lines
from topla_lc.data.tables.cells import runs_as_formula
from topla_lc.data.tables.table import CsvStyle, Table


def read_delimited(path: Path, column: str) -> Table:
    found = read_csv(text_lines(path), str(path), column)
    rows = [*found.titles, found.header]
    for line, cells in found.rows:
        if any(cell.strip() for cell in cells[len(found.header) :]):
            raise stray_cell(str(path), line, found)
        rows.append(cells)
    return Table(str(path), rows, len(found.titles), _style_of(path, found.delimiter))


def write_delimited(table: Table, path: Path, delimiter: str | None) -> None:
    style = table.style
    with path.open("w", encoding=style.encoding, newline="") as file:
        writer = csv.writer(file, delimiter=delimiter or style.delimiter, lineterminator=style.newline)
        writer.writerows(map(_text, row) for row in table.rows)


def _style_of(path: Path, delimiter: str | None) -> CsvStyle:
    """The table goes out as it came in."""
    opening = b""
    if path.is_file():  # A pipe can be read only once.
        with path.open("rb") as file:
            opening = file.readline(65_536)
    encoding = "utf-8-sig" if opening.startswith(codecs.BOM_UTF8) else "utf-8"
    return CsvStyle(delimiter or ",", "\r\n" if b"\r" in opening else "\n", encoding)


def _text(cell: Any) -> str:
    if isinstance(cell, str):
        return f"'{cell}" if runs_as_formula(cell) else cell
    if isinstance(cell, datetime) and cell.time() == time():
        return cell.date().isoformat()
    return "" if cell is None else str(cell)
