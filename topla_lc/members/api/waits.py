"""How long a server asks to wait before the next request."""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime

_SPAN = re.compile(r"(\d{1,9}(?:\.\d{1,12})?) ?(ms|millisecond|h|m|s)(?:econd|ec|inute|in|our)?s?(?![a-z]) ?")
_WAIT = re.compile(rf"(?:retry_?delay\W{{1,9}}|(?:retry|try again) (?:in|after) )((?:{_SPAN.pattern})+)")
_SECONDS_IN = {"ms": 0.001, "millisecond": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0}


def retry_after(headers: Mapping[str, str], body: str = "") -> float | None:
    """In seconds. A header gives milliseconds, seconds or a date. Gemini and some others say it only in the body."""
    headers = {name.lower(): value for name, value in headers.items()}
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) * unit):
                return max(0.0, seconds)
    with suppress(KeyError, ValueError, OverflowError):
        now = time.time()
        with suppress(KeyError, ValueError):
            now = _timestamp(headers["date"])  # The server's clock may differ from ours.
        return max(0.0, _timestamp(headers["retry-after"]) - now)
    # The longest, because Gemini rounds its `retryDelay` down and has the exact wait in the message.
    return max((_seconds(wait[1]) for wait in _WAIT.finditer(body.lower())), default=None)


def _seconds(spans: str) -> float:
    return sum(float(count) * _SECONDS_IN[unit] for count, unit in _SPAN.findall(spans))


def _timestamp(http_date: str) -> float:
    moment = parsedate_to_datetime(http_date)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
