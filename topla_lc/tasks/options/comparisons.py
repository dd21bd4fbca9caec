"""Reads a judge's comparison of options, such as `A>B`, `B<<A` or `A=B`."""

import re
from collections.abc import Sequence

from topla_lc.tasks.options.index import OptionIndex
from topla_lc.tasks.prose.sentences import caseless
from topla_lc.tasks.prose.statements import UNCLEAR, Unclear

_SIDE = r"(?:[A-Za-z]{3,12}[ _])?[A-Z1-9]\b"
_SIGN = r" ?([<>!]=|>{1,3}|<{1,3}|==?|~=?|[≫≪]|\\(?:gg|ll|approx|[gln]e)) ?"
_IN_WORDS = {
    "<": re.compile(r"\bis (?:\w+ly |much )?(?:worse than|weaker than|inferior to)\b"),
    "=": re.compile(r"\bis (?:as good as|tied with)\b"),
}
_COMPARISON = re.compile(rf"[\s$\"'(\[]*({_SIDE}(?:{_SIGN}{_SIDE})+)")
_MEANING = {">": ">", "≫": ">", "\\gg": ">", "<": "<", "≪": "<", "\\ll": "<", "=": "=", "~": "=", "\\approx": "="}
_MIRRORED = str.maketrans("<>≪≫", "><≫≪")
_TIE = caseless(
    r"\b(?:tied?|draw|equal(?:ly)?|equivalent|(?:the|about) same|no (?:preference|difference))\b|^(?:same|both)$"
)
_TIE_WORDS = 8


def compared_option(text: str, index: OptionIndex) -> int | Unclear | None:
    """The better option, or the option for a tie. None if the text does not start with a comparison of options."""
    for sign, words in _IN_WORDS.items():
        text = words.sub(sign, text)
    if not (found := _COMPARISON.match(text)):
        return None
    chain = re.split(_SIGN, found[1])
    spelt = [option.replace(" ", "").strip("[]") for option in index.options]
    if any(map(_COMPARISON.fullmatch, spelt)):  # The options are comparisons themselves.
        forms = "".join(chain).replace(" ", ""), "".join(chain[::-1]).replace(" ", "").translate(_MIRRORED)
        return next((spelt.index(form) for form in forms if form in spelt), None)
    sides = _options_named(chain[::2], index)
    if sides is None:
        return None
    signs = {_MEANING.get(sign if sign[0] == "\\" or sign in (">=", "<=") else sign[0]) for sign in chain[1::2]}
    if signs == {"="}:
        ties = [at for at, one in enumerate(index.options) if len(one.split()) <= _TIE_WORDS and _TIE.search(one)]
        ties = [at for at in ties if at not in sides]
        return ties[0] if len(ties) == 1 else UNCLEAR
    if re.match(rf"\W*(?:or|and|,) \W*{_SIDE}{_SIGN}|, ?{_SIDE}{_SIGN}", text[found.end() :]):
        return UNCLEAR
    return sides[0] if signs == {">"} else sides[-1] if signs == {"<"} else UNCLEAR


def _options_named(sides: Sequence[str], index: OptionIndex) -> list[int] | None:
    """`B` is "Assistant B" if every side has such an option, wherever it is listed. Otherwise it is a letter."""
    names = {option[-1]: at for at, option in enumerate(index.options) if re.fullmatch(_SIDE, option)}
    for places in (names, index.by_letter):
        if all(side[-1] in places for side in sides):
            return [places[side[-1]] for side in sides]
    return None
