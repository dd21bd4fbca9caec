"""Focal diversity (the paper's equation 10) for many teams at once."""

import numpy as np

from topla_lc._util.arrays import Bools, Floats


class FocalDiversity:
    """After one pass over the failures (questions, members), a team costs nothing per question."""

    def __init__(self, failures: Bools) -> None:
        failed = failures.astype(np.float64)
        self._pairs = failed.T @ failed
        triples = np.stack([failed[focal].T @ failed[focal] for focal in failures.T])
        self._triples = triples.reshape(len(triples), -1)

    def __call__(self, teams: Bools) -> Floats:
        """(teams,) from (teams, members), for teams of two or more.

        On the questions that a focal member fails, let j members of the team fail. The sum of j is a sum of pair
        counts, and that of j squared a sum of triple counts. Then P(2) / P(1) = sum j(j - 1) / ((S - 1) sum j).
        """
        chosen = teams.astype(np.float64)
        count, pool = chosen.shape
        size = chosen.sum(axis=1)
        sum_j = chosen @ self._pairs
        sum_jj = ((chosen @ self._triples).reshape(count, pool, pool) @ chosen[:, :, None])[:, :, 0]
        # A member that never fails has both sums at 0, and so a rho of 1.
        rho = 1 - (sum_jj - sum_j) / ((size[:, None] - 1) * np.maximum(sum_j, 1))
        return np.asarray((rho * chosen).sum(axis=1) / size)
