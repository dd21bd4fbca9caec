"""English number words."""

import re
from fractions import Fraction

_BELOW_TWENTY = (
    "zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|thirteen|fourteen|fifteen|sixteen|seventeen"
    "|eighteen|nineteen"
)
_TENS = "twenty|thirty|forty|fifty|sixty|seventy|eighty|ninety"
_ORDINALS = (
    "first|second|third|fourth|fifth|sixth|seventh|eighth|ninth|tenth|eleventh|twelfth|thirteenth|fourteenth"
    "|fifteenth|sixteenth|seventeenth|eighteenth|nineteenth|twentieth"
)

ORDINALS = {word: value for value, word in enumerate(_ORDINALS.split("|"), start=1)}
SCALES = {
    "dozen": 12,
    "hundred": 100,
    "thousand": 10**3,
    "lakh": 10**5,
    "million": 10**6,
    "crore": 10**7,
    "billion": 10**9,
    "trillion": 10**12,
}
_VALUES = {word: value for value, word in enumerate(_BELOW_TWENTY.split("|"))} | {
    word: 10 * value for value, word in enumerate(_TENS.split("|"), start=2)
}
_PARTS = {word: value for word, value in ORDINALS.items() if value > 2} | {"half": 2, "quarter": 4}

SCALE = f"(?:{'|'.join(SCALES)})"
_DIGIT = f"(?:{'|'.join(list(_VALUES)[:10])})"
_SMALL = rf"(?:(?:{_TENS})(?:[ -]{_DIGIT}\b)?|{_BELOW_TWENTY})\b"
_PART = rf"(?:{'|'.join(_PARTS)})s?\b"
AND_A_PART = rf" and (?:an?|{_DIGIT})[ -]{_PART}"
NUMBER_WORDS = (
    rf"\b(?:half an? {SCALE}\b|{_SMALL}[ -]{_PART}|(?:a )?half\b"
    rf"|(?:{_SMALL}|a(?= {SCALE}\b))(?:[ -]{SCALE}\b(?:(?: and)? {_SMALL})?){{0,8}}"
    rf"(?: point(?: {_DIGIT}\b){{1,20}}|{AND_A_PART})?(?: {SCALE}\b)?)"
)
"""A pattern for a number in words, to be used without regard to case."""


def value_of_words(words: str) -> Fraction:
    """The value of a match of `NUMBER_WORDS`, or of `AND_A_PART`."""
    tokens = re.findall(r"[a-z]+", words.casefold())
    total = pending = Fraction(0)
    count = 1  # The last small number, which a following "thirds" divides.
    decimal_place: Fraction | None = None
    for previous, token in zip(["", *tokens], tokens, strict=False):
        if token == "point":
            decimal_place = Fraction(1)
        elif token in _VALUES or (token in ("a", "an") and previous != "half"):
            count = _VALUES.get(token, 1)
            if decimal_place is not None:
                decimal_place /= 10
            pending += count * (decimal_place or 1)
        elif token in SCALES:
            pending = (pending or Fraction(1)) * SCALES[token]
            if SCALES[token] >= 1000:
                total, pending = total + pending, Fraction(0)
        elif (parts := _PARTS.get(token.removesuffix("s"))) is not None:
            pending += Fraction(count, parts) - (count if previous else 0)
    return total + pending
