"""Keeps an idle thread's OpenMP workers from slowing the thread that decodes."""

import ctypes
import os
import sys
from pathlib import Path

_SOFT_PAUSE = 1
_PROCESS = os.getpid()
_STAT = Path("/proc/self/stat")
_FORKED_WITHOUT_EXEC = 0x40


def release_workers() -> None:
    """For a thread that may have used torch, and now waits for another. It gets new workers when it needs them.

    GNU OpenMP keeps workers for each thread. Once they outnumber the cores, it puts them to sleep between any two
    operations, and on two cores waking them made decoding a quarter slower.
    """
    threads = getattr(sys.modules.get("torch"), "get_num_threads", None)
    if threads is None or threads() == 1 or not _STAT.exists() or _is_forked():
        return
    if pause := getattr(ctypes.CDLL(None), "omp_pause_resource_all", None):
        pause(_SOFT_PAUSE)


def _is_forked() -> bool:
    """Such a child has its parent's list of workers but not the workers, and would wait for them for ever."""
    flags = int(_STAT.read_bytes().rpartition(b")")[2].split()[6])
    # The flag shows a fork from before this import, and the id one on a kernel that reports no flags.
    return os.getpid() != _PROCESS or bool(flags & _FORKED_WITHOUT_EXEC)
