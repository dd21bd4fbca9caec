"""Decides whether two answers of the number task have the same value."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable
from functools import lru_cache
from itertools import accumulate

from topla_lc.tasks.maths.latex import split_outside_brackets
from topla_lc.tasks.maths.numerals import MAX_CHARS, plain_value

_MAX_NESTING = 4
_MATRIX = re.compile(r"\\begin\{([pb]?matrix)\}((?:(?!\\begin).)*)\\end\{\1\}")
_BRACKETED = re.compile(r"(\\\{|\\langle|[(\[])(.*?)(\\\}|\\rangle|[)\]])")
_RELATION = re.compile(r"(<|>|\\[lg]e(?![a-z]))")
_PLAINER = [
    (r"[^=,]+=([^=,a-zA-Z]*(?:\\[a-z]+[^=,a-zA-Z]*)*)", r"\1"),
    (r"(-?\d+)_(?:\w+|\{\w+\})", r"\1"),
    (r"(-?\d+),(\d+)", r"\1.\2"),
    (r"(-?[\d.]+)k", r"\1e3"),
]
_MIRRORED = {">": "<", "\\ge": "\\le"}


@lru_cache(maxsize=65_536)
def equality_key(answer: str) -> Hashable:
    """A key that canonical answers share only if they are equal. Without a value, the spelling is used."""
    return _key(answer, 0) if len(answer) <= MAX_CHARS else answer


def plainer_key(answer: str) -> Hashable | None:
    """The key of the number that it may stand for: 5 for `x+y=5`, 52 for `52_8`, 7.5 for `7,5`, 12000 for `12k`."""
    for pattern, plainer in _PLAINER:
        if (found := re.fullmatch(pattern, answer)) and (key := equality_key(found.expand(plainer))):
            return key  # Never 0, because any curve can be written as `...=0`.
    return None


def _key(latex: str, nesting: int) -> Hashable:
    if (value := plain_value(latex)) is not None and not re.search(r"[a-zA-Z]$", latex):
        return value
    if re.fullmatch("[a-zA-Z ]{2,}", latex):
        return "words", latex.replace(" ", "").casefold()
    key = _structure_key(latex, nesting + 1) if nesting < _MAX_NESTING else None
    if key is None:
        key = _value_key(latex)
    return ("spelling", re.sub(r"(?<=[_^])\{(\w)\}(?!\w)|(?<!\d) | (?!\d)", r"\1", latex)) if key is None else key


def _structure_key(latex: str, nesting: int) -> Hashable | None:
    """The key of a list, set, union, tuple, interval, matrix or relation, or None for a single expression."""

    def keys(parts: Iterable[str]) -> tuple[Hashable, ...]:
        return tuple(_key(part.strip(), nesting) for part in parts)

    if matrix := _MATRIX.fullmatch(latex):
        rows = [row.split("&") for row in matrix[2].split("\\\\") if row.strip()]
        if all(len(row) == 1 for row in rows):  # A column vector is also written as a tuple.
            return "(", keys(row[0] for row in rows), ")"
        return "matrix", tuple(keys(row) for row in rows)
    if len(items := _items(latex)) > 1:
        return "unordered", frozenset(Counter(keys(items)).items())
    if len(parts := split_outside_brackets(latex, r"\\cup")) > 1:
        return "union", frozenset(keys(parts))
    if len(sides := split_outside_brackets(latex, "=")) == 2:
        return "equation", _value_key(f"({sides[0]})-({sides[1]})", up_to_scale=True) or keys(sides)
    if (bracketed := _BRACKETED.fullmatch(latex)) and _is_balanced(bracketed[2]):
        opener, inside, closer = bracketed.groups()
        if (opener, closer) == ("\\{", "\\}"):
            return "unordered", frozenset(Counter(keys(_items(inside))).items())
        if len(parts := split_outside_brackets(inside, ",")) > 1:
            is_vector = opener == "\\langle" or (len(parts) > 2 and opener + closer == "[]")
            return ("(", keys(parts), ")") if is_vector else (opener, keys(parts), closer)
    if len(chain := _RELATION.split(latex)) > 1 and all(map(_is_balanced, chain)):
        if all(relation in _MIRRORED for relation in chain[1::2]):
            chain = [_MIRRORED.get(part, part) for part in reversed(chain)]
        return "inequality", keys(chain[::2]), tuple(chain[1::2])
    return ("spelling", "\\infty") if latex == "+\\infty" else None


def _items(latex: str) -> list[str]:
    """The members of a list, in which `1\\pm x` stands for two."""
    items = []
    for item in split_outside_brackets(latex, ","):
        items += [item.replace("\\pm", sign) for sign in "+-"] if item.count("\\pm") == 1 else [item]
    return items


def _is_balanced(latex: str) -> bool:
    depths = [0, *accumulate(1 if bracket in "([{" else -1 for bracket in re.findall(r"[()\[\]{}]", latex))]
    return min(depths) == depths[-1] == 0


def _value_key(latex: str, *, up_to_scale: bool = False) -> Hashable | None:
    from topla_lc.tasks.maths.evaluate import value_key  # Plain numbers need not wait for mpmath to load.

    return value_key(latex.replace("^{\\circ}", "^\\circ"), up_to_scale=up_to_scale)
