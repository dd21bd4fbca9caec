"""Tells a member that runs a user's code from one that ran other code, so that each gets its own kept samples."""

import sys
import weakref
from contextlib import suppress
from typing import Any, NamedTuple

from topla_lc._util import digest
from topla_lc.members.code_hash import Code, is_users_own
from topla_lc.members.fingerprint import fingerprint_within
from topla_lc.members.spec import Member
from topla_lc.members.templates import UNSAVED, saved_prompt


class _Mark(NamedTuple):
    own: str
    released: str | None
    """The hash under which release 0.1.0 kept its samples."""


_by_object: dict[int, tuple[str, _Mark]] = {}
"""Each living object's hash without its state when it was last seen, and its mark then."""
_by_state: dict[str, _Mark] = {}
"""The marks of code whose caches a run left in this state. A new object may share a cache with an earlier one."""


class CodeMarks:
    """For one run. What changes in a member during it is the member's doing. What changes between runs is an edit."""

    def __init__(self) -> None:
        self._marks: dict[int, tuple[Any, _Mark | None]] = {}

    def of(self, member: Member) -> str | None:
        """What `with_code` adds to its requests' keys. None if it runs no code of the user's."""
        model = None if isinstance(member.model, str) else self._mark(member.model, is_code=False)
        prompt = self._mark(member.prompt, is_code=True) if member.prompt is not None else None
        if model is None and prompt is None:
            return None
        own = digest([mark and mark.own for mark in (model, prompt)])
        return f"{own}+{(model and model.released) or ''}"

    def close(self) -> None:
        if isinstance(sys.exception(), GeneratorExit):  # It was left half read, and may have been edited since.
            return
        for code, mark in self._marks.values():
            if mark:
                now = Code(code)
                if _by_object.get(id(code)) == (settled := now.without_state(), mark):
                    _by_state[now.with_caches()] = mark
                _remember(code, settled, mark)

    def _mark(self, code: Any, is_code: bool) -> _Mark | None:
        if id(code) not in self._marks:
            is_text = is_code and saved_prompt(code) != UNSAVED
            self._marks[id(code)] = code, None if is_text else _mark_now(code, is_code)
        return self._marks[id(code)][1]


def _mark_now(code: Any, is_code: bool) -> _Mark | None:
    released = None if is_code else fingerprint_within(code)
    if not (is_code or released or is_users_own(type(code).__module__)):
        return None
    now = Code(code)
    then, mark = _by_object.get(id(code), (None, None))
    if (settled := now.without_state()) != then or mark is None:
        whole = now.with_caches()
        mark = _by_state.get(whole) or _Mark(whole, released)
        _remember(code, settled, mark)
    return mark


def _remember(code: Any, settled: str, mark: _Mark) -> None:
    with suppress(TypeError):
        if id(code) not in _by_object:
            weakref.finalize(code, _by_object.pop, id(code), None)
        _by_object[id(code)] = settled, mark
