"""Reads text files line by line, gzipped or not."""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

from topla_lc._util import MAX_LINE_CHARS
from topla_lc.errors import UsageError

MAX_UNPACKED_BYTES = 500_000_000
OTHER_ENCODING = "name its encoding, such as --encoding cp1252 or --encoding utf-16, or save the file as UTF-8"
_MOST_GZIP_RATIO = 100
_UNDECODED = re.compile("[\x00\udc80-\udcff]")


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


def codec_of(encoding: str | None) -> str:
    """For reading. UTF-8 may begin with a byte order mark."""
    try:
        "".encode(name := codecs.lookup(encoding or "utf-8").name)
    except (LookupError, TypeError, ValueError):
        raise UsageError(f"unknown encoding {encoding!r:.40}; common ones are cp1252 and utf-16") from None
    return "utf-8-sig" if name == "utf-8" else name


@lru_cache(maxsize=16)
def _check_unpacked_size(path: Path, size: int, _saved_at: int) -> None:
    """The size that a gzip file declares cannot be trusted, and skipping through it is far quicker than reading."""
    with reading(path, "rb") as file:
        file.seek(max(MAX_UNPACKED_BYTES, _MOST_GZIP_RATIO * size))
        if file.read(1):
            limit = f"{MAX_UNPACKED_BYTES // 10**6} MB and {_MOST_GZIP_RATIO} times its size"
            raise UsageError(f"{path} unpacks to more than the limit of {limit}; unpack it yourself if that is right")


def text_lines(path: Path, encoding: str | None = None, remedy: str = "save the file as UTF-8") -> Iterator[str]:
    for number, line in enumerate(unchecked_lines(path, encoding, remedy), 1):
        if is_undecoded(line):
            raise not_text(f"{path}, line {number}", encoding, remedy)
        yield line


def is_undecoded(line: str) -> bool:
    return ("\x00" in line or not line.isascii()) and bool(_UNDECODED.search(line))


def not_text(where: object, encoding: str | None, remedy: str) -> UsageError:
    return UsageError(f"{where}: this is not {encoding or 'UTF-8'} text; {remedy}")


def unchecked_lines(path: Path, encoding: str | None, remedy: str) -> Iterator[str]:
    """Bad bytes are let through the decoder, so that a message can name their line."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise UsageError(f"{path} is a workbook; save it as CSV UTF-8")
    if opener_for(path) is gzip.open and path.is_file():
        _check_unpacked_size(path, path.stat().st_size, path.stat().st_mtime_ns)
    with reading(path, "rt", encoding=codec_of(encoding), errors="surrogateescape") as file:
        try:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARS + 1), ""), 1):
                if len(line) > MAX_LINE_CHARS:
                    raise UsageError(f"{path}, line {number}: longer than the limit of {MAX_LINE_CHARS:,} characters")
                yield line
        except UnicodeError:  # UTF-16 lets none through.
            raise not_text(path, encoding, remedy) from None
