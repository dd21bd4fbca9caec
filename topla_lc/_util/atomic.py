"""Writes a file whole or not at all, and one run at a time."""

import glob
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from topla_lc.errors import StorageError

# Seconds. Long enough for another run to save, and too short to sit out one that is asking.
_PATIENCE = 2.0
ONLY_ITS_OWNER = 0o600


class BusyError(StorageError):
    """Another process or thread has the lock."""


@contextmanager
def locked(path: Path, *, waits: bool = True) -> Iterator[None]:
    """Reserves `path` for this thread, which may reserve it again. The lock ends with its process, however that ends.

    It makes the missing folders, and removes those that stay empty.
    """
    folder, process = path.parent.resolve(), os.getpid()
    new_folders = [one for one in (folder, *folder.parents) if not one.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / f".{path.name}.lock", is_singleton=True)
    try:
        lock.acquire(timeout=_PATIENCE * waits)
    except Timeout:
        raise BusyError(f"another run is writing {path}; let it finish, or name another place") from None
    try:
        yield
    finally:
        if os.getpid() == process:  # A forked child leaves the lock to its parent.
            with suppress(OSError):
                if lock.lock_counter == 1:  # A waiter sees that the file is gone, and locks a new one.
                    Path(lock.lock_file).unlink()
            lock.release()
            with suppress(OSError):
                for one in new_folders:
                    one.rmdir()


def create_private(path: Path) -> None:
    """An empty file that only its owner can read, for code that writes in place. One that is there is left alone."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        path.resolve().touch(ONLY_ITS_OWNER, exist_ok=False)


@contextmanager
def replacing(path: Path, *, is_private: bool = True) -> Iterator[Path]:
    """Yields a path to write to, which takes the place of `path` if the block ends well.

    A file that is there keeps its mode. A new one can be read only by its owner, unless it holds no private text.
    """
    temporary, process = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial"), os.getpid()
    with locked(path):
        for left_by_a_kill in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.partial"):
            with suppress(OSError):
                left_by_a_kill.unlink()
        try:
            temporary.touch(ONLY_ITS_OWNER if is_private else 0o666, exist_ok=False)
            mode = (path if path.exists() else temporary).stat().st_mode
            yield temporary
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            with suppress(OSError):  # Some file systems have no modes.
                temporary.chmod(mode)
            temporary.replace(path)
        finally:
            if os.getpid() == process:
                temporary.unlink(missing_ok=True)
