"""Finds the samples that labelling a table paid for, so that a fit or a score on its checked rows pays nothing."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from topla_lc.data import Record
from topla_lc.data.record_files import Source, read_records
from topla_lc.data.tables.files import TABLE_SUFFIXES
from topla_lc.errors import StorageError, UsageError
from topla_lc.members.panel import Panel
from topla_lc.pipeline.case import Case
from topla_lc.pipeline.ensemble import Ensemble
from topla_lc.pipeline.job import Job, samples_beside
from topla_lc.tasks import TaskSpec

_ROWS_TO_TRY = 20
_SUFFIXES = (*TABLE_SUFFIXES, ".txt")


def files_near(source: object) -> list[Path]:
    """The table's own first, and then those of the tables beside it, as it may have been saved under another name."""
    if not isinstance(source, str | os.PathLike) or Path(source).suffix.lower() not in _SUFFIXES:
        return []
    own = samples_beside(Path(source))
    found = (path for suffix in _SUFFIXES for path in own.parent.glob(samples_beside(Path(f"*{suffix}")).name))
    return sorted(found, key=lambda path: (path != own, path))


def paid_for(source: Source, ensemble: Ensemble, options: Mapping[str, Any], *usual: Path) -> Path | None:
    """The file that best serves this ensemble on a table, unless `options` name one. The `usual` ones win a tie."""
    if options.get("samples") or options.get("prompt") or not (files := files_near(source)):
        return None
    reading: dict[str, Any] = {key: options.get(key) for key in ("column", "gold_column", "encoding", "sheet")}
    with suppress(UsageError):  # The run itself says what is wrong with the rows.
        if found := best_match([*usual, *files], [ensemble.spec], ensemble.panel, read_records(source, **reading)):
            return found[0]
    return None


def best_match(
    files: Sequence[Path], specs: Sequence[TaskSpec], panel: Panel, records: Iterable[Record]
) -> tuple[Path, TaskSpec] | None:
    """The first file and way of asking with the most samples of these rows. None if there are no samples."""
    rows = list(islice((record for record in records if record.has_label and record.can_be_asked), _ROWS_TO_TRY))
    counts = []
    for file in files:
        with suppress(StorageError), Job(file, is_dry=True) as job:
            for spec in specs:
                needs = job.needs(panel, (Case(row, spec.task_of(row)) for row in rows))
                counts.append((needs.held, (file, spec)))
    held, best = max(counts, key=lambda count: count[0], default=(0, None))
    return best if held else None
