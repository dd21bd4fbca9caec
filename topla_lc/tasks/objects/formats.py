"""What `format` and `pattern` ask of a text."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from functools import cache, lru_cache
from ipaddress import IPv4Address, IPv6Address
from typing import Any
from uuid import UUID

import regex
from pydantic import TypeAdapter

_DAY, _CLOCK = r"\d{4}-\d\d-\d\d", r"\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)?"
_UUID, _HOST = r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}", r"[\w-]+(?:\.[\w-]+)*\.?"
# The type that reads a format, and its proper spelling. The zone is optional, as pydantic's naive times have none.
_FORMATS: dict[str, tuple[type, str]] = {
    "date-time": (datetime, f"{_DAY}T{_CLOCK}"),
    "date": (date, _DAY),
    "time": (time, _CLOCK),
    "duration": (timedelta, r"-?P\S+"),
    **dict.fromkeys(("uuid", "uuid1", "uuid3", "uuid4", "uuid5", "uuid7"), (UUID, _UUID)),
    "ipv4": (IPv4Address, r"\S+"),
    "ipv6": (IPv6Address, r"\S+"),
    **dict.fromkeys(("email", "idn-email"), (str, rf'(?:[^\s@<>(),:;"]+|"[^"]*")@(?:{_HOST}|\[[\w:.]+\])')),
    **dict.fromkeys(("hostname", "idn-hostname"), (str, _HOST)),
    **dict.fromkeys(("uri", "iri"), (str, r"[a-z][a-z\d+.-]*:\S*")),
    **dict.fromkeys(("uri-reference", "iri-reference"), (str, r"\S*")),
}
# pydantic would read a bare number as a timestamp, and a bare day as its midnight.
_SAYS_TOO_LITTLE = re.compile(rf"[+-]?[\d.]{{1,20}}(?:e\d+)?|{_DAY}")
_CODE_POINT = re.compile(r"\\u\{([\da-fA-F]{1,6})\}")
_MOST_SECONDS = 1.0


def has_format(text: str, name: str) -> bool:
    """A format that JSON Schema does not define asks nothing."""
    if name not in _FORMATS:
        return True
    return bool(re.fullmatch(_FORMATS[name][1], text, re.IGNORECASE)) and _read(text, name) is not None


def in_format(text: str, name: str) -> str | None:
    """The proper spelling of a text that can mean only one value, such as "2030-01-02 10:00"."""
    if _SAYS_TOO_LITTLE.fullmatch(text) or (read := _read(text, name)) is None:
        return None
    proper = str(_reader(_FORMATS[name][0]).dump_python(read, mode="json"))
    return proper if has_format(proper, name) else None


def meaning_in(text: str, name: str) -> str | None:
    """The same for all the spellings of a date, a duration or the like. None for any other text."""
    with suppress(OverflowError):
        if not isinstance(read := _read(text, name), str | None):
            return str(read.astimezone(UTC) if isinstance(read, datetime) and read.tzinfo else read)
    return None


def _read(text: str, name: str) -> Any:
    with suppress(KeyError, ValueError, OverflowError):
        return _reader(_FORMATS[name][0]).validate_python(text)
    return None


@cache
def _reader(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def has_pattern(text: str, pattern: str) -> bool:
    """A pattern that cannot be read is left to the tool. A text on which it backtracks without end does not match."""
    try:
        return (search := _search_for(pattern)) is None or bool(search(text, timeout=_MOST_SECONDS))
    except TimeoutError:
        return False


@lru_cache(maxsize=1024)
def _search_for(pattern: str) -> Callable[..., Any] | None:
    """`regex` has most of what JavaScript's patterns have and `re` lacks, such as \\p{L}."""
    with suppress(regex.error):
        search: Callable[..., Any] = regex.compile(_CODE_POINT.sub(lambda one: rf"\U{one[1]:0>8}", pattern)).search
        return search
    return None
