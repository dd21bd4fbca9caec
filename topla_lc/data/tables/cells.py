"""Tells text that a spreadsheet would run from text that it would show."""

import re

_RUNS = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_HARMLESS = re.compile(r"\s*(?:[-+] ?[$€£]?[.,]?\d[\d.,' \u00a0\u202f]*(?:[eE][-+]?\d+)? ?[%$€£]?|-+|\+)\s*")
# A leading zero or a sixteenth digit marks a code, which a number would spoil.
_PLAIN_NUMBER = re.compile(r"-?(?=[\d.]{1,15}$)(?:0|[1-9]\d*)(\.\d+)?", re.ASCII)


def runs_as_formula(text: str) -> bool:
    """Signed numbers and a lone dash do not."""
    return bool(_RUNS.match(text)) and not _HARMLESS.fullmatch(text)


def typed(text: str) -> str | int | float | None:
    """A CSV cell as a workbook's value."""
    if number := _PLAIN_NUMBER.fullmatch(text):
        return float(text) if number[1] else int(text)
    return text or None
