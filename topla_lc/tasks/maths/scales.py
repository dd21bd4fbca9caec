"""Rewrites the numbers of any language in plain digits: `2,5 Millionen`, `1億2000万`."""

import re
from fractions import Fraction
from functools import cache

import regex

from topla_lc.tasks.maths.latex import ascii_maths
from topla_lc.tasks.maths.number_words import SCALES
from topla_lc.tasks.maths.numerals import CLDR, DIGITS, format_value, plain_value
from topla_lc.tasks.prose.languages import HALF

UNSURE = "?"
"""Follows a number whose scale is not known for certain. It then is no answer."""
_MOST_WORDS = 3
_WORDS = {word: [factor, "."] for word, factor in SCALES.items() if word != "dozen"} | CLDR["words"]
_SIGN = re.compile(rf"(?<=\d)[{''.join(CLDR['signs'])}]")
_UNSPACED = r"[\p{Han}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_NUMERAL = rf"(?:\d+ (?:and )?)?\d+/\d+|\d+,\d+(?![.,]?\d)|{DIGITS}"
_GAP = r"(?:\$|\\\))?(?: |-(?=\w{1,2}illion))?"
_CLIPPED = r"(?:MM|[mbMB][b-df-hj-np-tv-xz]{1,3})"
_AMOUNT = re.compile(rf"(?<![a-zA-Z\d^_])(?<!\d[.,])(?:{_NUMERAL})(?={_GAP}[^\W\d])")
_NEXT_AMOUNT = re.compile(rf" ?({_NUMERAL})")


def in_plain_digits(text: str) -> str:
    text = _SIGN.sub(lambda sign: CLDR["signs"][sign[0]], ascii_maths(text))
    pieces, position = [], 0
    while found := _AMOUNT.search(text, position):
        written, end = _amount(text, found)
        pieces += [text[position : found.start()], written]
        position = end
    return "".join([*pieces, text[position:]])


def _amount(text: str, found: re.Match[str]) -> tuple[str, int]:
    """The number that starts here, and its end. It may be a sum of ever smaller terms, as in `5 lakh 20 thousand`."""
    total, scale, end = _term(text, found[0], found.end())
    if end == found.end() or (scale == 1 and total is not None):  # A unit may start like a scale word.
        return text[found.start() : end], end
    while total is not None and scale > 1 and (following := _NEXT_AMOUNT.match(text, end)):
        value, smaller, end = _term(text, following[1], following.end())
        is_clipped = smaller == 1 and len(following[1]) < 3  # 3万5 is 35,000 in China, and 30,005 in Japan.
        total, scale = None if value is None or value >= scale or is_clipped else total + value, smaller
    if total is None or text[end : end + 1].isnumeric():
        return found[0] + UNSURE, end
    return format_value(total) + " " * text[end : end + 1].isalpha(), end


def _term(text: str, numeral: str, end: int) -> tuple[Fraction | None, int, int]:
    """The value of a numeral times the scale words after it, their factor, and where they end."""
    scale, decimal_sign = 1, None
    for _ in range(_MOST_WORDS):
        if not (word := _scale_word().match(text, end)):
            break
        known = word["known"] or ""
        factor, decimal_sign = _WORDS.get(known) or _WORDS.get(known.lower()) or (None, None)
        if factor is None or len(numeral) > 40:
            return None, 1, word.end()
        scale, end = scale * factor, word.end()
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", numeral) and scale > 1:
        if decimal_sign is None:
            return None, 1, end
        numeral = numeral.replace(decimal_sign, "_").replace(".", "").replace(",", "").replace("_", ".")
    value = plain_value(f"{numeral}%")  # Before a unit, `2,5` is no list.
    return None if value is None else value * scale, scale, end


@cache
def _scale_word() -> regex.Pattern[str]:
    """A long word with an ending that is not listed is found too, so that its number is not taken to be bare."""
    words = sorted(_WORDS, key=len, reverse=True)
    known = "|".join(rf"(?i:{re.escape(word)})" if len(word) > 2 else re.escape(word) for word in words)
    long = "|".join(re.escape(word) for word in words if len(word) > 5)
    # Without a currency, `2mn` is algebra, and `2 M` may be millions or moles.
    unpriced = r"(?<![$€£] ?[\d.,]+ ?)"
    unsure = (
        rf"(?<= ){unpriced}(?<!\b0\.\d+ )(?:[kMB]|MM)(?![\w&'/^-]| ?[€$£=+])|(?i:{long})\w+|\w+illions?\b"
        # Beside a currency, letters like these are a scale, as in `$5MM`, `5 Mds €` and `5 TEUR`.
        rf"|(?!{unpriced}){_CLIPPED}\b|{_CLIPPED} ?[€$£](?!\w)|[kTMB](?:EUR|USD|CHF|GBP|SEK)\b|{HALF}"
        r"|\p{Han}[万萬亿億]"
    )
    ending = rf"(?:(?<={_UNSPACED})|(?![\p{{L}}\p{{M}}]))"
    # 조 is a trillion, and the start of many Korean words.
    return regex.compile(
        rf"(?!{unpriced}(?:m[adn]|bi|td)\b| ?조(?!원|달러)[가-힣]){_GAP}(?:(?P<known>{known}){ending}|{unsure})"
    )
