"""Asks a pool many questions, and writes the records."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from topla_lc._util import digest, progress_bar
from topla_lc.data import Output, Record, Request, Sample, output_json
from topla_lc.data.conversation import messages_json
from topla_lc.data.record_files import RowOptions, Source, read_records, warn_of_unused, write_records
from topla_lc.errors import StorageError, ToplaWarning, UsageError
from topla_lc.members.panel import Panel
from topla_lc.members.replay import recorded_members, rereadable
from topla_lc.members.store import SampleStore, without_code
from topla_lc.pipeline.batches import draw_in_batches
from topla_lc.pipeline.runs import Plan, Run
from topla_lc.tasks import Binding, TaskSpec


def samples_beside(path: Path) -> Path:
    path = path.resolve()
    return path.with_name(f"{path.name}.samples.db")


class Collection:
    """Making one checks every row. No call is made before `run`."""

    def __init__(
        self,
        source: Source,
        spec: TaskSpec,
        panel: Panel,
        out: Path,
        progress: bool,
        options: RowOptions,
        binding: Binding,
    ) -> None:
        if out.is_dir() or out.name.lower().removesuffix(".gz").endswith((".csv", ".tsv", ".xlsx")):
            raise UsageError(f"records are JSON Lines: name a .jsonl file for --out, not {out}")
        self._rows, self._panel, self._out = rereadable(source, True, progress, options), panel, out
        spec = spec.with_form(binding, next(self._rows()))
        self._spec, self._progress = spec.with_choices_from(self._rows()), progress
        self._count = sum(1 for _ in map(self._request, self._rows()))
        self._source, self._options = source, options

    def _check_earlier(self) -> None:
        out, source, options = self._out, self._source, self._options
        self._has_earlier = out.exists() and out.stat().st_size > 0
        is_input = self._has_earlier and isinstance(source, str | Path) and out.samefile(source)
        if is_input and (options.get("column") or options.get("gold_column")):
            raise UsageError(f"the records would replace {out} and rename its columns; name another file")
        if self._has_earlier and not self._can_write_again(is_input):
            raise UsageError(f"{out} holds something that collect did not write; name another file, or delete it")

    def _plan(self, run: Run) -> Plan:
        with Run(SampleStore.scratch_copy(run.store.path) if run.store.path else run.store) as trial:
            self._adopt_samples(trial)
            return trial.plan(self._panel, map(self._request, self._rows()))

    def run(self, run: Run) -> dict[str, Any]:
        """Writes every row, with the outputs that it got. Returns the number of rows, and each member's errors."""
        run.claim(self._out)
        self._check_earlier()
        warn_of_unused(self._rows())
        run.stop_if_dry(self._plan)
        self._adopt_samples(run)
        draw_in_batches(run, self._panel, lambda: map(self._request, self._rows()))
        errors: dict[str, list[str]] = {}
        verdicts = dict(_verdicts(chain(read_records(self._out) if self._has_earlier else (), self._rows())))

        def rows() -> Iterator[dict[str, Any]]:
            jobs = ((record, self._request(record)) for record in self._rows())
            with progress_bar("Collecting", self._count, self._progress) as step:
                for record, outputs in run.ask(self._panel, jobs, strict=True):
                    assert outputs is not None
                    for name, output in outputs.items():
                        if output.errors:
                            errors.setdefault(name, []).append(str(output.errors[0]))
                    yield self._row(record, outputs, run.keys(self._panel, self._request(record)), verdicts)
                    step()

        try:
            write_records(self._out, rows())
        except OSError as error:
            cause = f"cannot write {self._out}: {error.strerror}"
            raise StorageError(f"{cause}. The samples are kept; run it again") from None
        run.note(f"wrote {self._count} rows to {self._out}")
        run.budget.check()
        return {"rows": self._count, "errors": errors}

    def _request(self, record: Record) -> Request:
        return self._spec.task_of(record).build_request(record.as_messages())

    def _can_write_again(self, is_input: bool) -> bool:
        """Whether every output in the earlier file could be written again."""
        kept = {name for record in self._rows() for name in record.outputs} - self._panel.members.keys()
        try:
            return all(
                (is_input or record.outputs)
                and all("request" in one for name, one in _entries(record) if name not in kept)
                for record in read_records(self._out)
            )
        except UsageError:
            return False

    def _adopt_samples(self, run: Run) -> None:
        """Records that `collect` wrote say which request each output answers, so they need not be paid for again."""
        _adopt(self._rows(), run.store)
        if self._has_earlier:
            _adopt(read_records(self._out), run.store)
            kept = {*self._panel.members, *recorded_members(self._rows())}
            if dropped := ", ".join(sorted(recorded_members(read_records(self._out)).keys() - kept)):
                remedy = "their samples are kept; to keep them in the records, name them too"
                warnings.warn(f"{self._out} will no longer hold the outputs of {dropped}: {remedy}", ToplaWarning, 2)

    def _row(
        self, record: Record, outputs: Mapping[str, Output], keys: Mapping[str, str], verdicts: Mapping[str, bool]
    ) -> dict[str, Any]:
        row = {"id": record.id} | dict(record.fields) | {"id": record.id}
        if options := self._spec.task_of(record).fixed_options:
            row["choices"] = list(options)
        if record.messages:
            row["messages"] = messages_json(record.messages)
        row["outputs"] = entries = dict(_entries(record))
        for name, output in outputs.items():
            if verdicts:
                marked = _marked(record, keys[name], output)
                output = replace(output, samples=[replace(one, is_correct=verdicts.get(mark)) for mark, one in marked])
            entries[name] = output_json(output) | {
                "member": self._panel.members[name].describe(),
                "request": keys[name],
            }
        return row


def _verdicts(records: Iterable[Record]) -> Iterator[tuple[str, bool]]:
    """People add them to records after collecting, and collecting again must not lose that work."""
    for record in records:
        for name, entry in _entries(record):
            if "correct" in entry:
                marked = _marked(record, entry.get("request"), record.outputs[name])
                yield from ((mark, sample.is_correct) for mark, sample in marked if sample.is_correct is not None)


def _marked(record: Record, request: str | None, output: Output) -> Iterator[tuple[str, Sample]]:
    """Each sample, with a hash that is the same only for this reply to this row."""
    request = without_code(request) if isinstance(request, str) else None
    for slot, sample in enumerate(output.samples):
        yield digest(str(record.id), request, slot, sample.text, repr(sample.tool_calls), sample.probs), sample


def _adopt(records: Iterable[Record], store: SampleStore) -> None:
    for record in records:
        for name, entry in _entries(record):
            if isinstance(key := entry.get("request"), str) and not store.held(key):
                for slot, sample in enumerate(record.outputs[name].samples):
                    store.add(key, slot, sample)


def _entries(record: Record) -> list[tuple[str, Mapping[str, Any]]]:
    return [(name, entry) for name, entry in (record.fields.get("outputs") or {}).items() if entry]
