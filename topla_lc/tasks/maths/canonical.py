"""The form in which the number task reports a value."""

import re

from topla_lc.tasks.maths.equality import equality_key
from topla_lc.tasks.maths.latex import compact, split_outside_brackets, tidy
from topla_lc.tasks.maths.numerals import CURRENCY, FUNCTIONS, MAX_CHARS, in_digits, is_unit, plain_value
from topla_lc.tasks.maths.scales import UNSURE, in_plain_digits

_CANONICAL_INTEGER = re.compile(r"0|-?[1-9][0-9]*")
_NAME = r"(?:\\[a-zA-Z]+|[a-zA-Z][a-zA-Z ]*)(?:_(?:\w|\{[^{}]*\}))?"
_NAMES = re.compile(rf"{_NAME}(?:\([^()]*\))?|\([a-z, ]+\)")
_APPROXIMATELY = re.compile(r"^(?:\\approx|\\sim|=|approximately|about|exactly) ?")
_RANGE = re.compile(r"[\d.,']+(?<=\d) ?(?:-|to|\\sim) ?[\d.,']+(?: [a-zA-Z ]+)?|between .*")
_UNIT_START = re.compile(r"(?:(?<=[\d})])|(?<=\\pi))(?: [a-zA-Z]{2}| [mgsNJ]\b| ?%|\^\{?\\circ|[a-z]{4})")
_FUNCTION = re.compile(rf"\b(?!pi)(?:{FUNCTIONS})")
_HUGE_POWER_OF_TEN = re.compile(r"^(-?[\d.]+)[eE]\+?(-?\d+)$")
_LONG_NUMERAL = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})+(?![\d,])")
_UNFINISHED = re.compile(rf"\d\{UNSURE}|(?<!\^)[-+*/]$|^[^\W\x00-\u03ff]+ ?\d")
_TUPLE_OR_NUMERAL = re.compile(r"(?P<tuple>(?:[(\[]|\\\{|\\langle)[^()\[\]]*+)|[\d.,]+")


def canonical(written: str) -> str | None:
    """Rewrites a bare value as `12750`, `0.5`, `1/3` or tidy LaTeX. Returns None for a range or for "3 or 4"."""
    if len(written) > MAX_CHARS:
        return None
    if _CANONICAL_INTEGER.fullmatch(written):
        return written
    latex = in_plain_digits(tidy(written)).rstrip(",; ")
    latex = latex if latex.endswith("..") else latex.removesuffix(".")
    if not re.search(r"[^\W_]", latex) or _RANGE.fullmatch(latex):
        return None
    if number := in_digits(latex):
        return number
    if _UNFINISHED.search(latex):
        return None
    if re.fullmatch(r"-?\d+,\d+", latex):  # A decimal or a list. It votes with whichever the others wrote.
        return latex
    alternatives = split_outside_brackets(latex, r",? or ")
    if len(alternatives) > 1 and not all(re.search(r"[=<>]|\\[lg]e", part) for part in alternatives):
        values = [_single(part) for part in alternatives]
        return values[0] if len({equality_key(value or "") for value in values}) == 1 else None
    # "x = 2 or x = 3" lists two solutions, and is not a choice between two guesses.
    items = split_outside_brackets(_without_thousands(latex), r",? (?:and|or) |[,;]")
    if len(items) == 1:
        return _single(items[0])
    names = {item.partition("=")[0].strip() for item in items if "=" in item}
    values = [_single(item) for item in items]
    if None in values:
        return None
    listing = ", ".join(filter(None, values))
    return f"({listing})" if len(names) == len(items) else listing  # x = 1, y = 2 has an order.


def _without_thousands(latex: str) -> str:
    """Removes the commas that separate thousands, but not the one in the pair `(12,102)`."""

    def rewritten(found: re.Match[str]) -> str:
        if found["tuple"] and not re.search(r"[=$]|,0\d\d", found[0]):
            return found[0]
        return _LONG_NUMERAL.sub(lambda numeral: numeral[0].replace(",", ""), found[0])

    return _TUPLE_OR_NUMERAL.sub(rewritten, latex)


def _single(latex: str) -> str | None:
    latex = _result(_APPROXIMATELY.sub("", latex))
    if re.fullmatch(r"\([^(),]*\)", latex):
        latex = _result(latex[1:-1].strip())
    if number := in_digits(latex):
        return number
    if _RANGE.fullmatch(latex):
        return None
    latex = _HUGE_POWER_OF_TEN.sub(r"\1\\times10^{\2}", re.sub(CURRENCY, "", latex))
    for unit in _UNIT_START.finditer(latex):
        if is_unit(latex[unit.start() :]) and not _FUNCTION.search(latex[unit.start() if " " in unit[0] else 0 :]):
            latex = latex[: unit.start()]
            break
    latex = compact(latex)
    return in_digits(latex) or (latex if re.search(r"[^\W_]", latex) else None)


def _result(latex: str) -> str:
    """The side of an equation that holds the answer, or the whole equation if it describes a curve."""
    exact, *rounded = split_outside_brackets(latex, r"\\approx")
    if rounded and _NAMES.fullmatch(exact):
        return rounded[0]
    sides = split_outside_brackets(exact, r"=|\\in(?![a-zA-Z])(?= ?[(\[\\])")
    is_named = _NAMES.fullmatch(sides[0]) or re.match(r"\\(?:max|min|lim|sum|int|prod)", exact)
    if len(sides) == 2 and not is_named and re.search(r"(?<![a-zA-Z\\])[xyz]+(?![a-zA-Z])", exact):
        return exact
    if len(sides) > 1 and plain_value(sides[-1]) is None and plain_value(sides[-2]) is not None:
        return sides[-2]
    return sides[-1]
