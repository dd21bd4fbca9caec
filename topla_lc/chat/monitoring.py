"""Looks after an ensemble in production: drift, comparing two, and which rows to label."""

import os
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Unpack

from topla_lc.chat.checking import CheckingEnsemble
from topla_lc.chat.rows import LabelledRows, Reading
from topla_lc.data.record_files import Source
from topla_lc.errors import UsageError
from topla_lc.fitting.comparing import compare
from topla_lc.fitting.drift import drift_of
from topla_lc.fitting.evaluate import Evaluation
from topla_lc.fitting.examples import Example
from topla_lc.fitting.graders import Score
from topla_lc.fitting.suggesting import check_new_sheet, suggest, write_sheet
from topla_lc.pipeline.runs import Run

FilePath = str | os.PathLike[str]
Samples = FilePath | Run | None
"""A file for the samples. The command line passes its own Run, so that it can say what was spent."""


class MonitoredEnsemble(CheckingEnsemble):
    def drift(
        self,
        records: Source,
        *,
        reference: Source | None = None,
        samples: Samples = None,
        max_cost: float | None = None,
        progress: bool = True,
        **reading: Unpack[Reading],
    ) -> dict[str, Any]:
        """Whether it has `drifted` on these records, which `members` moved, and the `changes`. It needs no labels.

        It is compared with its own behaviour at the fit or, if they are given, on the `reference` records.
        """
        rows = LabelledRows.read(records, self.team, progress, reading, None)
        earlier = (
            None if reference is None else LabelledRows.read(reference, self.team, progress, reading, None).records
        )
        with self._run(samples, max_cost) as run:
            return drift_of(rows.state_for(self._state), self._panel, rows.records, earlier, run, progress)

    def compare(
        self,
        other: "MonitoredEnsemble",
        examples: Source,
        *,
        score: Score | None = None,
        samples: Samples = None,
        max_cost: float | None = None,
        progress: bool = True,
        **reading: Unpack[Reading],
    ) -> dict[str, Any]:
        """This ensemble as the `first` and the other as the `second`, on the labelled rows that are new to both.

        `worse` and `better` say whether the second is so beyond noise.
        """
        if not isinstance(other, MonitoredEnsemble):
            raise UsageError(f"an ensemble is compared with another ChatEnsemble, not with a {type(other).__name__}")
        rows = LabelledRows.read(examples, [*self.team, *other.team], progress, reading, score)
        first, second = (
            Evaluation(rows.records, rows.state_for(one._state), one._panel, score) for one in (self, other)
        )
        with self._run(samples, max_cost) as run:
            return compare(first, second, run, progress)

    def suggest_labels(
        self,
        records: Source,
        n: int = 50,
        *,
        out: FilePath | None = None,
        seed: int = 0,
        progress: bool = True,
        **reading: Unpack[Reading],
    ) -> list[dict[str, Any]]:
        """Up to `n` distinct questions that lack a label, drawn at random. No call is made.

        `out` names a new .csv or .xlsx file for them. Fill its `gold` column, and pass it to `fit` as `labels`.
        """
        if n < 1 or seed < 0:
            raise UsageError("`n` must be 1 or more, and `seed` 0 or more")
        if out:
            check_new_sheet(Path(out))
        rows = LabelledRows.read(records, self.team, progress, reading, None)
        if all(record.has_label for record in rows.records):
            raise UsageError("every row already has a label")
        spec = rows.state_for(self._state).spec.with_choices_from(rows.records)
        suggested = suggest([Example(record, spec.task_of(record), ()) for record in rows.records], n, seed)
        if out:
            write_sheet(suggested, Path(out))
        return suggested

    def _run(self, samples: Samples, max_cost: float | None) -> AbstractContextManager[Run]:
        if isinstance(samples, Run):
            return nullcontext(samples)
        return Run(self._panel.scratch if samples is None else Path(samples), max_cost, self.deadline)
