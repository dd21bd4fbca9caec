"""Puts a fuser's answer at the head of the members' verdict. The distribution stays theirs."""

from dataclasses import replace

import numpy as np

from topla_lc.decide.combiners.base import Verdict
from topla_lc.decide.combiners.central import unigrams
from topla_lc.tasks import Task, Text


def with_answer(verdict: Verdict, task: Task, answer: str, chance: float | None) -> Verdict:
    ballot, support = verdict.ballot, verdict.support
    confidence = verdict.confidence if chance is None else chance
    if isinstance(task, Text):
        words = set(unigrams(answer))
        held = np.array([len(words.intersection(unigrams(reply))) / len(words) for reply in ballot.candidates])
        # Without a chance of its own, it is exactly as sure as was decided before the fuser was paid.
        backing = None if chance is None else float((held @ ballot.shares).mean())
        return replace(verdict, written=answer, confidence=confidence, written_backing=backing)
    leader = task.group([*ballot.candidates, answer])[-1]
    if leader == len(ballot.candidates):
        ballot = replace(
            ballot, candidates=(*ballot.candidates, answer), shares=np.pad(ballot.shares, ((0, 1), (0, 0)))
        )
        support = np.append(support, 0.0)
    return replace(verdict, ballot=ballot, support=support, leader=leader, confidence=confidence)
