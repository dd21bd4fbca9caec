"""Asks a pool a file of questions, and writes the records."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from topla_lc.data.record import Record, output_json
from topla_lc.data.record_files import read_records, write_records
from topla_lc.data.samples import Output
from topla_lc.errors import StorageError, UsageError
from topla_lc.members.panel import Panel
from topla_lc.pipeline.runs import Run
from topla_lc.tasks import Choice
from topla_lc.tasks.framing import Framing


def check_overwrite(out: Path, questions: Path, rows: Iterable[Record], panel: Panel) -> None:
    """Refuses to replace outputs that `collect` could not write again."""
    if out.is_dir() or out.name.lower().removesuffix(".gz").endswith((".csv", ".tsv", ".xlsx")):
        raise UsageError(f"records are JSON Lines: name a .jsonl file for --out, not {out}")
    if not out.exists() or not out.stat().st_size:
        return
    is_input = out.samefile(questions)
    kept = {name for record in rows for name in record.outputs}
    try:
        is_replaceable = all(
            (is_input or record.outputs)
            and all("request" in entry for name, entry in _entries(record) if name in panel.members or name not in kept)
            for record in read_records(out)
        )
    except UsageError:
        is_replaceable = False
    if not is_replaceable:
        raise UsageError(f"{out} holds something that collect did not write; name another file, or delete it")


def samples_beside(path: Path) -> Path:
    path = path.resolve()
    return path.with_name(f"{path.name}.samples.db")


def adopt_samples(records: Iterable[Record], run: Run) -> None:
    """Records that `collect` wrote say which request each output answers, so they need not be bought again."""
    for record in records:
        for name, entry in _entries(record):
            if isinstance(key := entry.get("request"), str) and not run.store.held(key):
                for slot, sample in enumerate(record.outputs[name].samples):
                    run.store.add(key, slot, sample)


def collect(
    records: Iterable[Record], framing: Framing, panel: Panel, run: Run, out: Path, on_row: Callable[[], None]
) -> dict[str, list[str]]:
    """Writes every row, with the outputs that it got. Returns each member's errors."""
    errors: dict[str, list[str]] = {}

    def rows() -> Iterator[dict[str, Any]]:
        jobs = ((record, framing.request_of(record)) for record in records)
        for record, outputs in run.ask(panel, jobs, strict=True):
            assert outputs is not None
            for name, output in outputs.items():
                if output.errors:
                    errors.setdefault(name, []).append(str(output.errors[0]))
            yield _row(record, framing, panel, outputs, run.keys(panel, framing.request_of(record)))
            on_row()

    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        write_records(out, rows())
    except OSError as error:
        raise StorageError(f"cannot write {out}: {error.strerror}. The samples are kept; run it again") from None
    return errors


def _row(
    record: Record, framing: Framing, panel: Panel, outputs: Mapping[str, Output], keys: Mapping[str, str]
) -> dict[str, Any]:
    row = {"id": record.id} | dict(record.fields) | {"id": record.id}
    if isinstance(task := framing.task_of(record), Choice):
        row["choices"] = list(task.choices)
    row["outputs"] = dict(_entries(record)) | {
        name: output_json(output) | {"member": panel.members[name].describe(), "request": keys[name]}
        for name, output in outputs.items()
    }
    return row


def _entries(record: Record) -> list[tuple[str, Mapping[str, Any]]]:
    return [(name, entry) for name, entry in (record.fields.get("outputs") or {}).items() if entry]
