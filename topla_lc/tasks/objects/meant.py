"""Tells which of the objects in a reply is its answer."""

from collections.abc import Callable, Sequence
from typing import Any

from topla_lc.tasks.objects.reading import NoVote, Written
from topla_lc.tasks.prose.sentences import caseless
from topla_lc.tasks.stated import reconsiders

_LEAD_IN_CHARS = 500
_REPLACES = caseless(r"\b(?:final|corrected|revised|updated|fixed|answer|output|result)\b[^.\n]*:\W*(?:json\s*)?$")
_SUPPOSES = caseless(r"\b(?:if|had|otherwise|example|e\.g)\b[^.\n]*\W*(?:json\s*)?$")


def meant_object(found: Sequence[Written], validated: Callable[[dict[str, Any]], dict[str, Any]]) -> dict[str, Any]:
    """Those that are set apart go before those in a sentence, and a correction before all. Raises NoVote."""
    for position in range(len(found) - 1, 0, -1):
        if _corrects(found[position].lead_in[-_LEAD_IN_CHARS:]):
            found = found[position:]
            break
    valid: list[dict[str, Any]] = []
    failures: list[NoVote] = []
    for written in _strongest(found):
        if isinstance(written.value, NoVote):  # Before a whole object it is a template; after one, a failed correction.
            valid, failures = [], [written.value]
            continue
        try:
            valid.append(validated(written.value))
        except NoVote as no_vote:
            failures.append(no_vote)
    if not valid:
        raise failures[-1]
    if any(other != valid[0] for other in valid):
        raise NoVote("unreadable", "it holds several different objects")
    return valid[0]


def _strongest(found: Sequence[Written]) -> Sequence[Written]:
    """Being set apart counts for as much as not being an example."""
    marks = [one.is_set_apart + (not _SUPPOSES.search(one.lead_in[-_LEAD_IN_CHARS:])) for one in found]
    best = max(marks)
    return [one for one, mark in zip(found, marks, strict=True) if mark == best]


def _corrects(lead_in: str) -> bool:
    return bool(reconsiders(lead_in) or _REPLACES.search(lead_in)) and not _SUPPOSES.search(lead_in)
