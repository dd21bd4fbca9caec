"""What a decider does on labelled rows, as it would really run."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from topla_lc.ballot import Votes
from topla_lc.combine.base import Verdict
from topla_lc.decider import Decider
from topla_lc.fitting.examples import Example
from topla_lc.samples import Usage
from topla_lc.uncertainty.guarantee import Outcomes


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    is_right: bool
    """Whether the leading answer is right, given or not."""
    asked: dict[str, int]
    rounds: int

    @property
    def answer(self) -> str | None:
        """The leading answer, given or not."""
        return None if self.verdict.leader is None else self.verdict.ballot.candidates[self.verdict.leader]

    def spending(self, example: Example) -> tuple[int, Usage]:
        """The calls that it took, and their usage."""
        outputs = [example.outputs[name].first(n) for name, n in self.asked.items() if name in example.outputs]
        return sum(len(output.samples) for output in outputs), Usage.total(output.usage for output in outputs)


def outcome_of(decider: Decider, example: Example, down: str | None = None) -> Outcome:
    """With `down`, as if that member had failed."""
    votes = [
        Votes() if name == down else cast
        for name, cast in zip(decider.team, example.votes_of(decider.team), strict=True)
    ]
    asked, rounds = decider.replay(example.task, votes)
    verdict = decider.judge(example.task, list(map(Votes.first, votes, asked)) if decider.pacer else votes)
    is_right = verdict.leader is not None and bool(example.right_on(verdict.ballot)[verdict.leader])
    return Outcome(verdict, is_right, dict(zip(decider.team, asked, strict=True)), rounds)


def answered(outcomes: Sequence[Outcome]) -> Outcomes:
    given = [outcome for outcome in outcomes if not outcome.verdict.objection]
    return Outcomes(np.array([o.verdict.confidence for o in given]), np.array([o.is_right for o in given], dtype=bool))
