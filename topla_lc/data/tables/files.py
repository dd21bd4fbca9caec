"""Reads and writes a table in the format that its name says."""

import os
from collections.abc import Iterable
from pathlib import Path

from topla_lc._util.atomic import replacing
from topla_lc.data.tables.delimited import read_delimited, write_delimited
from topla_lc.data.tables.table import Table
from topla_lc.errors import StorageError, UsageError

WORKBOOKS = (".xlsx", ".xlsm")
_WRITTEN = (".csv", ".tsv", ".xlsx")


def read_table(path: Path, column: str, sheet: str | None = None) -> Table:
    """The header is the first row that has `column`."""
    if not column.strip():
        raise UsageError("the column's name is empty")
    if path.suffix.lower() in WORKBOOKS:
        from topla_lc.data.tables.workbook import read_workbook  # openpyxl is slow to import.

        return read_workbook(path, column, sheet)
    if sheet is not None:
        raise UsageError(f"--sheet is for xlsx workbooks, and {path} is none")
    return read_delimited(path, column)


def check_destination(table: Table, out: Path, inputs: Iterable[Path]) -> None:
    """Refuses, before anything is bought, a file that could not or must not be written."""
    if out.suffix.lower() not in _WRITTEN or out.is_dir():
        raise UsageError(f"name a .csv, .tsv or .xlsx file for --out, not {out}")
    for path in inputs:
        if out.resolve() == path.resolve() or (out.exists() and path.exists() and out.samefile(path)):
            raise UsageError(f"--out would overwrite {path}; name another file")
    if not out.parent.is_dir() or not os.access(out.parent, os.W_OK):
        raise UsageError(f"cannot write {out}: the folder {out.parent} is missing or read-only")
    if out.suffix.lower() == ".xlsx":
        from topla_lc.data.tables.workbook import check_fits_workbook

        check_fits_workbook(table)


def write_table(table: Table, out: Path) -> None:
    """Whole or not at all."""
    try:
        with replacing(out) as temporary:
            if out.suffix.lower() == ".xlsx":
                from topla_lc.data.tables.workbook import write_workbook

                write_workbook(table, temporary)
            else:
                write_delimited(table, temporary, "\t" if out.suffix.lower() == ".tsv" else None)
    except OSError as error:
        raise StorageError(
            f"cannot write {out}: {error.strerror}. Close it or make room, and run the same command again"
        ) from None
