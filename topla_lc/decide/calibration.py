"""Turns a leader's support into the chance that it is right."""

from math import log

import numpy as np
from scipy.special import expit

from topla_lc._util import Bools, Floats
from topla_lc.data import Verdict

# With these weights the confidence is the combiner's own; few rows leave it near them.
_UNCHANGED = np.array([0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 1.0])
_PENALTY = np.array([0.1, 2.0, 0.25, 0.25, 1.0, 1.0, 2.0])
_USUAL = 6
_LOG_ODDS_OF_UNCHANGED = 1.0


def evidence(verdict: Verdict) -> Floats:
    """(6,): a constant, the log-odds of the combiner's confidence, and four facts about the vote.

    They are the leader's share of the whole team, the team's silent share, the entropy, and whether the leader had
    no rival. A lone voter and a unanimous team both leave one candidate, which gets all the support even when the
    right answer is none of the candidates. Where an invalid reply counts against the confidence, a seventh is the
    logarithm of the valid share.
    """
    ballot, backing = verdict.ballot, verdict.composed_backing
    totals = list(map(sum, ballot.shares.tolist()))
    members, confidence = len(ballot.picks), min(max(verdict.confidence / ballot.turnout, 0.005), 0.995)
    return np.array(
        [
            1.0,
            log(confidence / (1 - confidence)),
            (totals[verdict.leader or 0] / members if backing is None else backing) - 0.5,
            1 - sum(totals) / members,
            verdict.entropy or 0.0,
            len(ballot.named) == 1,
            *(() if ballot.replied is None else (log(ballot.turnout),)),
        ]
    )


def chance_right(weights: Floats, seen: Floats) -> Floats:
    return np.asarray(expit(seen @ weights))


def fit_logistic(
    seen: Floats, right: Bools | Floats, counts: Floats, prior: Floats, penalty: Floats
) -> tuple[Floats, float]:
    """Weights that a ridge draws towards `prior`, and the nats that they gain on it. A row may be partly right."""
    from scipy.optimize import minimize

    def loss(weights: Floats) -> tuple[float, Floats]:
        odds, drift = seen @ weights, weights - prior
        value = counts @ (np.logaddexp(0, odds) - right * odds) + penalty @ drift**2 / 2
        return float(value), seen.T @ (counts * (expit(odds) - right)) + penalty * drift

    found = minimize(loss, prior, jac=True, method="L-BFGS-B")
    return found.x, loss(prior)[0] - found.fun


def fit_calibration(seen: Floats, right: Bools | Floats, counts: Floats) -> Floats:
    """Logistic weights for evidence (rows, facts), each row counting as `counts` says.

    Fitting a confidence that is already calibrated only adds noise. So the weights move from the unchanged ones by the
    posterior chance that they should, with the fit's marginal likelihood by Laplace's approximation.
    """
    seen = seen if len(seen) else np.zeros((0, _USUAL))
    unchanged, penalty = _UNCHANGED[: seen.shape[1]], _PENALTY[: seen.shape[1]]
    weights, gain = fit_logistic(seen, right, counts, unchanged, penalty)
    chances = chance_right(weights, seen)
    curvature = (seen.T * counts * chances * (1 - chances)) @ seen / penalty + np.eye(len(penalty))
    log_bayes_factor = gain - np.linalg.slogdet(curvature)[1] / 2
    return np.asarray(unchanged + expit(log_bayes_factor - _LOG_ODDS_OF_UNCHANGED) * (weights - unchanged))
