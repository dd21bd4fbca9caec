"""Reads records from files and from Python, one at a time, and writes them."""

import gzip
import json
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from topla_lc._util.atomic import replacing
from topla_lc._util.limits import MAX_LINE_CHARS
from topla_lc.data.csv_rows import table_rows
from topla_lc.data.record import Record, parse_record
from topla_lc.errors import UsageError

Source = str | os.PathLike[str] | Iterable[Mapping[str, Any]]

_NOT_UTF8 = re.compile("[\x00\udc80-\udcff]")


def read_records(source: Source, *, with_gold: bool = True) -> Iterator[Record]:
    """The rows of a JSON Lines or CSV file, gzipped or not, or of dicts with the same keys."""
    rows: Iterable[tuple[int, Any]]
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        is_table = Path(path.name.lower().removesuffix(".gz")).suffix in (".csv", ".tsv")
        rows = (table_rows if is_table else _json_rows)(text_lines(path), str(path))
        place, nothing = f"{path}, line", f"{path} has no rows"
    else:
        rows, place, nothing = enumerate(source, 1), "example", "there are no examples"
    number = 0
    for number, (line, row) in enumerate(rows, 1):
        yield parse_record(row, f"{place} {line}", number, with_gold=with_gold)
    if not number:
        raise UsageError(nothing)


def write_records(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    """Write JSON Lines, whole or not at all."""
    with replacing(path) as temporary, _open(temporary, "wt", gzipped=_is_gzipped(path), encoding="utf-8") as file:
        for row in rows:
            file.write(json.dumps(row) + "\n")


def _is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _open(path: Path, mode: str, *, gzipped: bool, **options: Any) -> Any:
    return gzip.open(path, mode, **options) if gzipped else path.open(mode, **options)


def text_lines(path: Path) -> Iterator[str]:
    """The lines of a UTF-8 file, gzipped or not."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise UsageError(f"{path} is a workbook; save it as CSV UTF-8")
    try:
        # Bad bytes are let through the decoder so that the message can name their line.
        with _open(path, "rt", gzipped=_is_gzipped(path), encoding="utf-8-sig", errors="surrogateescape") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARS + 1), ""), 1):
                if ("\x00" in line or not line.isascii()) and _NOT_UTF8.search(line):
                    raise UsageError(f"{path}, line {number}: this is not UTF-8 text; save the file as UTF-8")
                if len(line) > MAX_LINE_CHARS:
                    raise UsageError(f"{path}, line {number}: longer than the limit of {MAX_LINE_CHARS:,} characters")
                yield line
    except (OSError, EOFError, zlib.error) as error:
        raise UsageError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def _json_rows(lines: Iterator[str], name: str) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line.lstrip("\ufeff"))  # Files joined with cat keep their marks.
        except (ValueError, RecursionError) as error:
            cause = f"{error.msg} at column {error.colno}" if isinstance(error, json.JSONDecodeError) else "too large"
            raise UsageError(
                f"{name}, line {number}: not valid JSON ({cause}); each line must be one object, "
                "and a table's name must end in .csv"
            ) from None
        yield number, row
