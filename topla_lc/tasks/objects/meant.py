"""Tells which of the objects in a reply is its answer."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from topla_lc.tasks.objects.reading import NoVote, Written
from topla_lc.tasks.stated import reconsiders

_LEAD_IN_CHARS = 500
_REPLACES = re.compile(
    r"\b(?:final|corrected|revised|updated|fixed|answer|output|result)\b[^.\n]*\W*(?:json\s*)?$", re.I
)
_SUPPOSES = re.compile(r"\b(?:if|would|example|e\.g)\b", re.IGNORECASE)


def meant_object(found: Sequence[Written], validated: Callable[[dict[str, Any]], dict[str, Any]]) -> dict[str, Any]:
    """Those that are set apart go before those in a sentence, and a correction before all. Raises NoVote."""
    for position in range(len(found) - 1, 0, -1):
        if _corrects(found[position].lead_in[-_LEAD_IN_CHARS:]):
            found = found[position:]
            break
    valid: list[dict[str, Any]] = []
    failures: list[NoVote] = []
    for written in [one for one in found if one.is_set_apart] or found:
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


def _corrects(lead_in: str) -> bool:
    return bool(reconsiders(lead_in) or _REPLACES.search(lead_in)) and not _SUPPOSES.search(lead_in)
