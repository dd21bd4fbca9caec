"""The task whose answer is a number or an expression."""

import re
from collections.abc import Hashable
from functools import lru_cache

from topla_lc.tasks.maths.canonical import canonical
from topla_lc.tasks.maths.conclusion import concluded_value, stated_value
from topla_lc.tasks.maths.equality import equality_key
from topla_lc.tasks.maths.latex import without_fonts
from topla_lc.tasks.maths.numerals import MAX_CHARS
from topla_lc.tasks.prose.refusals import gives_up, is_placeholder
from topla_lc.tasks.prose.sentences import without_markdown, without_quotes
from topla_lc.tasks.prose.statements import UNCLEAR, Statement, Unclear
from topla_lc.tasks.stated import StatedTask

_STEP = re.compile(
    r"^(?!(?i:about|approx|around|roughly|exactly))[A-Z][a-z']+,? |\d.* = |\b(?:is|are|was|were|has|have)\b"
)
_LETTERED_OPTION = re.compile(r"\(([A-E])\)(?![-+*/^_])")
_PROSE = re.compile(r"(?<![\\a-zA-Z])(?!and |or )[a-zA-Z]{3,} ")


@lru_cache(maxsize=65_536)
def _key(answer: str) -> Hashable:
    return equality_key(canonical(answer) or answer)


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
        return _key(answer)

    def _read_statement(self, statement: Statement) -> str | Unclear | None:
        if statement.form == "box":
            return None if is_placeholder(statement.text) else self.normalise(statement.text) or UNCLEAR
        return stated_value(statement.text)

    def _is_working(self, sentence: str) -> bool:
        claim = re.split(r"(?<=\d), | \(| because ", sentence)[0]
        return bool(_STEP.search(claim))

    def _read_unmarked(self, text: str) -> str | None:
        return concluded_value(text)
