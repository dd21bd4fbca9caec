"""Reads UTF-8 files line by line, gzipped or not."""

import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from topla_lc._util import MAX_LINE_CHARS
from topla_lc.errors import UsageError

_NOT_UTF8 = re.compile("[\x00\udc80-\udcff]")


def opener_for(path: Path) -> Any:
    return gzip.open if path.suffix.lower() == ".gz" else open


@contextmanager
def reading(path: Path, mode: str, **options: Any) -> Iterator[IO[Any]]:
    """Opens the file, and reports one that is missing or damaged as the user's mistake."""
    try:
        with opener_for(path)(path, mode, **options) as file:
            yield file
    except (OSError, EOFError, zlib.error) as error:
        raise UsageError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def text_lines(path: Path) -> Iterator[str]:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise UsageError(f"{path} is a workbook; save it as CSV UTF-8")
    # Bad bytes are let through the decoder so that the message can name their line.
    with reading(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARS + 1), ""), 1):
            if ("\x00" in line or not line.isascii()) and _NOT_UTF8.search(line):
                raise UsageError(f"{path}, line {number}: this is not UTF-8 text; save the file as UTF-8")
            if len(line) > MAX_LINE_CHARS:
                raise UsageError(f"{path}, line {number}: longer than the limit of {MAX_LINE_CHARS:,} characters")
            yield line
