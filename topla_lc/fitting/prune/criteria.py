"""The two terms of the paper's pruning score, focal diversity and plurality accuracy, for many teams at once."""

import numpy as np
from numpy.typing import NDArray

from topla_lc._util import Bools, Floats

RIGHT = 0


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


class PluralityAccuracy:
    """This ranks sets of members and decides nothing. A set has no order to break a tie by, so a tie earns its share.

    From `answers` (questions, members): RIGHT, NO_PICK, or a positive number for each distinct wrong answer.
    """

    def __init__(self, answers: NDArray[np.intp]) -> None:
        self._questions = len(answers)
        answers = answers[(answers == RIGHT).any(axis=1)]
        labels = np.arange(1, answers.max(initial=1) + 1)
        sizes = np.stack([(answers == label).sum(axis=1) for label in labels], axis=1)
        # Questions with the most rivals come first, so that each question's n-th largest rival fills a prefix.
        order = np.argsort(-(sizes > 0).sum(axis=1), kind="stable")
        answers, sizes = answers[order], sizes[order]
        ranked = labels[np.argsort(-sizes, axis=1, kind="stable")]
        right = answers == RIGHT
        self._right = right.T.astype(np.float32)
        self._margins = [
            (right[:rows].astype(np.float32) - (answers[:rows] == ranked[:rows, [rank]])).T
            for rank, rows in enumerate((np.sort(-sizes, axis=1) < 0).sum(axis=0))
            if rows
        ]
        # Right answers count a little more, so that they pass a tie unless it is 0:0.
        self._first_margin = (1.001 * right - (answers == ranked[:, :1])).T.astype(np.float32)
        self.ceiling = len(answers) / self._questions
        """No team does better: the share of questions that some member got right."""

    def __call__(self, teams: Bools) -> Floats:
        """(teams,) from (teams, members). A tie of n answers with the right one among them earns 1/n."""
        chosen = teams.astype(np.float32)
        unbeaten = chosen @ self._right > 0
        tied = np.ones(unbeaten.shape, dtype=np.uint16)
        for margins in self._margins:
            lead = chosen @ margins
            unbeaten[:, : lead.shape[1]] &= lead >= 0
            tied[:, : lead.shape[1]] += lead == 0
        return np.asarray((unbeaten / tied).sum(axis=1) / self._questions)

    def at_most(self, teams: Bools) -> Floats:
        """A cheap upper bound: the accuracy if the right answer had only the pool's main rival to beat."""
        lead = teams.astype(np.float32) @ self._first_margin
        ties_or_wins, wins = (np.bitwise_count(np.packbits(lead > least, axis=1)).sum(axis=1) for least in (0, 0.5))
        return np.asarray((ties_or_wins + wins) / (2 * self._questions))
