"""Asks in rounds, and stops when more calls would hardly change the answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import sqrt

import numpy as np

from topla_lc._util import Floats
from topla_lc.data import Ballot, Votes
from topla_lc.decide.combiners.linear import VoteWeights

MAX_ROUNDS = 5
# Wald's test between the two leading answers stops at a fixed difference of counts.
_LEAD_IN_VOTES = 3.0

Counts = tuple[int, ...]
"""A number of samples for each member."""
Lead = Callable[[Counts], float]
"""The leader's lead when the members have given their first samples, so many each."""


@dataclass(frozen=True, eq=False)
class StoppingRule:
    """A sequential test on the leader's lead over the runner-up, in weighted votes."""

    vote: VoteWeights
    samples: tuple[int, ...]
    """Each member's K."""
    worth: Floats
    """(members,): the higher, the sooner a member is asked."""
    threshold: float
    """The lead that ends a question. It shrinks with the square root of the weight still to be asked."""

    @classmethod
    def on_counts(cls, samples: Sequence[int], prices: Sequence[float] | None = None) -> "StoppingRule":
        """With equal members, the cheapest first."""
        worth = np.ones(len(samples)) if prices is None else 1 / (np.array(prices) + 1e-12)
        return cls(VoteWeights(np.ones(len(samples))), tuple(samples), worth, _LEAD_IN_VOTES)

    @cached_property
    def strengths(self) -> list[float]:
        """About how far one call of each member can move the lead."""
        logs = 0 if self.vote.log_weights is None else 2 * self.vote.log_weights
        return list(map(float, self.vote.weights + logs))

    @cached_property
    def _queue(self) -> list[tuple[int, int]]:
        """Every member and sample. A member's later samples are worth less, as they tend to repeat its first."""
        calls = [(member, slot) for member, k in enumerate(self.samples) for slot in range(k)]
        return sorted(calls, key=lambda call: -self.worth[call[0]] / (call[1] + 1))

    def next_round(
        self, lead_after: Lead, votes: Sequence[Votes], asked: Counts, rounds: int, quorum: int
    ) -> Counts | None:
        """How many samples each member should have after one more round, or None to stop.

        A round is the fewest calls that would settle the question if they all backed the leader.
        """
        # A member that gave probabilities has said all it has, and one that failed is not waited for again.
        is_open = [
            cast.probs is None and len(cast.answers) == wanted for cast, wanted in zip(votes, asked, strict=True)
        ]
        waiting = [member for member, slot in self._queue if is_open[member] and slot >= asked[member]]
        voters = {member for member, cast in enumerate(votes) if cast.voted}
        if not waiting or rounds >= MAX_ROUNDS:
            return None
        lead = lead_after(asked) if voters else 0.0
        left = sum(self.strengths[member] for member in waiting)
        if len(voters) >= quorum and self._is_settled(lead, left):
            return None
        size = len(waiting)
        is_last, has_quorum = rounds == MAX_ROUNDS - 1, len(voters) >= quorum
        for taken, member in enumerate(waiting if has_quorum or not is_last else (), 1):
            lead, left = lead + self.strengths[member], left - self.strengths[member]
            voters.add(member)
            if len(voters) >= quorum and self._is_settled(lead, left):
                size = max(taken, sum(asked) // 2) if is_last else taken  # The last round is the last chance.
                break
        return tuple(wanted + waiting[:size].count(member) for member, wanted in enumerate(asked))

    def replay(self, lead_after: Lead, votes: Sequence[Votes], quorum: int) -> tuple[Counts, int]:
        """How many of each member's recorded samples the rounds would have drawn, and in how many rounds."""
        asked, rounds = (0,) * len(votes), 0
        while wanted := self.next_round(lead_after, list(map(Votes.first, votes, asked)), asked, rounds, quorum):
            asked, rounds = wanted, rounds + 1
        return asked, rounds

    def lead(self, ballot: Ballot, votes: Sequence[Votes]) -> float:
        """How far the leader is ahead of the runner-up. Each sample counts as a vote."""
        if not ballot.candidates:
            return 0.0
        drawn = np.array(
            [len(cast.answers) if cast.probs is None else k for cast, k in zip(votes, self.samples, strict=True)]
        )
        scores = self.vote.logits(ballot.shares, np.ones(len(ballot.shares), dtype=bool))
        ranked = np.sort(scores + ballot.shares @ (self.vote.weights * (drawn - 1)))
        return float(ranked[-1] - (ranked[-2] if len(ranked) > 1 else 0.0))

    @cached_property
    def _whole(self) -> float:
        return float(np.dot(self.strengths, self.samples))

    def _is_settled(self, lead: float, left: float) -> bool:
        left = max(left, 0.0)
        return lead > left + 1e-9 or lead >= self.threshold * sqrt(left / self._whole) - 1e-9 > 0

    def tensors(self) -> dict[str, Floats]:
        own = {"worth": self.worth, "threshold": np.array([self.threshold])}
        return own | {f"vote.{name}": tensor for name, tensor in self.vote.tensors().items()}
