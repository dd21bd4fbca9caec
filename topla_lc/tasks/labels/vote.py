"""Combines sampled sets of topics."""

from collections.abc import Mapping
from math import log
from typing import Any, Self

import numpy as np

from topla_lc._util.arrays import Floats
from topla_lc.data.ballot import Ballot
from topla_lc.decide.combiners.base import Verdict, entropy_of
from topla_lc.decide.combiners.vote import PlainVote
from topla_lc.errors import UsageError
from topla_lc.tasks import Task
from topla_lc.tasks.labels.aggregation import RULES, SEVERAL_MODES, Aggregate, Rule, Tally, frequencies, regrouped
from topla_lc.tasks.labels.task import Labels


def tally_of(task: Labels, ballot: Ballot) -> Tally:
    """Members count equally, whatever their K."""
    shares = PlainVote().support(ballot).tolist()
    return {frozenset(task.decode(answer)): share for answer, share in zip(ballot.candidates, shares, strict=True)}


class LabelVote(PlainVote):
    """Aggregates by the rule that fitting chose, or else as the task says."""

    kind = "label-vote"

    def __init__(self, rule: Rule | None = None) -> None:
        self._rule = rule

    def verdict(self, task: Task, ballot: Ballot) -> Verdict:
        assert isinstance(task, Labels)
        rule, tally = self._rule or task.rule, tally_of(task, ballot)
        aggregate = rule.aggregate(tally)
        merged = _merged_ballot(task, ballot, tally, aggregate, rule)
        support, leader = self.support(merged), merged.candidates.index(task.encode(aggregate.answer))
        by_share = sorted(frequencies(tally).items(), key=lambda item: -round(item[1], 9))
        details: dict[str, Any] = {"frequencies": {topic: min(1.0, share) for topic, share in by_share}}
        spread = support
        if rule.selects_topics:  # The spread is that of the samples, and not of their overlap with the answer.
            spread = self.support(ballot)
            details["distribution"] = dict(zip(ballot.candidates, spread.tolist(), strict=True))
        entropy = entropy_of(spread)
        if rule.name in SEVERAL_MODES:
            entropy = min(1.0, entropy / log(max(2, len(task.choices))))
        confidence = min(1.0, float(support[leader]))
        return Verdict(merged, support, leader, confidence, entropy, aggregate.objection, details)

    def tensors(self) -> dict[str, Floats]:
        return (
            {}
            if self._rule is None
            else {"rule": np.array([RULES.index(self._rule.name), self._rule.threshold], float)}
        )

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Floats]) -> Self:
        if "rule" not in tensors:
            return cls()
        place, threshold = tensors["rule"].tolist()
        if place >= len(RULES):
            raise UsageError("the ensemble's aggregation is from a newer topla-lc: upgrade it")
        return cls(Rule(RULES[int(place)], threshold))


def _merged_ballot(task: Labels, ballot: Ballot, tally: Tally, aggregate: Aggregate, rule: Rule) -> Ballot:
    """The same votes, cast for the answers that the rule makes of the sampled sets."""
    answers = list(regrouped(tally, aggregate.counts_for))
    parts = np.array([[aggregate.counts_for(topics).get(answer, 0.0) for topics in tally] for answer in answers])
    main = parts.argmax(axis=0)
    named = [answers.index(topics) for topics in tally] if rule.selects_topics else range(len(answers))
    return Ballot(
        candidates=tuple(map(task.encode, answers)),
        shares=parts @ ballot.shares,
        picks=np.where(ballot.picks < 0, -1, main[ballot.picks]),
        position={answer: int(main[place]) for answer, place in ballot.position.items()},
        named=frozenset(named),
    )
