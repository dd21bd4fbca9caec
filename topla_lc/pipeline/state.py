"""A name that the report and the fit still import."""

from topla_lc.pipeline.ensemble import Ensemble

EnsembleState = Ensemble
