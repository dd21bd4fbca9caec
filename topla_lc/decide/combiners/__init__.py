"""Combiners give each candidate on a ballot its support. All of it is NumPy, with no I/O."""

from topla_lc.decide.combiners.learned import AgreementVote, ToplaWeighted, WeightedVote
from topla_lc.decide.combiners.plain import CentralVote, Combiner, PlainVote, RuleVote
from topla_lc.decide.combiners.staged import StagedVote

COMBINERS: dict[str, type[Combiner]] = {
    one.kind: one for one in (PlainVote, CentralVote, RuleVote, AgreementVote, WeightedVote, ToplaWeighted, StagedVote)
}
