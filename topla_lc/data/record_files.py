"""Reads records from files and from Python, one at a time, and writes them."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from topla_lc._util import replacing
from topla_lc.data.record import Record, parse_record
from topla_lc.data.tables.files import TABLE_SUFFIXES
from topla_lc.data.tables.records import table_rows
from topla_lc.data.text_files import opener_for, text_lines
from topla_lc.errors import UsageError

Source = str | os.PathLike[str] | Iterable[Mapping[str, Any] | Record]


def read_records(source: Source, *, with_gold: bool = True) -> Iterator[Record]:
    """The rows of a JSON Lines, CSV or TSV file (gzipped or not), of an xlsx workbook, or of dicts."""
    rows: Iterable[tuple[str, Any]]
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        is_table = Path(path.name.lower().removesuffix(".gz")).suffix in TABLE_SUFFIXES
        rows, nothing = table_rows(path, with_gold) if is_table else _json_rows(path), f"{path} has no rows"
    else:
        rows, nothing = ((f"example {number}", row) for number, row in enumerate(source, 1)), "there are no examples"
    number = 0
    for number, (where, row) in enumerate(rows, 1):
        yield parse_record(row, where, number, with_gold=with_gold)
    if not number:
        raise UsageError(nothing)


def write_records(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    """Write JSON Lines, whole or not at all."""
    with replacing(path) as temporary, opener_for(path)(temporary, "wt", encoding="utf-8") as file:
        for row in rows:
            file.write(json.dumps(row) + "\n")


def _json_rows(path: Path) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(text_lines(path), 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line.lstrip("\ufeff"))  # Files joined with cat keep their byte order marks.
        except (ValueError, RecursionError) as error:
            cause = f"{error.msg} at column {error.colno}" if isinstance(error, json.JSONDecodeError) else "too large"
            raise UsageError(
                f"{path}, line {number}: not valid JSON ({cause}); each line must be one object, "
                "and a table's name must end in .csv, .tsv or .xlsx"
            ) from None
        yield f"{path}, line {number}", row
