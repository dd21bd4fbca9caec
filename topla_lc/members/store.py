"""Keeps each sample on disk as it arrives, so that no run pays for it again."""

import json
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from topla_lc.data import Call, Sample, Usage
from topla_lc.errors import StorageError

FORMAT_VERSION = 1
_SCHEMA = """
    CREATE TABLE IF NOT EXISTS samples (
        request TEXT NOT NULL, slot INTEGER NOT NULL, sample TEXT NOT NULL, PRIMARY KEY (request, slot))
"""


class SampleStore:
    """An SQLite file, created just before the first call. With no path it is a temporary one."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.Lock()

    @classmethod
    def scratch_copy(cls, path: Path) -> "SampleStore":
        """A store that starts with the file's samples and never changes it."""
        copy = cls(None)
        if path.exists():
            original = cls(path)
            with original._database() as source, copy._database() as target:
                source.backup(target)
            original.close()
        return copy

    def held(self, request: str) -> dict[int, Sample]:
        if self._connection is None and not (self.path and self.path.exists()):
            return {}
        with self._database() as database:
            rows = database.execute("SELECT slot, sample FROM samples WHERE request = ?", (request,)).fetchall()
        return {slot: _decoded(text) for slot, text in rows}

    def open(self) -> None:
        """Fails now, and not after paying, if samples cannot be kept."""
        with self._database():
            pass

    def add(self, request: str, slot: int, sample: Sample) -> None:
        with self._database() as database:
            database.execute("INSERT OR IGNORE INTO samples VALUES (?, ?, ?)", (request, slot, _encoded(sample)))

    def close(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.close()
                self._connection = None

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock:
                if self._connection is None:
                    self._connection = self._connect()
                yield self._connection
        except (sqlite3.Error, OSError) as error:
            raise StorageError(
                f"cannot keep samples in {self.path}: {error}. Those kept so far stay there: make room and run the "
                "same command again, or name another file with --samples"
            ) from None

    def _connect(self) -> sqlite3.Connection:
        if self.path:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        connection = sqlite3.connect(self.path or "", timeout=30, isolation_level=None, check_same_thread=False)
        try:
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise StorageError(f"{self.path} was written by a newer topla-lc; upgrade to read it")
            # Each insert reaches the operating system before it returns, so it outlives a killed process.
            connection.executescript(
                f"PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; {_SCHEMA}; "
                f"PRAGMA user_version = {FORMAT_VERSION}"
            )
        except BaseException:
            connection.close()
            raise
        return connection


def _encoded(sample: Sample) -> str:
    usage = sample.usage
    return json.dumps(
        {
            "text": sample.text,
            "finish": sample.finish,
            "probs": sample.probs,
            "already_read": sample.already_read,
            "usage": [usage.input_tokens, usage.output_tokens, usage.cost],
            "tool_calls": [[call.name, call.arguments] for call in sample.tool_calls],
            "words": sample.words,
            "logprob": sample.logprob,
        }
    )


def _decoded(text: str) -> Sample:
    fields = json.loads(text)
    probs = None if fields["probs"] is None else tuple(fields["probs"])
    usage, calls = Usage(*fields["usage"]), tuple(Call(*call) for call in fields.get("tool_calls", ()))
    text, added = fields["text"], {"words": fields.get("words", ""), "logprob": fields.get("logprob")}
    return Sample(text, fields["finish"], probs, fields["already_read"], usage, tool_calls=calls, **added)
