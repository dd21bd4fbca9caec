"""Labels other than a gold answer: recorded verdicts, and the user's own grader."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from topla_lc.data import Output, Record
from topla_lc.errors import one_line
from topla_lc.tasks import Gold, Grade, Grading, Task, mean_scores, read_votes

Score = Callable[[Mapping[str, Any], Any], bool | float]
"""From a row and an answer to how good that is, from 0 to 1."""
_PASS = 0.5


class Grader(Grading):
    """Takes the place of the task's own grading for one row."""

    def __init__(self, task: Task, source: str, credit_of: Callable[[str], float]) -> None:
        super().__init__(task)
        self.source, self._credit_of = source, credit_of
        self._credits: dict[str | None, float] = {None: 0.0}

    def grade_answers(self, answers: Sequence[str | None], gold: Gold) -> list[Grade]:
        for answer in answers:
            if answer is not None and answer not in self._credits:  # A grader may be a paid model.
                self._credits[answer] = self._credit_of(answer)
        return [Grade(credit >= _PASS, credit, credit) for credit in map(self._credits.__getitem__, answers)]

    def summary_scores(
        self, answers: Sequence[str | None], golds: Sequence[Gold], grades: Sequence[Grade]
    ) -> dict[str, Any]:
        return mean_scores(grades)


def by_score(record: Record, task: Task, score: Score) -> Grader:
    def credit_of(answer: str) -> float:
        try:
            credit = score(record.fields, task.value_of(answer))
        except Exception as error:
            raise record.error(f"`score` failed: {type(error).__name__}: {one_line(error)}") from error
        if not isinstance(credit, Real | np.bool_) or not 0 <= float(credit) <= 1:
            raise record.error(f"`score` must give True, False or a number from 0 to 1, not {credit!r:.40}")
        return float(credit)

    return Grader(task, "score", credit_of)


def by_verdicts(record: Record, task: Task) -> Grader:
    """An answer is as right as the judged samples that gave it, or else as those that equal it. Any other is wrong."""
    samples = (sample for output in record.outputs.values() for sample in output.samples)
    verdicts: dict[str, list[bool]] = {}
    for sample in samples:
        if sample.is_correct is not None and (answer := read_votes(task, Output([sample])).answers[0]) is not None:
            verdicts.setdefault(answer, []).append(sample.is_correct)

    def credit_of(answer: str) -> float:
        if answer in verdicts:
            return float(np.mean(verdicts[answer]) >= _PASS)
        *groups, own = task.group([*verdicts, answer])
        of_equals = [one for said, group in zip(verdicts.values(), groups, strict=True) if group == own for one in said]
        return float(bool(of_equals) and np.mean(of_equals) >= _PASS)

    return Grader(task, "correct", credit_of)
