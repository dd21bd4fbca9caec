"""The orders in which options can be shown without changing what any of them means."""

from collections.abc import Sequence

from topla_lc.tasks.options.index import LETTERS, plain
from topla_lc.tasks.prose.sentences import caseless

_LONGEST_REFERENCE = 80
"""A longer option is a text of its own, whose "above" is within it."""
_OPTIONS = r"(?:options?|choices?|answers?|alternatives?)"
_ARE_RIGHT = r"(?: (?:is|are) (?:\w+ )?(?:correct|true|right|false|incorrect|wrong)| only| apply| applies)?"
_TO_THE_OTHERS = caseless(
    r"\b(?:all|none|any|both|neither|either|each|one|two|some|more) (?:of )?(?:the )?(?:\w+ )?"
    r"(?:above|below|preceding|previous|foregoing|following|listed|mentioned|earlier|others?)(?: \w+ed| ones)?"
    rf"(?: {_OPTIONS}| statements?)?{_ARE_RIGHT}(?:$|[,:;(]| (?:is|are|can|may|except|but)\b)"
    rf"|^(?:all|none|any|both|neither|either|no) (?:of )?(?:the |these |those )?(?:\w+ )?{_OPTIONS}\b"
    rf"|\b(?:all|none|any|both|neither|either|one) of (?:these|those|them|the two){_ARE_RIGHT}$"
    rf"|^(?:both|neither|either|not listed)(?: one)?{_ARE_RIGHT}$|^(?:all|none) (?:is|are) (?:correct|true|right)$"
    r"|\b(?:las anteriores|as anteriores|précédentes|ci-dessus|de ces réponses|precedenti|genannten|bovenstaande)\b"
    r"|вышеперечисленн|^(?:以上|上述|上記)|^(?:beides?|keine[rs]? (?:davon|von beiden)|ambos|ambas|les deux)$"
)
_BY_PLACE = caseless(
    rf"\b(?:first|second|third|last|previous|next)(?: two| three)? {_OPTIONS}\b|\b{_OPTIONS} \(?(?:\d|(?-i:[A-Z]))\b"
    r"|\bthe (?:former|latter|(?:first|last) (?:two|three))$|\b(?:same as|as|see) (?:the )?(?:above|below)$"
    r"|^(?:both|neither|either) \(?\d\)? (?:and|nor|or) \(?\d\)?$"
)
_GLUE = caseless(
    r"\b(?:both|either|neither|and|or|nor|but|not|only|all|none|of|except|same|as|is|are|correct|true|right|false"
    r"|incorrect|wrong|above|und|oder|et|ou|y)\b|[\s,.&+/()和]"
)


def rotated(options: Sequence[str], turn: int) -> tuple[int, ...]:
    """Each option's place in the question, in the order for this turn.

    An option such as "none of the above" stays where it is, and no other moves past it. With one such as "both A and
    B", nothing moves.
    """
    texts = [plain(one).rstrip(".") if len(one) <= _LONGEST_REFERENCE else "" for one in options]
    if not all(map(_BY_PLACE.search, texts)) and any(_names_places(text, len(options)) for text in texts):
        return tuple(range(len(options)))
    order, start = list[int](), 0
    for end in (*(at for at, text in enumerate(texts) if _TO_THE_OTHERS.search(text)), len(options)):
        order += [*(start + (turn + step) % (end - start) for step in range(end - start)), end]
        start = end + 1
    return tuple(order[:-1])


def _names_places(text: str, count: int) -> bool:
    letters = _GLUE.sub(" ", text).upper().split()
    is_letters = set(letters) <= set(LETTERS[:count]) and (len(letters) > 1 or (len(letters) == 1 and " " in text))
    return is_letters or bool(_BY_PLACE.search(text))
