"""Combines sampled sets of topics."""

from topla_lc.combine.vote import PlainVote


class LabelVote(PlainVote):
    """Unfitted, it aggregates as the task says."""

    kind = "label-vote"
