"""What a decider does on labelled rows, as it would really run."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from topla_lc.data.ballot import Votes
from topla_lc.data.samples import Usage
from topla_lc.decide.combiners.base import Verdict
from topla_lc.decide.decider import Decider
from topla_lc.fitting.examples import Example
from topla_lc.fitting.guarantee import Outcomes
from topla_lc.pipeline.fusers.base import Written
from topla_lc.tasks import Text
from topla_lc.tasks.text_scores import exact_match, f1


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    is_right: bool
    """Whether the leading answer is right, given or not."""
    asked: dict[str, int]
    rounds: int
    credit: float
    """1 or 0 as it is right, or for text its F1."""
    written: Written | None

    @property
    def answer(self) -> str | None:
        return self.verdict.answer

    def spending(self, example: Example) -> tuple[int, Usage]:
        """The calls that it took, and their usage."""
        outputs = [example.outputs[name].first(n) for name, n in self.asked.items() if name in example.outputs]
        calls, usage = sum(len(output.samples) for output in outputs), Usage.total(output.usage for output in outputs)
        return (calls + self.written.calls, usage + self.written.usage) if self.written else (calls, usage)


def outcome_of(decider: Decider, example: Example, down: str | None = None) -> Outcome:
    """With `down`, as if that member had failed. A fuser must have written on the example, with nobody down."""
    votes = [
        Votes() if name == down else cast
        for name, cast in zip(decider.team, example.ballot_votes(decider.team), strict=True)
    ]
    asked, rounds = decider.replay(example.task, votes)
    written = example.written if decider.fuser else None
    verdict = decider.judge(example.task, list(map(Votes.first, votes, asked)) if decider.pacer else votes, written)
    if isinstance(example.task, Text) and verdict.answer:
        is_right, credit = exact_match(verdict.answer, example.gold), f1(verdict.answer, example.gold)
    else:
        is_right = verdict.leader is not None and bool(example.right_on(verdict.ballot)[verdict.leader])
        credit = float(is_right)
    return Outcome(verdict, is_right, dict(zip(decider.team, asked, strict=True)), rounds, credit, written)


def answered(outcomes: Sequence[Outcome]) -> Outcomes:
    given = [outcome for outcome in outcomes if not outcome.verdict.objection]
    return Outcomes(np.array([o.verdict.confidence for o in given]), np.array([o.is_right for o in given], dtype=bool))
