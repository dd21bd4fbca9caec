"""Finds the values of the numbers that an answer mentions."""

import re
from fractions import Fraction

from topla_lc.tasks.maths.number_words import NUMBER_WORDS, ORDINALS, SCALE, SCALES, value_of_words

_FIGURE = re.compile(
    r"(?P<minus>(?<![\w)])[-−]|\b(?:minus|negative) )?"
    r"(?:(?<![\d/])(?P<above>\d{1,9})/(?P<below>[1-9]\d{0,8})(?![\d/])"
    r"|(?P<digits>(?:\d{1,3}(?:,\d{3}){1,9}(?!\d)|\d{1,40})(?:\.\d{1,40})?|(?<![\w.])\.\d{1,40})"
    rf"(?: (?P<scale>{SCALE})\b)?"
    rf"|(?P<words>{NUMBER_WORDS}))"
    rf"|\b(?P<ordinal>{'|'.join(ORDINALS)})\b",
    re.IGNORECASE | re.ASCII,
)
# Roman numerals count only after a name, as in "Henry VIII". Elsewhere these letters are words or initials.
_ROMAN = re.compile(r"\b[A-Z][a-z]+ ((?=[IVXL])(?:XL|L?X{0,3})(?:IX|IV|V?I{0,3}))\b(?!['’]|\. [A-Z])")
_ROMAN_VALUES = {"I": 1, "V": 5, "X": 10, "L": 50}


def figures_in(text: str) -> frozenset[Fraction]:
    """Spelling does not matter: "1,500" equals "fifteen hundred", and "8th" equals "eighth" and "VIII"."""
    romans = [Fraction(_roman_value(numeral)) for numeral in _ROMAN.findall(text) if numeral]
    return frozenset([*map(_value, _FIGURE.finditer(text)), *romans])


def _value(match: re.Match[str]) -> Fraction:
    if match["ordinal"]:
        return Fraction(ORDINALS[match["ordinal"].lower()])
    if match["words"]:
        size = value_of_words(match["words"])
    elif match["above"]:
        size = Fraction(int(match["above"]), int(match["below"]))
    else:
        size = Fraction(match["digits"].replace(",", "")) * SCALES.get((match["scale"] or "").lower(), 1)
    return -size if match["minus"] else size


def _roman_value(numeral: str) -> int:
    values = [_ROMAN_VALUES[letter] for letter in numeral]
    return sum(-value if value < after else value for value, after in zip(values, [*values[1:], 0], strict=True))
