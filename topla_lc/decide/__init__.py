"""From ballots to a verdict: plans, scorers and thresholds."""

from topla_lc.decide.abstention import RULES, THRESHOLDS, Abstention, sureness
from topla_lc.decide.calibration import Calibration
from topla_lc.decide.decider import Decider
from topla_lc.decide.fuser import Fuser, FusionCase, Writing, Written, replies_of
from topla_lc.decide.plans import ONE_ROUND, AdaptivePlan, Plan
from topla_lc.decide.scorer import Poll, Scorer, plain_combiner
from topla_lc.decide.stopping import StoppingRule
