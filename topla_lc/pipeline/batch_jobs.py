"""Batch jobs that were submitted and not yet collected. Each has a file in a folder beside the samples."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from topla_lc._util import replacing
from topla_lc.errors import StorageError, one_line
from topla_lc.members.api.batch import CHAT_ROUTE, Line


@dataclass
class BatchJob:
    path: Path
    member: str
    """The digest of its settings."""
    file_id: str
    lines: list[Line]
    route: str
    id: str | None = None
    """None from the upload until the provider's answer is saved. The job may exist all the same."""

    def save(self) -> None:
        fields = {
            "id": self.id,
            "member": self.member,
            "file_id": self.file_id,
            "lines": self.lines,
            "route": self.route,
        }
        try:
            with replacing(self.path) as temporary:
                temporary.write_text(json.dumps(fields))
        except OSError as error:
            raise StorageError(f"cannot keep a batch job in {self.path}: {error.strerror}") from None

    def forget(self) -> None:
        self.path.unlink()
        with suppress(OSError):
            self.path.parent.rmdir()


def jobs_beside(samples: Path) -> Path:
    return samples.with_name(f"{samples.name}.batches")


def open_batches(samples: Path) -> list[BatchJob]:
    return [_loaded(path) for path in sorted(jobs_beside(samples).glob("*.json"))]


def _loaded(path: Path) -> BatchJob:
    try:
        fields = json.loads(path.read_text())
        lines, route = [Line(*line) for line in fields["lines"]], fields.get("route", CHAT_ROUTE)
        return BatchJob(path, fields["member"], fields["file_id"], lines, route, fields["id"])
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise StorageError(f"cannot read the batch job in {path}: {one_line(error)}; delete it to pay again") from None
