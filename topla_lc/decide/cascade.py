"""Asks a fitted order of stages, and stops at the first whose answer is likely enough to be right."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from topla_lc._util import Floats
from topla_lc.data import BallotTable
from topla_lc.decide.combiners import Combiner, StagedVote
from topla_lc.decide.plans import AdaptivePlan, Counts, SoFar


@dataclass(frozen=True, eq=False)
class Cascade(AdaptivePlan):
    """The stages are those of the decider's StagedVote."""

    samples: tuple[int, ...]
    worth: Floats
    thresholds: tuple[float, ...]
    """For each stage but the last, the chance of being right that ends a question. Parts' chances are averaged."""
    max_rounds: int | None = None
    """The limit that it was fitted under."""

    def next_rounds(self, questions: Sequence[SoFar], combiner: Combiner, quorum: int) -> list[Counts | None]:
        assert isinstance(combiner, StagedVote)
        places = [one.rounds - (not combiner.answers_unasked) for one in questions]
        may_end = [
            at
            for at, (one, place) in enumerate(zip(questions, places, strict=True))
            if 0 <= place < len(self.thresholds) and (one.voters >= quorum or (quorum == 1 and not one.rounds))
        ]
        chances = dict(zip(may_end, _chances([questions[at] for at in may_end], combiner), strict=True))
        return [
            None
            if place >= len(self.thresholds) or (at in chances and chances[at] >= self.thresholds[place])
            else tuple(map(min, combiner.stages[place + 1].counts, self.samples))
            for at, place in enumerate(places)
        ]

    def is_settled_without(self, question: SoFar, combiner: Combiner) -> bool:
        """Whether the rest of this round could not change the answer.

        Before the last stage, a late dissent could send the question on. Only plain weights bound a reply's say.
        """
        assert isinstance(combiner, StagedVote)
        place, last = question.rounds - (not combiner.answers_unasked), combiner.stages[-1]
        if place < len(self.thresholds) or last.vote is None or len(last.vote.tensors()) > 1:
            return False
        return question.is_out_of_reach(last.vote.weights / np.array(last.counts))

    def tensors(self) -> dict[str, Floats]:
        return {"worth": self.worth, "cascade": np.array([self.max_rounds or 0, *self.thresholds], float)}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Floats], samples: Counts) -> Self:
        limit, *thresholds = tensors["cascade"].tolist()
        return cls(samples, tensors["worth"], tuple(thresholds), int(limit) or None)


def _chances(questions: Sequence[SoFar], combiner: StagedVote) -> list[float]:
    if not questions:
        return []
    by_question = [one.ballots() for one in questions]
    owners = np.repeat(np.arange(len(questions)), list(map(len, by_question)))
    table = BallotTable.of([ballot for ballots in by_question for ballot in ballots])
    chances = combiner.judged(table)[1] * table.attendance  # A stage's gate has hardly seen its members fail.
    return list(np.bincount(owners, chances) / np.bincount(owners))
