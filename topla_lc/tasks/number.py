"""The task whose answer is a number or an expression."""

import re
from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache

from topla_lc.tasks.base import Gold, Grade
from topla_lc.tasks.maths.canonical import canonical
from topla_lc.tasks.maths.conclusion import concluded_value, stated_value
from topla_lc.tasks.maths.equality import equality_key, plainer_key
from topla_lc.tasks.maths.latex import without_fonts
from topla_lc.tasks.maths.numerals import MAX_CHARS
from topla_lc.tasks.prose.languages import is_foreign
from topla_lc.tasks.prose.refusals import gives_up, is_placeholder
from topla_lc.tasks.prose.sentences import without_markdown, without_quotes
from topla_lc.tasks.prose.statements import UNCLEAR, Statement, Unclear
from topla_lc.tasks.stated import StatedTask

_STEP = re.compile(
    r"^(?!(?i:about|approx|around|roughly|exactly))[A-Z][a-z']+,? |\d.* = |\b(?:is|are|was|were|has|have)\b"
)
_LETTERED_OPTION = re.compile(r"\(([A-E])\)(?![-+*/^_])")
_PROSE = re.compile(r"(?<![\\a-zA-Z])(?!and |or )[a-zA-Z]{3,} ")
_TOP_MARK = re.compile(r"(?<=[\d*]) ?/ ?(?:5|10|20|100)\b")
_EITHER_SEPARATOR = re.compile(r"(?<![\d.,])[1-9]\d{0,2}[.,]\d{3}(?![.,]?\d)")
_LIKE_THOUSANDS = r"(?: ?€| Euro|(?<=00) [^\W\d]{4})"


@lru_cache(maxsize=65_536)
def _keys(answer: str) -> tuple[Hashable, Hashable | None]:
    """Its own key, and that of the plain number that it may stand for."""
    answer = canonical(answer) or answer
    return equality_key(answer), plainer_key(answer)


def _may_be_continental(answer: str, reply: str) -> bool:
    """Whether it was written like `1.250` or `1,250` where the point and the comma may have changed places."""
    for found in _EITHER_SEPARATOR.finditer(reply[-MAX_CHARS:]):
        if found[0][0] == answer.lstrip("-")[:1] and canonical(found[0]) == answer.lstrip("-"):
            if "." in found[0] and re.search(rf"€ ?{found[0]}|{found[0]}{_LIKE_THOUSANDS}", reply):
                return True
            words = re.findall(r"(?<![\\\w])[a-zA-Z\u00c0-\u04ff]{2,}", reply[-MAX_CHARS:])
            return len(words) > 3 and is_foreign(" ".join(words))
    return False


class Number(StatedTask):
    """A number or a LaTeX expression, reported as `12750`, `0.5`, `1/3` or `2\\sqrt{3}`. Equal values are one vote.

    >>> Number().read("So she pays **$1,250.00** for the 3 months.")
    '1250'
    >>> Number().group([r"\\sqrt{8}", "2.83", r"2\\sqrt{2}"])
    [0, 1, 0]
    """

    name = "number"

    def instruction(self) -> str:
        return (
            'Think step by step. Then end with a line of the form "Final answer: <value>", '
            "where the value is one number or exact expression, without units."
        )

    def read(self, reply: str) -> str | None:
        answer = super().read(reply)
        return None if answer is None or _may_be_continental(answer, reply) else answer

    def normalise(self, answer: str) -> str | None:
        if len(answer) > MAX_CHARS:
            return None
        written = without_quotes(without_markdown(answer))
        words = without_fonts(written).strip()
        if is_placeholder(words) or words == "None" or gives_up(words):
            return None
        if lettered := _LETTERED_OPTION.match(words):  # Some maths problems offer options.
            return lettered[1]
        if _PROSE.search(words) and re.search(r"\d", words):
            value = stated_value(words)
            return None if value is UNCLEAR else value
        return canonical(written)

    def key(self, answer: str) -> Hashable:
        return _keys(answer)[0]

    def group(self, answers: Sequence[str]) -> list[int]:
        """`x+y=5` joins `5`, unless another equation among the answers could too."""
        keys = list(map(_keys, answers))
        present, stands_for = {own for own, _ in keys}, {own: plainer for own, plainer in keys if plainer}
        joins = {
            own: key for own, key in stands_for.items() if key in present and [*stands_for.values()].count(key) == 1
        }
        first: dict[Hashable, int] = {}
        return [first.setdefault(joins.get(own, own), position) for position, (own, _) in enumerate(keys)]

    def choose_spelling(self, equal_answers: Sequence[str], shares: Mapping[str, float]) -> str:
        return max(equal_answers, key=lambda answer: (_keys(answer)[1] is None, shares[answer]))

    def grade_answers(self, answers: Sequence[str | None], gold: Gold) -> list[Grade]:
        """One at a time, so that no answer's mark depends on the others."""
        grades = {answer: StatedTask.grade_answers(self, [answer], gold)[0] for answer in set(answers)}
        return [grades[answer] for answer in answers]

    def _read_statement(self, statement: Statement) -> str | Unclear | None:
        if statement.form == "box" or (statement.form == "field" and re.fullmatch(r"-?\d+,\d+", statement.text)):
            return None if is_placeholder(statement.text) else self.normalise(statement.text) or UNCLEAR
        return stated_value(_TOP_MARK.sub("", statement.text) if statement.label == "score" else statement.text)

    def _is_working(self, sentence: str) -> bool:
        claim = re.split(r"(?<=\d), | \(| because ", sentence)[0]
        return bool(_STEP.search(claim))

    def _read_unmarked(self, text: str) -> str | None:
        return concluded_value(text)
