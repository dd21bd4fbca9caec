"""The weighted vote's terms for objects and calls: whom to trust for which field, and whether anyone is right.

A candidate's score is linear in `inputs_of` it. The weights are a sum of those for all fields and those of each
family that its field belongs to, so a rare field borrows from the rest. One more candidate, "none of these", has a
score of its own. So even a unanimous vote is only as sure as such votes have been right.
"""

from collections.abc import Mapping

import numpy as np
from scipy.sparse import csr_array

from topla_lc._util import Floats, Ints
from topla_lc.data import EMPTY, FIELD, KIN, BallotTable

_FEWEST_QUESTIONS_FOR_A_FAMILY = 5
_RIDGE = 0.05
_SHARED_RIDGE = 1.0
_EMPTY_RIDGE = 3.0


def inputs_of(shares: Floats, features: Mapping[str, Floats]) -> Floats:
    """(..., candidates, 2 * members + 3): each member's share and that of an empty answer, their sums, and the kin."""
    empty = features.get(EMPTY, np.zeros(shares.shape))
    sums = np.stack([one.sum(axis=-1) for one in (shares, empty, features.get(KIN, 0 * shares))], axis=-1)
    return np.concatenate([shares, empty, sums / np.sqrt(shares.shape[-1])], axis=-1)


def families_of(features: Mapping[str, Floats], known: Floats) -> Ints:
    """(..., families): each one's place in `known`, counted from 1. An unknown one has the place after the last."""
    ids = features.get(FIELD, np.zeros(0))
    places = np.searchsorted(known, ids)
    return np.where(np.append(known, -1)[places] == ids, places + 1, len(known) + 1)


def terms_of(weights: Floats, known: Floats, features: Mapping[str, Floats]) -> Floats:
    """(..., inputs + 1) for these ballots, from `weights` (1 + known, inputs + 1). The last is for "none of these"."""
    places = families_of(features, known)
    own = weights[np.minimum(places, len(known))] * (places <= len(known))[..., None]
    return np.asarray(weights[0] + own.sum(axis=-2))


def fit_signals(
    table: BallotTable, residual: Floats, least_weight: float, field_penalty: float | None
) -> tuple[Floats, Floats, Floats]:
    """The members' weights, the weights that `terms_of` takes, and the known families. `residual` is a penalty."""
    from scipy.optimize import minimize

    table = table.rows(table.has_votes)
    members, known = table.shares.shape[2], _frequent_families(table) if field_penalty else np.zeros(0)
    row_of = np.nonzero(table.real)[0]
    starts, credit = np.searchsorted(row_of, np.arange(len(table))), table.credit[table.real]
    of_candidates = {name: table.features[name][table.real] for name in (EMPTY, KIN) if name in table.features}
    inputs, none_credit = inputs_of(table.shares[table.real], of_candidates), 1 - table.credit.max(axis=1)
    width, uses = inputs.shape[1] + 1, _uses(table, known)
    design = _design(inputs, uses, row_of)
    back = design.T.tocsr()
    general = np.repeat([_RIDGE, _EMPTY_RIDGE, _SHARED_RIDGE, _RIDGE], [members, members, 3, 1])
    ridge = np.append(
        general, np.tile(np.repeat([field_penalty or 0.0, _SHARED_RIDGE * 3], [2 * members, 4]), len(known))
    )
    # With each parameter in units of its own curvature, the search takes a fifth of the steps.
    scale = 1 / np.sqrt(ridge + 0.1 * (back**2 @ np.append(table.weights[row_of], table.weights)))

    def loss(scaled: Floats) -> tuple[float, Floats]:
        parameters = scaled * scale
        scores, none = np.split(design @ parameters, [len(row_of)])
        top = np.maximum(np.maximum.reduceat(scores, starts), none)
        odds, none_odds = np.exp(scores - top[row_of]), np.exp(none - top)
        total = np.add.reduceat(odds, starts) + none_odds
        hits = np.maximum(np.add.reduceat(odds * credit, starts) + none_odds * none_credit, 1e-300)
        up, down = table.weights / total, table.weights / hits
        errors = np.append(odds * (up[row_of] - credit * down[row_of]), none_odds * (up - none_credit * down))
        penalties = ridge * parameters
        penalties[:members] += residual @ parameters[:members]
        return float(table.weights @ np.log(total / hits) + penalties @ parameters / 2), (
            back @ errors + penalties
        ) * scale

    start, lowest, highest = np.zeros(len(ridge)), np.full(len(ridge), -np.inf), np.full(len(ridge), np.inf)
    start[:members], lowest[:members] = 3 / members, least_weight
    lowest[2 * members] = highest[2 * members] = 0  # The members' own weights already hold their sum's.
    bounds = np.stack([lowest, highest], axis=1) / scale[:, None]
    found = minimize(loss, start / scale, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-6}).x * scale
    weights = found[:members].copy()
    found[:members] = 0
    return weights, found.reshape(-1, width), known


def _frequent_families(table: BallotTable) -> Floats:
    ids = table.features.get(FIELD, np.zeros((len(table), 0))).astype(np.int64)
    families, questions = np.unique(np.unique(ids + (table.groups[:, None] << 33)) % 2**33, return_counts=True)
    return np.asarray(families[(questions >= _FEWEST_QUESTIONS_FOR_A_FAMILY) & (families > 0)], float)


def _uses(table: BallotTable, known: Floats) -> csr_array:
    """(rows, 1 + known): 1 for the weights that a row adds up."""
    places = np.column_stack([np.zeros(len(table), int), *families_of(table.features, known).T])
    rows, columns = np.nonzero(places <= len(known))
    return csr_array((np.ones(len(rows)), (rows, places[rows, columns])), shape=(len(table), 1 + len(known)))


def _design(inputs: Floats, uses: csr_array, row_of: Ints) -> csr_array:
    """(candidates + rows, parameters): gives the score of every candidate, and then of each row's "none of these"."""
    width = inputs.shape[1] + 1
    padded = np.vstack([np.pad(inputs, ((0, 0), (0, 1))), np.tile(np.eye(width)[-1], (uses.shape[0], 1))])
    used = uses[np.append(row_of, np.arange(uses.shape[0]))].tocoo()
    use, term = np.nonzero(padded[used.row])
    entries = padded[used.row[use], term], (used.row[use], used.col[use] * width + term)
    return csr_array(entries, shape=(len(padded), uses.shape[1] * width))
