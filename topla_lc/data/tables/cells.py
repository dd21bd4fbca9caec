"""Converts between text and the values in a spreadsheet's cells."""

import re
from datetime import date, time, timedelta
from decimal import Decimal
from fractions import Fraction

_RUNS = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_HARMLESS = re.compile(r"\s*(?:[-+] ?[$€£]?[.,]?\d[\d.,' \u00a0\u202f]*(?:[eE][-+]?\d+)? ?[%$€£]?|-+|\+)\s*")
# A leading zero or a sixteenth digit marks a code, which a number would spoil.
_PLAIN_NUMBER = re.compile(r"-?(?=[\d.]{1,15}$)(?:0|[1-9]\d*)(\.\d+)?", re.ASCII)
_DECIMAL = re.compile(r"[-+]?(?=.{1,17}$)\d+([.,]\d+)?", re.ASCII)
_ESCAPE = re.compile(r"_x([0-9A-Fa-f]{4})_")
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_LITERALS_IN_FORMAT = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]')


def runs_as_formula(text: str) -> bool:
    """Whether a spreadsheet would run the text. Signed numbers and a lone dash are harmless."""
    return bool(_RUNS.match(text)) and not _HARMLESS.fullmatch(text)


def unguarded(text: str) -> str:
    """A CSV cell without the `'` that kept it from running."""
    return text[1:].strip() if text.startswith("'") and runs_as_formula(text[1:]) else text


def unescaped(text: str) -> str:
    """A workbook's text with the characters that `_x000D_` and its kin stand for, and line breaks as in a CSV file."""
    if "_x" in text:
        units = _ESCAPE.sub(lambda found: chr(int(found[1], 16) or 32), text)
        text = units.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # An emoji is two escapes.
    return text.replace("\r\n", "\n").replace("\r", "\n")


def escaped(text: str) -> str:
    return re.sub(r"_(?=x[0-9A-Fa-f]{4}_)", "_x005F_", _NOT_IN_XML.sub(" ", text))


def number_in(text: str) -> float | None:
    """With a decimal point or a decimal comma."""
    return float(text.replace(",", ".")) if _DECIMAL.fullmatch(text) else None


def typed(text: str) -> str | int | float | None:
    """A CSV cell as a workbook's value."""
    if number := _PLAIN_NUMBER.fullmatch(text):
        return float(text) if number[1] else int(text)
    return text or None


def shown_value(value: object, number_format: str) -> str | None:
    """A workbook's value as a person typed it: `25%` for 0.25 formatted as a percentage, and likewise `1/3` or `007`.

    Returns None for a date or a time, as its spelling is lost, unless it is a day shown as `2024-03-01`.
    """
    if isinstance(value, date | time | timedelta):
        is_iso = number_format.replace("\\", "").lower().startswith("yyyy-mm-dd")
        return str(value).removesuffix(" 00:00:00") if is_iso else None
    if not isinstance(value, int | float) or isinstance(value, bool):
        return str(value).strip()
    # Spreadsheets show 15 digits, which hides the rounding error of 0.1 + 0.2.
    number = Decimal(value if isinstance(value, int) else f"{value:.15g}")
    codes = _LITERALS_IN_FORMAT.sub("", number_format)
    if "%" in codes:
        return f"{number.scaleb(2):f}%"
    if "?/" in codes and abs((fraction := Fraction(value).limit_denominator(9_999)) - value) < 1e-12:
        return str(fraction)
    return f"{number:f}".zfill(len(number_format) if set(number_format) == {"0"} else 0)
