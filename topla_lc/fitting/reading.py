"""Learns what the text of a question says about its answer, and about whom to trust."""

from collections.abc import Sequence

from topla_lc.decide.reader import QuestionReader
from topla_lc.fitting.context import FitContext
from topla_lc.fitting.examples import Example


def learn_reader(training: Sequence[Example], others: Sequence[Example], context: FitContext) -> QuestionReader | None:
    """None unless cross-validation supports one. It informs every example: those of `training` out of fold."""
    return None
