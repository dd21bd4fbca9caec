"""Reads and writes a table in the format that its name says."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from topla_lc._util import replacing
from topla_lc.data.tables.delimited import open_delimited, write_delimited
from topla_lc.data.tables.sheet import Sheet, held
from topla_lc.data.text_files import codec_of
from topla_lc.errors import StorageError, UsageError

_WORKBOOKS = (".xlsx", ".xlsm")
TABLE_SUFFIXES = (".csv", ".tsv", *_WORKBOOKS)
_WRITTEN = (".csv", ".tsv", ".txt", *_WORKBOOKS)


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in _WORKBOOKS


def open_table(path: Path, columns: Sequence[str], sheet_name: str | None = None, encoding: str | None = None) -> Sheet:
    """The table whose header names one of `columns`, which are tried in turn.

    A text file's rows are read on demand, so its size does not matter.
    """
    if is_workbook(path):
        from topla_lc.data.tables.workbook import open_workbook  # openpyxl is slow to import.

        return replace(open_workbook(path, columns, sheet_name), encoding=codec_of(encoding), path=path)
    if sheet_name is not None:
        raise UsageError(f"--sheet is for xlsx workbooks, and {path} is none")
    return replace(open_delimited(path, columns, encoding), path=path)


def read_table(
    path: Path, column: str | list[str], sheet_name: str | None = None, encoding: str | None = None
) -> Sheet:
    """The same table held in memory, so that it can be changed and written."""
    columns = [column] if isinstance(column, str) else column
    if not all(map(str.strip, columns)):
        raise UsageError("the column's name is empty")
    sheet = open_table(path, columns, sheet_name, encoding)
    return replace(sheet, body=held(sheet.body, sheet.name))


def check_destination(sheet: Sheet, out: Path, inputs: Iterable[Path], texts: Iterable[str] = ()) -> None:
    """Refuses a file that could not or must not be written, also with `texts`. Call it before any model is paid."""
    if out.suffix.lower() not in _WRITTEN or out.is_dir():
        raise UsageError(f"name a .csv, .tsv or .xlsx file for --out, not {out}")
    for path in inputs:
        if out.resolve() == path.resolve() or (out.exists() and path.exists() and out.samefile(path)):
            raise UsageError(f"--out would overwrite {path}; name another file")
    if not out.parent.is_dir() or not os.access(out.parent, os.W_OK):
        raise UsageError(f"cannot write {out}: the folder {out.parent} is missing or read-only")
    if is_workbook(out):
        from topla_lc.data.tables.layout import check_fits_workbook

        check_fits_workbook(sheet)
    elif not sheet.encoding.startswith("utf"):
        try:
            for row in (texts, *sheet.rows):
                "".join(map(str, row)).encode(sheet.encoding)
        except UnicodeEncodeError as error:
            raise _unwritable(error, sheet) from None


def write_table(sheet: Sheet, out: Path, is_untouched: Callable[[], bool] = lambda: True) -> int:
    """Writes the file whole or not at all. Returns the number of a workbook's formulas that became values."""
    formulas = 0
    try:
        with replacing(out) as temporary:
            if is_workbook(out):
                from topla_lc.data.tables.layout import write_workbook

                formulas = write_workbook(sheet, temporary, has_macros=out.suffix.lower() == ".xlsm")
            else:
                write_delimited(sheet, temporary, "\t" if out.suffix.lower() == ".tsv" else sheet.delimiter)
            if not is_untouched():
                raise StorageError(f"someone saved {out} just now, so it is left as it is; run the same command again")
    except OSError as error:
        raise StorageError(
            f"cannot write {out}: {error.strerror}. Close it or make room, and run the same command again"
        ) from None
    except UnicodeEncodeError as error:
        raise _unwritable(error, sheet) from None
    return formulas


def _unwritable(error: UnicodeEncodeError, sheet: Sheet) -> UsageError:
    return UsageError(f"{sheet.encoding} has no {error.object[error.start]!r}; write an .xlsx file")
