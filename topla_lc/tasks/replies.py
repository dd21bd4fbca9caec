"""From a sample to its vote, or to the reason why it casts none."""

import re
from typing import Literal, NamedTuple

from topla_lc.limits import MAX_REPLY_CHARS
from topla_lc.samples import Sample
from topla_lc.tasks.base import Task

NoVote = Literal["empty", "refusal", "cut_off", "unreadable"]


class Reading(NamedTuple):
    """Exactly one of the two is set."""

    answer: str | None
    no_vote: NoVote | None


def visible_text(reply: str) -> str:
    """The reply without its reasoning blocks."""
    return re.sub(r"(?s)<think>.*", "", reply.rpartition("</think>")[2]).strip()


def read_sample(task: Task, sample: Sample) -> Reading:
    """The answer that a sample votes for."""
    if sample.finish == "refusal":
        return Reading(None, "refusal")
    if len(sample.text) > MAX_REPLY_CHARS:
        return Reading(None, "unreadable")
    text = sample.text if sample.already_read else visible_text(sample.text)
    if sample.finish == "length":
        answer = task.read_cut_off(text)
        return Reading(answer, "cut_off" if answer is None else None)
    if not text.strip():
        return Reading(None, "empty")
    answer = task.normalise(text) if sample.already_read else task.read(text)
    return Reading(answer, "unreadable" if answer is None else None)
