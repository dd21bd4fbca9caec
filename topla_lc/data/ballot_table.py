"""Many labelled ballots as arrays, for training."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from topla_lc._util.arrays import Bools, Floats
from topla_lc.data.ballot import Ballot
from topla_lc.decide.combiners.linear import option_traits


@dataclass(frozen=True)
class Table:
    shares: Floats
    """(rows, candidates, members), padded with zeros."""
    real: Bools
    """(rows, candidates): which places are not padding."""
    right: Bools
    """(rows, candidates)"""
    gives_probs: Bools
    """(members,)"""
    is_open: bool
    """Whether the candidates are what members answered, and not a question's options."""
    traits: Floats | None = None
    """(rows, traits), where the options differ from question to question."""

    @classmethod
    def of(cls, ballots: Sequence[Ballot], rights: Sequence[Bools], gives_probs: Bools, is_open: bool) -> "Table":
        width = max(1, *(len(ballot.candidates) for ballot in ballots))
        shares = np.zeros((len(ballots), width, len(gives_probs)))
        real, right = np.zeros((2, len(ballots), width), dtype=bool)
        for row, (ballot, marks) in enumerate(zip(ballots, rights, strict=True)):
            shares[row, : len(marks)], real[row, : len(marks)], right[row, : len(marks)] = ballot.shares, True, marks
        has_own_options = not is_open and any(ballot.candidates != ballots[0].candidates for ballot in ballots)
        traits = np.array([option_traits(ballot.candidates) for ballot in ballots]) if has_own_options else None
        return cls(shares, real, right, gives_probs, is_open, traits)

    def __len__(self) -> int:
        return len(self.shares)

    def rows(self, taken: Any) -> "Table":
        traits = None if self.traits is None else self.traits[taken]
        return replace(self, shares=self.shares[taken], real=self.real[taken], right=self.right[taken], traits=traits)

    def team(self, members: Sequence[int]) -> "Table":
        """These members' columns. An open answer that none of them gave is no longer a candidate."""
        shares = self.shares[:, :, list(members)]
        real = np.asarray(shares.any(axis=2)) if self.is_open else self.real
        return Table(shares, real, self.right & real, self.gives_probs[list(members)], self.is_open, self.traits)

    def falling_order(self) -> NDArray[np.intp]:
        """(rows, candidates): open answers as the team's own ballot would order them. Options keep their places."""
        if not self.is_open:
            return np.broadcast_to(np.arange(self.real.shape[1]), self.real.shape)
        return np.lexsort(((self.shares > 0).argmax(axis=2), -self.shares.sum(axis=2).round(9)), axis=1)

    def in_falling_order(self, width: int) -> "Table":
        """Cut or padded to `width`."""
        places = np.arange(len(self))[:, None], self.falling_order()[:, :width]
        padding = ((0, 0), (0, max(0, width - self.real.shape[1])))
        real, right = np.pad(self.real[places], padding), np.pad(self.right[places], padding)
        return replace(self, shares=np.pad(self.shares[places], (*padding, (0, 0))), real=real, right=right)

    def teachable(self) -> "Table":
        """The rows with a vote whose right answer is a candidate. The others cannot train a combiner."""
        return self.rows(self.right.any(axis=1) & self.shares.any(axis=(1, 2)))

    def credit(self, scores: Floats, worth: Floats | None = None) -> Floats:
        """(rows,): the mean `worth` of the top-scoring candidates, by default 1 for a right one. 0 with no vote."""
        scores = np.where(self.real, scores, -np.inf)
        top = (scores >= scores.max(axis=1, keepdims=True) - 1e-12) & self.real
        earned = (top * (self.right if worth is None else worth)).sum(axis=1) / np.maximum(top.sum(axis=1), 1)
        return np.asarray(earned * self.shares.any(axis=(1, 2)))

    def member_credit(self) -> Floats:
        """(rows, members): whether each member's own top answer is right."""
        top = (self.shares >= self.shares.max(axis=1, keepdims=True)) & (self.shares > 0)
        return np.asarray((top & self.right[:, :, None]).sum(axis=1) / np.maximum(top.sum(axis=1), 1))
