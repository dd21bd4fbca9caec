"""The combiner of a cascade: one weighted vote for each set of replies at which it may stop."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count, takewhile
from typing import Self

import numpy as np
from scipy.special import expit, logit

from topla_lc._util import Floats, Ints, prefixed, under
from topla_lc.data import ACCORD, NO_PICK, SAMPLE_SIGNALS, SCALE, STUDENT, TOPIC, VERIFIED, BallotTable
from topla_lc.decide.combiners.linear import VoteWeights
from topla_lc.decide.combiners.plain import Combiner, PlainVote, normalised
from topla_lc.decide.combiners.terms import TRAITS

_OF_THE_QUESTION = (TRAITS, TOPIC, ACCORD)


def stage_scores(table: BallotTable, vote: VoteWeights | None) -> Floats:
    """(rows, candidates). With no weights members count equally, and with no members the student answers."""
    if table.shares.shape[2]:
        return PlainVote().scores(table) if vote is None else vote.probabilities(table) * table.has_votes[:, None]
    scores = np.zeros(table.real.shape)
    if (student := table.features.get(STUDENT)) is not None:
        scores[:, : student.shape[1]] = student
    return scores


def leaders_of(table: BallotTable, scores: Floats) -> Ints:
    """(rows,). The order of the candidates must break no tie: in training it is that of the whole pool's vote."""
    leaders = table.winners(scores) if table.shares.shape[2] else scores.argmax(axis=1)
    return np.where(scores.any(axis=1), leaders, NO_PICK)


def gate_inputs(table: BallotTable, scores: Floats) -> dict[str, Floats]:
    """What shows whether the leader is right, in named blocks of (rows, inputs). The very first is a constant."""
    rows, leaders, members = np.arange(len(table)), leaders_of(table, scores), max(1, table.shares.shape[2])
    backing, totals = table.shares[rows, leaders], table.shares.sum(axis=2) / members
    own, shares = totals[rows, leaders], np.sort(normalised(scores), axis=1)
    odds, margin = logit(scores[rows, leaders].clip(0.002, 0.998)), shares[:, -1] - shares[:, -2:-1].sum(axis=1)
    inputs = {
        "vote": np.column_stack([np.ones(len(rows)), odds, margin, own, own > 0.999, totals.sum(axis=1), backing])
    }
    for name, feature in table.features.items():
        if name in _OF_THE_QUESTION:
            inputs[name] = feature
        elif name in SAMPLE_SIGNALS:  # Only gates that were saved earlier have weights for these.
            inputs[name] = feature[rows, leaders]
        elif name == VERIFIED:
            inputs[name] = feature[rows, leaders, 0]
    return inputs


def gated(table: BallotTable, scores: Floats, gate: Mapping[str, Floats]) -> Floats:
    """(rows,): the chance that the leader is right, and 0 where there is none."""
    odds = sum(block @ gate[name] for name, block in gate_inputs(table, scores).items() if name in gate)
    return np.asarray(expit(odds) * scores.any(axis=1))


@dataclass(frozen=True, eq=False)
class Stage:
    counts: tuple[int, ...]
    """The samples that each member of the team has given by its end."""
    vote: VoteWeights | None
    """For the members that have given any."""
    gate: Mapping[str, Floats]
    """Logistic weights for `gate_inputs`."""

    def judged(self, table: BallotTable) -> tuple[Floats, Floats]:
        """The scores, and the chance that their leader is right."""
        own = table.team(np.flatnonzero(self.counts).tolist())
        scores = stage_scores(own, self.vote)
        return scores, gated(own, scores, self.gate)


@dataclass(frozen=True, eq=False)
class StagedVote(Combiner):
    """A ballot goes to the first stage that has room for all its samples."""

    kind = "staged-vote"
    title = "cascade"

    stages: Sequence[Stage] = ()
    rule: tuple[float, ...] | None = None

    @property
    def answers_unasked(self) -> bool:
        return not any(self.stages[0].counts)

    def judged(self, table: BallotTable) -> tuple[Floats, Floats]:
        scores, chances, places = np.zeros(table.real.shape), np.zeros(len(table)), self._places(table)
        for place in set(places.tolist()):
            here = places == place
            scores[here], chances[here] = self.stages[place].judged(table if here.all() else table.rows(here))
        return scores, chances

    def scores(self, table: BallotTable) -> Floats:
        """Scaled so that the leader's is its chance, unless the task's rule needs them as shares."""
        scores, chances = self.judged(table)
        if self.rule is not None:
            return scores
        lead = table.earned(table.winners(scores), scores) if SCALE in table.features else scores.max(axis=1)
        return np.asarray(scores * (chances / np.maximum(lead, 1e-300))[:, None])

    def _places(self, table: BallotTable) -> Ints:
        has_room = np.stack([(table.drawn <= np.array(stage.counts)).all(axis=1) for stage in self.stages], axis=1)
        has_room[:, -1] = True
        return np.asarray(has_room.argmax(axis=1))

    def tensors(self) -> dict[str, Floats]:
        tensors = {} if self.rule is None else {"rule": np.array([0.0, *self.rule])}  # The rule may be empty.
        for place, stage in enumerate(self.stages):
            tensors |= {f"{place}.counts": np.array(stage.counts, float)} | prefixed(f"{place}.gate.", stage.gate)
            tensors |= prefixed(f"{place}.vote.", stage.vote.tensors() if stage.vote else {})
        return tensors

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Floats]) -> Self:
        stages = []
        for place in takewhile(lambda place: f"{place}.counts" in tensors, count()):
            vote, counts = under(f"{place}.vote.", tensors), tuple(map(int, tensors[f"{place}.counts"]))
            stages.append(
                Stage(counts, VoteWeights.from_tensors(vote) if vote else None, under(f"{place}.gate.", tensors))
            )
        return cls(stages, tuple(map(float, tensors["rule"][1:])) if "rule" in tensors else None)
