"""From a sample to its vote, or to the reason why it casts none."""

import re
from typing import Literal, NamedTuple

from topla_lc._util.limits import MAX_REPLY_CHARS
from topla_lc.data.samples import Sample
from topla_lc.tasks.base import Task
from topla_lc.tasks.prose.reasoning import without_reasoning
from topla_lc.tasks.prose.refusals import is_refusal
from topla_lc.tasks.prose.statements import find_statements

NoVote = Literal["empty", "refusal", "cut_off", "unreadable"]


class Reading(NamedTuple):
    """A sample's answer, or else why it has none."""

    answer: str | None
    no_vote: NoVote | None


def visible_text(reply: str) -> str:
    """The reply without its reasoning blocks, also those that were never opened or never closed."""
    return without_reasoning(reply).text.strip()


def read_sample(task: Task, sample: Sample) -> Reading:
    """The answer that a sample votes for."""
    if sample.finish == "refusal":
        return Reading(None, "refusal")
    if len(sample.text) > MAX_REPLY_CHARS:
        return Reading(None, "unreadable")
    if sample.already_read:
        return _reading(task.normalise(sample.text), "unreadable") if sample.text.strip() else Reading(None, "empty")
    visible = without_reasoning(sample.text)
    text = visible.text.strip()
    cut_off = sample.finish == "length"
    if not text:
        return Reading(None, "cut_off" if cut_off or visible.still_reasoning else "empty")
    if cut_off:
        # A final newline shows that the last line was whole.
        answer = None if visible.still_reasoning else task.read_cut_off(visible.text.lstrip())
    else:
        answer = task.read(text)
    if is_refusal(text) and (answer is None or not _is_stated(answer, text)):
        return Reading(None, "refusal")
    return _reading(answer, "cut_off" if cut_off else "unreadable")


def _reading(answer: str | None, otherwise: NoVote) -> Reading:
    return Reading(answer, otherwise if answer is None else None)


def _is_stated(answer: str, text: str) -> bool:
    """Whether the reply marks an answer, in a common way or with a label of a user's own task."""
    if find_statements(text):
        return True
    last_line = text.rpartition("\n")[2]
    ending = re.split(r"[:.!?] ", last_line)[-1]
    return ending != text and ending.strip(" .*").casefold() == answer.casefold()
