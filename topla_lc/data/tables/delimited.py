"""Tables as CSV and TSV files."""

import codecs
import csv
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, time
from itertools import chain, islice, product
from pathlib import Path
from typing import Any

from topla_lc._util import MAX_LINE_CHARS
from topla_lc.data.tables.cells import runs_as_formula
from topla_lc.data.tables.sheet import HEADER_WITHIN, Row, Sheet, find_header, missing_column
from topla_lc.data.text_files import OTHER_ENCODING, codec_of, reading, text_lines
from topla_lc.errors import UsageError

_DELIMITERS = ",;\t|"
_ONE_COLUMN = "\x1f"  # No text holds this delimiter, so a lone column keeps its commas and semicolons.


def open_delimited(path: Path, columns: Sequence[str], encoding: str | None) -> Sheet:
    """Tries each of the first lines with each delimiter to find the header. The rest is read on demand."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))
    lines = text_lines(path, encoding, OTHER_ENCODING)
    head = list(islice(lines, HEADER_WITHIN))
    style = _style_of(path, encoding)
    tries = list(product(range(len(head)), _DELIMITERS))
    readings = [(start, next(_reader(head[start:], delimiter))) for start, delimiter in tries]
    found = next((at for column in columns if (at := find_header(column, readings)) is not None), None)
    if found is None:
        raise missing_column(path, columns[0], head)
    (start, delimiter), (_, header) = tries[found], readings[found]
    reader = _reader(chain(head[start:], lines), delimiter if len(header) > 1 else _ONE_COLUMN, strict=True)
    body = islice(_numbered(reader, start, path, len(header)), 1, None)
    titles = list(_reader(head[:start], delimiter))
    return Sheet(str(path), titles, header, body, delimiter if len(header) > 1 else ",", *style)


def write_delimited(sheet: Sheet, path: Path, delimiter: str) -> None:
    with path.open("w", encoding=sheet.encoding, newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, lineterminator=sheet.newline)
        writer.writerows([_text(cell, delimiter) for cell in row] for row in sheet.rows)


def stray_cell(where: str, delimiter: str) -> UsageError:
    return UsageError(f"{where}: a cell has no column name above it; put text that holds {delimiter!r} in quotes")


def _reader(lines: Iterable[str], delimiter: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _numbered(reader: Any, lines_before: int, path: Path, width: int) -> Iterator[Row]:
    line = lines_before + 1
    try:
        for cells in reader:
            if any(map(str.strip, cells[width:])):
                raise stray_cell(f"{path}, line {line}", reader.dialect.delimiter)
            yield line, cells
            line = lines_before + reader.line_num + 1
    except csv.Error as error:
        raise UsageError(f"{path}, line {line}: a quoted cell is not closed properly ({error})") from None


def _style_of(path: Path, encoding: str | None) -> tuple[str, str]:
    """The line ending and the encoding, so that the table is written as it came."""
    opening = b""
    if path.is_file():  # A pipe can be read only once.
        with reading(path, "rb") as file:
            opening = file.readline(65_536)
    codec, has_mark = codec_of(encoding), opening.startswith(codecs.BOM_UTF8)
    if has_mark and codec != "utf-8-sig":
        raise UsageError(
            f"{path} is marked as UTF-8, so it is not {encoding} text; save all the tables in one encoding"
        )
    return "\r\n" if b"\r" in opening else "\n", codec if has_mark else codec.removesuffix("-sig")


def _text(cell: Any, delimiter: str) -> str:
    if isinstance(cell, str):
        return f"'{cell}" if runs_as_formula(cell) else cell
    if isinstance(cell, float) and delimiter == ";":  # Spreadsheets use semicolons where the comma is the decimal mark.
        return str(cell).replace(".", ",")
    if isinstance(cell, datetime) and cell.time() == time():
        return cell.date().isoformat()
    return "" if cell is None else str(cell)
