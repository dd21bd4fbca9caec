"""Reads a plain number in its many spellings, and formats it in one."""

import json
import re
from fractions import Fraction
from importlib.resources import files

from topla_lc.tasks.maths.number_words import AND_A_PART, NUMBER_WORDS, SCALE, SCALES, value_of_words

MAX_CHARS = 1_000
"""The longest answer that is read. The limit keeps later steps fast, and integers short enough to print."""
_MAX_EXPONENT = 100
CLDR = json.loads(files(__package__).joinpath("cldr.json").read_text("utf-8"))
"""The signs, scale words and units of other languages, as scripts/cldr_numbers.py writes them."""

CURRENCY = r"(?:(?:US|[ACR])?[$€£¥₹₩₽¢]|(?:USD|EUR|GBP|INR|Rs\.?)(?= ?\d))"
_POINT_DECIMAL = (
    r"[1-9]\d{0,2}(?:,\d{3})++(?!,?\d)(?:\.\d+)?|[1-9]\d?(?:,\d\d)+,\d{3}(?!,?\d)(?:\.\d+)?"
    r"|[1-9]\d{0,2}(?:[ ']\d{3})++(?![\d/]|-[a-z]|,\d)(?:\.\d+)?"
)
_COMMA_DECIMAL = (
    r"[1-9]\d{0,2}(?:[. ']\d{3})+,\d+|[1-9]\d{0,2}(?:\.\d{3}){2,}(?!\d)"
    r"|\d+,\d+(?= ?(?:[€$£%]|\^\{?\\circ|[^\W\d]))|(?<=[€£$])\d+,\d+"
)
DIGITS = rf"(?:{_POINT_DECIMAL}|{_COMMA_DECIMAL}|\d+(?:\.\d+)?|(?<![\w.])\.\d+)"
"""A pattern for digits with their separators, in the English, Indian, Swiss or continental way."""

_QUANTITY = re.compile(
    rf"""(?P<sign>[-+]|(?:negative|minus)[ ])?[ ]?(?P<currency>(?-x:{CURRENCY}))?[ ]?(?P<late_sign>-)?
    (?:(?:(?P<whole>\d+)(?:[ ]and[ ]|[ ]|(?=\\)))?
        (?:(?P<top>\d+)[ ]?/[ ]?(?P<bottom>-?\d+)|\\frac\{{(?P<latex_top>-?\d+)\}}\{{(?P<latex_bottom>-?\d+)\}})
      |(?P<digits>(?-x:{DIGITS}))
        (?:(?:e|[ ]?(?:\\times|\\cdot|[x*])[ ]?10\^[{{(]?)(?P<exponent>[-+]?\d+)[}})]?
          |(?P<part>(?-x:{AND_A_PART}))
          |\\overline\{{(?P<repeat>\d+)\}}|\.\\overline\{{(?P<repeat_all>\d+)\}}
          |:00|[.,/]-|\.)?
      |(?P<words>(?-x:{NUMBER_WORDS})))
    (?P<scales>(?:[ ]?{SCALE}s?\b)*)(?P<short_scale>[ ]?[kmbtl]\b(?!-))?
    (?P<unit>.*)""",
    re.VERBOSE | re.IGNORECASE,
)

_SHORT_UNITS = (
    "[kcmdn]m|[km]g|ml|ft|in|yds?|mi|lbs?|oz|mph|kph|hrs?|min|sec|ms|st|nd|rd|th|am|pm|kwh?|[kmgt]b|hz|deg|rad|mol|sq"
)
FUNCTIONS = "sqrt|arcsin|arccos|arctan|sinh|cosh|tanh|sin|cos|tan|cot|sec|csc|log|ln|exp|pi"
BELOW_ZERO = (
    r"\b(?:below|under|unter|onder|sous|dessous de|bajo|sotto|abaixo de|poniżej|ниже)(?: \w{2,3})? ?"
    r"(?:0|[zc][eé]r[oa]|n[uo]ll?|freezing|gefrierpunkt|н[уо]ля)\b|\b(?:minusgrade\w*|negativos|мороза|minus(?=\W*$))\b"
)
"""A pattern for words that follow a number and make it negative."""
# Words after which the number before them is not the answer as it stands.
_NOT_A_UNIT = re.compile(
    rf"\b(?:or|plus|minus|squared|cubed|factorial|root|(?!sec\b)(?:{FUNCTIONS}))\b|{BELOW_ZERO}", re.IGNORECASE
)
_UNIT_SIGN = r" ?(?:%|\^\{?\\circ\}?(?: ?[CF]\b)?|[$€£¥₹¢\"']|\^\{?(?:st|nd|rd|th)\}?)"
_LETTER = r"[^\W\d_]"
# `5x`, `2ab`, `3 - x` and `1/n` are algebra. `5m`, `2kg`, `3 N` and `$8/hour` are measures.
_UNIT_START = (
    rf"(?=(?i:{_SHORT_UNITS})\b|[gmLhs]\b|{_LETTER}{{4}}|[^\x00-\x7f]|[-/](?:{_LETTER}{{3}}|(?:{_SHORT_UNITS})\b))[-/]?"
    rf"| (?={_LETTER}{{2}}|[gmlLhsNJWVAKCFM]\b|[ap]\.m|a {_LETTER}{{3}}|[^\x00-\x7f]|\({_LETTER}{{3}})"
)
_UNIT_WORDS = rf"(?:{_LETTER}++(?:\^\{{?-?[1-3]\}}?)?|[ ./'%]|-(?={_LETTER}{{2}})|\([a-z ]+\))*+"
_UNIT = re.compile(rf"(?:(?:{_UNIT_SIGN})?(?:(?:{_UNIT_START}){_UNIT_WORDS})?)")


def is_unit(text: str) -> bool:
    """Whether the text that follows a number is a unit, which does not change its value."""
    return not text or (bool(_UNIT.fullmatch(text)) and not _NOT_A_UNIT.search(text))


def plain_value(text: str) -> Fraction | None:
    """The value of text that is one number and at most a currency and a unit: `-$1,200.50`, `1 1/2 cups`, `two`."""
    found = _QUANTITY.fullmatch(text) if len(text) <= MAX_CHARS else None
    if found is None:
        return None
    short_scale = found["short_scale"] or ""
    # `$5k` is money, while a bare `2k` is algebra and `5m` is metres.
    scaled = short_scale in ("K", "M", "B") or bool(
        short_scale and (found["currency"] or re.match(" ?[€$£]", found["unit"]))
    )
    if not is_unit(found["unit"] if scaled else short_scale + found["unit"]):
        return None
    value = _magnitude(found)
    if value is None:
        return None
    for scale in re.findall(SCALE, found["scales"].casefold()):
        value *= SCALES[scale]
    if scaled:
        value *= CLDR["letters"][short_scale.strip().upper()]
    for sign in (found["sign"], found["late_sign"]):
        value = value if sign in (None, "+") else -value
    return value


def in_digits(text: str) -> str | None:
    """The one spelling of a text that has a `plain_value`."""
    return None if (value := plain_value(text)) is None else format_value(value)


def format_value(value: Fraction) -> str:
    """Formats a value as `12750` or `0.5`, or as `1/3` if its decimals never end."""
    # If the decimals end at all, they end within as many places as the denominator has bits.
    places = value.denominator.bit_length()
    scaled, remainder = divmod(abs(value.numerator) * 10**places, value.denominator)
    if remainder or places > MAX_CHARS:
        return str(value)
    digits = str(scaled).rjust(places + 1, "0")
    return f"{'-' if value < 0 else ''}{digits[:-places]}.{digits[-places:]}".rstrip("0").rstrip(".")


def _magnitude(found: re.Match[str]) -> Fraction | None:
    if found["words"]:
        return value_of_words(found["words"])
    if not found["digits"]:
        bottom = int(found["bottom"] or found["latex_bottom"])
        top = int(found["top"] or found["latex_top"])
        return int(found["whole"] or 0) + Fraction(top, bottom) if bottom else None
    digits = _without_separators(found["digits"])
    value = Fraction(digits)
    if found["exponent"]:
        exponent = int(found["exponent"])
        return value * Fraction(10) ** exponent if abs(exponent) <= _MAX_EXPONENT else None
    if repeat := found["repeat"] or found["repeat_all"]:
        if found["repeat"] and "." not in digits:
            return None
        return value + Fraction(int(repeat), (10 ** len(repeat) - 1) * 10 ** len(digits.partition(".")[2]))
    return value + value_of_words(found["part"]) if found["part"] else value


def _without_separators(digits: str) -> str:
    if re.fullmatch(_POINT_DECIMAL, digits):
        return re.sub("[, ']", "", digits)
    if "," in digits or digits.count(".") > 1:
        return re.sub("[. ']", "", digits).replace(",", ".")
    return digits
