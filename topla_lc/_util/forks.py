"""Renews what a forked child cannot use: it has its parent's locks and event loop, but none of its other threads."""

import os
import threading
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary


def at_fork(**hooks: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


class RenewedAtFork:
    """An object that makes its locks and queues in `_renew`, which runs now and again in each forked child."""

    def __init__(self) -> None:
        self._renew()
        _living[id(self)] = self

    def _renew(self) -> None:
        raise NotImplementedError


class ForkSafeLock(RenewedAtFork):
    """A thread lock that is free in a forked child, whichever of the parent's threads held it."""

    def _renew(self) -> None:
        self._lock = threading.Lock()

    def locked(self) -> bool:
        return self._lock.locked()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: Any) -> None:
        if self.locked():  # It is not if its holder has forked.
            self._lock.release()


_living = WeakValueDictionary[int, RenewedAtFork]()


def _renew_all() -> None:
    for one in list(_living.values()):
        one._renew()


at_fork(after_in_child=_renew_all)
