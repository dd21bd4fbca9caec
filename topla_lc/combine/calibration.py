"""Turns a winner's support into the chance that it is right."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from topla_lc.ballot import Ballot, Floats

# With these weights the confidence is the combiner's own; few rows leave it near them.
_UNCHANGED = np.array([0.0, 1.0, 0.0, 0.0])
_PULL = np.array([0.25, 2.0, 0.25, 0.25])


def evidence(ballot: Ballot, support: Floats, winner: int) -> Floats:
    """(4,): a constant, the log-odds of the winner's support, its share of the whole team, and the silent share.

    The last two tell a lone voter from a unanimous team. Both leave one candidate, which gets all the support even
    when the right answer is none of the candidates.
    """
    odds = logit(np.clip(support[winner], 0.02, 0.98))
    return np.array([1.0, odds, ballot.shares[winner].mean() - 0.5, 1 - ballot.shares.sum(axis=0).mean()])


def chance_right(weights: Floats, seen: Floats) -> float:
    return float(expit(seen @ weights))


def fit_calibration(seen: Floats, right: NDArray[np.bool_], counts: Floats) -> Floats:
    """Logistic weights (4,) for evidence (rows, 4), each row counting as `counts` says."""
    from scipy.optimize import minimize

    def loss(weights: Floats) -> tuple[float, Floats]:
        odds, drift = seen @ weights, weights - _UNCHANGED
        value = counts @ (np.logaddexp(0, odds) - right * odds) + _PULL @ drift**2 / 2
        return value, seen.T @ (counts * (expit(odds) - right)) + _PULL * drift

    return np.asarray(minimize(loss, _UNCHANGED, jac=True, method="L-BFGS-B").x)
