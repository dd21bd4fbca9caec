"""Parts labelled rows so that nothing is scored on what it learned from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from topla_lc.errors import UsageError
from topla_lc.fitting.examples import Example

FEWEST_QUESTIONS = 20
TEST_SHARE = 0.2
CALIBRATION_SHARE = 0.15


@dataclass(frozen=True)
class Split:
    learning: list[Example]
    """For choosing the team and training the combiner."""
    calibration: list[Example]
    test: list[Example]


def question_groups(examples: Sequence[Example], rng: np.random.Generator) -> list[list[Example]]:
    """Repeats of a question together, in random order."""
    groups: dict[str, list[Example]] = {}
    for example in examples:
        groups.setdefault(example.question_key, []).append(example)
    ordered = list(groups.values())
    return [ordered[index] for index in rng.permutation(len(ordered))]


def parts(examples: Sequence[Example], shares: Sequence[float], rng: np.random.Generator) -> list[list[Example]]:
    """A part for each share of the questions, then the rest. Repeats of a question stay in one part."""
    groups = question_groups(examples, rng)
    ends = [0, *np.round(np.cumsum(shares) * len(groups)).astype(int).tolist(), len(groups)]
    return [[e for group in groups[start:end] for e in group] for start, end in zip(ends, ends[1:], strict=False)]


def split(examples: Sequence[Example], rng: np.random.Generator) -> Split:
    questions = len({example.question_key for example in examples})
    if questions < FEWEST_QUESTIONS:
        raise UsageError(
            f"too few labelled rows to fit: {questions} distinct questions have a `gold` answer, "
            f"and at least {FEWEST_QUESTIONS} are needed"
        )
    test, calibration, learning = parts(examples, (TEST_SHARE, CALIBRATION_SHARE), rng)
    return Split(learning, calibration, test)
