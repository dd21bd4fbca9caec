"""What every task that reads prose needs to know of a reply."""

import re
from typing import NamedTuple

from topla_lc.tasks.prose.reasoning import without_reasoning
from topla_lc.tasks.prose.statements import find_statements


class Reading(NamedTuple):
    """A sample's answer, or else why it has none, such as "empty", "refusal", "cut_off" or "unreadable"."""

    answer: str | None
    no_vote: str | None

    @classmethod
    def of(cls, answer: str | None, otherwise: str = "unreadable") -> "Reading":
        return cls(answer, otherwise if answer is None else None)


def visible_text(reply: str) -> str:
    """The reply without its reasoning blocks, also those that were never opened or never closed."""
    return without_reasoning(reply).text.strip()


def is_stated(answer: str, text: str) -> bool:
    """Whether the reply marks an answer, in a common way or with a label of a user's own task."""
    if find_statements(text):
        return True
    last_line = text.rpartition("\n")[2]
    ending = re.split(r"[:.!?] ", last_line)[-1]
    return ending != text and ending.strip(" .*").casefold() == answer.casefold()
