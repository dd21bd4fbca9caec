"""Keeps an idle thread's OpenMP workers from slowing the thread that decodes."""

import ctypes
import os
import sys

_SOFT_PAUSE = 1
_PROCESS = os.getpid()


def release_workers() -> None:
    """For a thread that may have used torch, and now waits for another. It gets new workers when it needs them.

    GNU OpenMP keeps workers for each thread. Once they outnumber the cores, it puts them to sleep between any two
    operations, and on two cores waking them made decoding a quarter slower.
    """
    threads = getattr(sys.modules.get("torch"), "get_num_threads", None)
    # A forked child has its parent's list of workers but not the workers, and would wait for them for ever.
    if sys.platform != "linux" or os.getpid() != _PROCESS or threads is None:
        return
    if threads() > 1 and (pause := getattr(ctypes.CDLL(None), "omp_pause_resource_all", None)):
        pause(_SOFT_PAUSE)
