"""From ballots to a verdict: combiners, calibration, abstention and stopping."""

from topla_lc.decide.abstention import RULES, THRESHOLDS, Abstention, sureness
from topla_lc.decide.calibration import Calibration
from topla_lc.decide.decider import Decider, Poll, plain_combiner
from topla_lc.decide.fuser import Fuser, FusionCase, Writing, Written, replies_of
from topla_lc.decide.stopping import StoppingRule
