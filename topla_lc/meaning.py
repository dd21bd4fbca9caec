"""Voting by meaning and semantic entropy, for use without an ensemble."""

from topla_lc.pipeline.judges import build_judge
from topla_lc.tasks.meaning.judge import Judge, Verdicts
from topla_lc.tasks.meaning.task import ByMeaning

__all__ = ["ByMeaning", "Judge", "Verdicts", "build_judge"]
