"""Keeps members' calls out of LiteLLM's log of calls, where that would be wasted or wrong."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import Any

_READERS = (
    "callbacks",
    "success_callback",
    "failure_callback",
    "_async_success_callback",
    "_async_failure_callback",
    "max_budget",
)


def is_read(litellm: Any, arguments: Any) -> bool:
    """Whether anything would read the record of a call with these arguments."""
    return any(getattr(litellm, name, None) or name in arguments for name in _READERS)


@contextmanager
def unlogged(wanted: bool = True) -> Iterator[None]:
    """Inside, LiteLLM takes calls for parts of another, and builds no record of them."""
    switch = _switch()
    token = switch.set(wanted or switch.get())
    try:
        yield
    finally:
        switch.reset(token)


@cache
def _switch() -> ContextVar[bool]:
    switch = ContextVar("unread", default=False)
    with suppress(ImportError, AttributeError):  # It is private to LiteLLM. Without it, calls are only logged.
        switch = importlib.import_module("litellm._internal_context").is_internal_call
    return switch
