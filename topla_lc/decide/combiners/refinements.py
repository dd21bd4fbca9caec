"""Terms that are added to a weighted vote's logits: for a scale, a student, the options, and so on.

Each is fitted on top of the vote as it stands. So where its feature is missing, the vote is just what it was.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from topla_lc._util import Floats
from topla_lc.data import CUT_OFF, OPTIONS, SAMPLE_SIGNALS, SCALE, STUDENT, TOPIC, VERIFIED, BallotTable
from topla_lc.decide.combiners import scales

SAMPLES = "samples"
_LEAST_CHANCE = 1e-3
_FARTHEST = 3.0
_TOPIC_RIDGE = 500.0
_OPTION_RIDGE = np.repeat([20.0, 2.0], [10, 3])
"""For the places, and for the rest."""
_MEMBER_RIDGE, _SHARED_RIDGE = 100.0, 10.0


class Inputs(NamedTuple):
    """A candidate's logit gains `of_ballot @ terms @ of_candidate`, for terms of shape (k, m)."""

    of_ballot: Floats
    """(rows, k)"""
    of_candidate: Floats
    """(rows, candidates, m)"""
    ridge: Floats | float

    def logits(self, terms: Floats) -> Floats:
        return np.asarray((self.of_candidate @ (self.of_ballot @ terms)[:, :, None])[:, :, 0])

    def slopes(self, errors: Floats) -> Floats:
        """(k, m), from the slopes in the logits (rows, candidates)."""
        return np.asarray(self.of_ballot.T @ (errors[:, None, :] @ self.of_candidate)[:, 0])


class Refinement(NamedTuple):
    features: tuple[str, ...]
    title: str
    inputs: Callable[[BallotTable, Floats, Floats], Inputs]
    """From a table, the logits so far, and what `usual` gave for the training rows."""
    usual: Callable[[BallotTable], Floats] = lambda _: np.zeros(0)
    fewest_rows: int = 300
    """With fewer, a weak signal that passes cross-validation has mostly been lucky."""

    def applies_to(self, table: BallotTable) -> bool:
        return any(name in table.features for name in self.features)


def _scale(table: BallotTable, logits: Floats, usual: Floats) -> Inputs:
    of_ballot, of_candidate = scales.scale_inputs(table, logits, usual)
    ridge = np.tile(scales.CANDIDATE_RIDGE, (of_ballot.shape[1], 1))
    ridge[1:, 0], ridge[1:, 1:] = scales.BALLOT_RIDGE, 1e4
    return Inputs(of_ballot, of_candidate, ridge)


def _verified(table: BallotTable, logits: Floats, usual: Floats) -> Inputs:
    """The score, and whether it is the highest. Beside it the vote may count for less."""
    scores, is_scored = np.moveaxis(table.features[VERIFIED][:, :, 0], 2, 0)
    is_scored = (is_scored > 0) & table.real
    is_top = is_scored & (scores >= np.where(is_scored, scores, -np.inf).max(axis=1, keepdims=True))
    standard = ((scores - usual[0]) / usual[1]).clip(-_FARTHEST, _FARTHEST) * is_scored
    inputs = np.stack([standard, is_top, np.where(table.real, logits, 0.0)], axis=2)
    return Inputs(is_scored.any(axis=1, keepdims=True).astype(float), inputs, np.array([0.5, 0.5, 5.0]))


def _usual_score(table: BallotTable) -> Floats:
    feature = table.features[VERIFIED][:, :, 0]
    scores = feature[feature[:, :, 1] > 0, 0]
    return np.array([scores.mean(), scores.std() or 1.0] if len(scores) else [0.0, 1.0])


def _student(table: BallotTable, logits: Floats, usual: Floats) -> Inputs:
    """Beside it the members may count for less, and the labels' frequencies must not count twice."""
    chances = table.features[STUDENT]
    inputs = np.broadcast_arrays(np.log(chances + _LEAST_CHANCE), np.where(table.real, logits, 0.0), usual)
    return Inputs(chances.sum(axis=1, keepdims=True), np.stack(inputs, axis=2), np.array([1.0, 5.0, 1.0]))


def _usual_student(table: BallotTable) -> Floats:
    return np.asarray(np.log(table.features[STUDENT].mean(axis=0) + _LEAST_CHANCE))


def _options(table: BallotTable, logits: Floats, usual: Floats) -> Inputs:
    return Inputs(np.ones((len(table), 1)), table.features[OPTIONS][:, :, 0], _OPTION_RIDGE)


def _topic(table: BallotTable, logits: Floats, usual: Floats) -> Inputs:
    return Inputs(table.features[TOPIC].clip(-_FARTHEST, _FARTHEST), table.shares, _TOPIC_RIDGE)


def _signals(table: BallotTable) -> Floats:
    """(rows, candidates, signals, members)"""
    return np.stack([table.features.get(name, 0 * table.shares) for name in SAMPLE_SIGNALS], axis=2)


def _samples(table: BallotTable, logits: Floats, usual: Floats) -> Inputs:
    """A vote's weight moves with how unusual its sample is for that member: once for each, and once for them all."""
    signals, (centre, precision) = _signals(table), usual
    unusual = ((signals - centre) * precision).clip(-_FARTHEST, _FARTHEST) * (signals > 0) * table.shares[:, :, None]
    inputs = np.concatenate([unusual.reshape(*table.real.shape, -1), unusual.sum(axis=3)], axis=2)
    ridge = np.repeat([_MEMBER_RIDGE, _SHARED_RIDGE], [centre.size, len(centre)])
    return Inputs(np.ones((len(table), 1)), inputs, ridge)


def _usual_samples(table: BallotTable) -> Floats:
    """(2, signals, members): the mean of the known values, and 1 over their spread, or 0 if they have none."""
    signals = _signals(table)
    known = (signals > 0).sum(axis=(0, 1))
    centre, squares = (one.sum(axis=(0, 1)) / np.maximum(known, 1) for one in (signals, signals**2))
    variance = squares - centre**2
    usual = np.stack([centre, (variance > 1e-9) / np.sqrt(np.maximum(variance, 1e-4))])
    usual[:, SAMPLE_SIGNALS.index(CUT_OFF)] = [[0.0], [1.0]]  # Its 0 is a whole reply, and not an unknown one.
    return usual


REFINEMENTS = {
    SCALE: Refinement((SCALE,), "each judge's bias and scale", _scale, scales.fit_judges, 0),
    VERIFIED: Refinement((VERIFIED,), "the verifier's scores", _verified, _usual_score, 0),
    STUDENT: Refinement((STUDENT,), "a student", _student, _usual_student, 0),
    OPTIONS: Refinement((OPTIONS,), "the options' features", _options),
    TOPIC: Refinement((TOPIC,), "the question's topic", _topic),
    SAMPLES: Refinement(SAMPLE_SIGNALS, "the samples' signals", _samples, _usual_samples),
}
"""In the order in which they are fitted and applied."""
