"""Figures and other people's text, as the page writes them."""

import re

import numpy as np

LONGEST_NAME = 80
# Controls and lone surrogates cannot be shown, and a direction override would reverse the words around it.
_UNSHOWABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def showable(text: str) -> str:
    return _UNSHOWABLE.sub("\ufffd", text)


def shortened(text: str, limit: int = LONGEST_NAME) -> str:
    """Without its middle: names differ, and replies conclude, at the end."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}…{text[-((limit - 1) // 2) :]}"


def dollars(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    return "$" + np.format_float_positional(cost, precision=3, fractional=False, trim="-")


def counted(count: float, noun: str) -> str:
    number = f"{count:,.2f}".rstrip("0").rstrip(".")
    return f"{number} {noun}{'' if number == '1' else 's'}"
