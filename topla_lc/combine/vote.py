"""The plain vote."""

from topla_lc.ballot import Ballot, Floats
from topla_lc.combine.base import Combiner


class PlainVote(Combiner):
    """Members count equally, whatever their K."""

    kind = "vote"

    def support(self, ballot: Ballot) -> Floats:
        totals: Floats = ballot.shares.sum(axis=1)
        return totals / float(totals.sum())
