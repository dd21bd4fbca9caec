"""A confidence threshold whose error rate is bounded, by Learn-then-Test with exact binomial tests."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import betaincinv, ndtr, ndtri

from topla_lc._util import Bools, Floats, Ints

_THRESHOLDS = 100
_LEVEL_TO_REFUTE = 0.95
_LARGEST_PROOF = 100_000


@dataclass(frozen=True)
class AnsweredRows:
    """The answers, or fields, that were given: their confidence, and whether they were right."""

    confidence: Floats
    right: Bools
    questions: Ints | None = None
    """Those of one document or group have one number, and may fail together. By default all are independent."""

    def counts(self, thresholds: Floats) -> tuple[Floats, Floats]:
        """How many independent rows those that reach each threshold are worth, and how many of them are wrong.

        If a question's rows were all right or all wrong together, they would be worth Kish's effective number of
        questions. They are worth more as far as the errors are seen to spread over the questions, after one wholly
        wrong question is added to those seen. With one row to a question, these are the plain counts.
        """
        questions = np.arange(len(self.right)) if self.questions is None else self.questions
        reaching = (self.confidence >= threshold - 1e-9 for threshold in thresholds)
        tallies = [[np.bincount(questions, marks, 1) for marks in (one, one & ~self.right)] for one in reaching]
        sizes, wrong = np.array(tallies).transpose(1, 0, 2)
        total, squares = np.maximum(sizes.sum(axis=1), 1), np.maximum((sizes**2).sum(axis=1), 1)
        rate, one_more = wrong.sum(axis=1) / total, (squares / total) ** 2
        seen = ((wrong - rate[:, None] * sizes) ** 2).sum(axis=1)
        worth = sizes.sum(axis=1) ** 2 / squares * (rate * (1 - rate) * squares + one_more) / (seen + one_more)
        worth = np.minimum(worth, total)
        return worth.round(6), (worth * rate).round(6)

    def where(self, taken: Bools) -> "AnsweredRows":
        questions = None if self.questions is None else self.questions[taken]
        return AnsweredRows(self.confidence[taken], self.right[taken], questions)

    def on_the_scale_of(self, confidence: Floats) -> "AnsweredRows":
        """The same rows in the same order of sureness, with their confidences spread as these are."""
        if not len(confidence) or not len(self.right):
            return self
        ranks = self.confidence.argsort(kind="stable").argsort()
        return replace(self, confidence=np.sort(confidence)[ranks * len(confidence) // len(ranks)])


def error_bound(answered: Floats, wrong: Floats, level: float) -> Floats:
    """The Clopper-Pearson upper bound on an error rate."""
    return np.where(wrong < answered, betaincinv(wrong + 1, np.maximum(answered - wrong, 1e-9), level), 1.0)


def with_headroom(level: float) -> float:
    """A stricter level, at which a new batch as large as the proof also keeps to the rate about `level` of the time.

    Users see the error of a batch, not the long-run rate, and the gap between two samples is sqrt(2) times as noisy.
    """
    return max(level, float(ndtr(np.sqrt(2) * ndtri(level))))


def certified_threshold(pilot: AnsweredRows, proof: AnsweredRows, max_error: float, level: float) -> float | None:
    """The lowest threshold that `proof` shows to err at most `max_error`, or None.

    Thresholds are tested in an order fixed by the `pilot` rows alone, and testing ends at the first failure. So the
    chance of passing any threshold that errs more is at most 1 - `level`, with no correction for their number.
    """
    if not len(pilot.right) or not len(proof.right):
        return None
    thresholds = np.append(np.unique(np.quantile(pilot.confidence, np.arange(1, _THRESHOLDS) / _THRESHOLDS))[::-1], 0.0)
    answered, wrong = pilot.counts(thresholds)
    # The first test is the one most likely to pass: higher thresholds leave too few rows to show anything.
    expected = answered * len(proof.right) / len(pilot.right)
    room = (max_error - (wrong + 0.5) / (answered + 1)) * np.sqrt(expected)
    return _last_to_pass(thresholds[int(room.argmax()) :], proof, max_error, level)


def threshold_above(least: float, proof: AnsweredRows, max_error: float, level: float) -> float | None:
    """As `certified_threshold`, with no pilot: the confidences alone, and no label, say which test comes first."""
    if not len(proof.right):
        return None
    steps = np.quantile(proof.confidence, np.arange(1, _THRESHOLDS) / _THRESHOLDS, method="lower")
    thresholds = np.append(np.unique(steps[steps > least])[::-1], least)
    reaching = proof.confidence >= thresholds[:, None] - 1e-9
    answered = reaching.sum(axis=1)
    room = (max_error - (reaching @ (1 - proof.confidence) + 0.5) / (answered + 1)) * np.sqrt(answered)
    return _last_to_pass(thresholds[int(room.argmax()) :], proof, max_error, level)


def _last_to_pass(thresholds: Floats, proof: AnsweredRows, max_error: float, level: float) -> float | None:
    passed = np.logical_and.accumulate(error_bound(*proof.counts(thresholds), with_headroom(level)) <= max_error)
    return float(thresholds[passed][-1]) if passed.any() else None


def lowest_certified_error(pilot: AnsweredRows, proof: AnsweredRows, above: float, level: float) -> float | None:
    """The lowest rate past `above`, in hundredths, for which there is a threshold."""
    rates = (hundredths / 100 for hundredths in range(int(above * 100) + 1, 100))
    return next((rate for rate in rates if certified_threshold(pilot, proof, rate, level) is not None), None)


def is_refuted(given: AnsweredRows, max_error: float) -> bool:
    """Whether these answers err more than `max_error`, beyond noise."""
    answered, wrong = given.counts(np.zeros(1))
    return bool(1 - error_bound(answered, answered - wrong, _LEVEL_TO_REFUTE)[0] > max_error)


def questions_needed(rows: AnsweredRows, questions: int, max_error: float, level: float) -> int | None:
    """How large a proof would probably show the rate, if these rows of that many `questions` are typical.

    None if no threshold looks as if it erred less. Each rate is its median under Jeffreys' prior. The best of many
    thresholds looks better than it is, so the size is doubled.
    """
    if not len(rows.right):
        return None
    answered, wrong = rows.counts(np.unique(np.quantile(rows.confidence, np.arange(10) / 10, method="lower")))
    rate = betaincinv(wrong + 0.5, answered - wrong + 0.5, 0.5)
    for size in np.geomspace(10, _LARGEST_PROOF, 100):
        reached = size * answered / questions
        if (error_bound(reached, reached * rate, with_headroom(level)) <= max_error).any():
            return int(2 * size)
    return None
