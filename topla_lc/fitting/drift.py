"""Tells whether an ensemble now behaves otherwise than it did, and which member moved."""

from collections.abc import Mapping, Sequence
from math import sqrt
from typing import Any

from scipy.special import stdtr

from topla_lc.data import Record
from topla_lc.errors import UsageError
from topla_lc.fitting.baseline import EXPLORED, behaviour_of
from topla_lc.fitting.examples import FEWEST_QUESTIONS, as_they_come
from topla_lc.fitting.sampling import sample_all
from topla_lc.members.replay import recorded_outputs
from topla_lc.pipeline.case import Case
from topla_lc.pipeline.ensemble import Ensemble
from topla_lc.pipeline.job import Job

_FALSE_ALARMS = 0.02
"""For all the measures together. It is kept low, as every window meets the same few rows of the fit."""
_FEWEST_ROWS = 5
_LEAST_SHIFT, _LEAST_SHARE_OF_A_COST = 0.03, 0.1
"""Among very many rows, a shift too small to matter would be significant."""
_SHARE_OF_THE_LARGEST_SHIFT = 0.7
NO_BASELINE = (
    "the ensemble has no baseline, as it is not fitted or was saved by the first release: "
    "give records from a time when it worked well, as `reference` or --reference"
)


def drift_of(
    job: Job, ensemble: Ensemble, records: Sequence[Record], reference: Sequence[Record] | None
) -> dict[str, Any]:
    if reference is None and "baseline" not in ensemble.report:
        raise UsageError(NO_BASELINE)
    windows = [_as_recorded(ensemble, own) for own in (records, reference) if own is not None]
    sample_all(job, *((ensemble.with_helpers({"fuser": None}), cases) for cases in windows))
    now, *given = (behaviour_of(ensemble.decider, cases) for cases in windows)
    then = given[0] if given else ensemble.report["baseline"]
    changes = changes_between(then, now)
    return {
        "drifted": any(one["moved"] for one in changes),
        "members": moved_members(changes),
        "rows": now["rows"],
        "baseline": "reference" if given else "fit",
        "baseline_rows": then["rows"],
        "changes": changes,
    }


def _as_recorded(ensemble: Ensemble, records: Sequence[Record]) -> list[Case]:
    cases = as_they_come(records, ensemble.spec, ensemble.panel.members)
    for case in cases:
        ensemble.check_row(case)
        if case.owed:  # What was recorded is the very thing to look at.
            case.owed = set()
            case.add(recorded_outputs(case.record, ensemble.panel.members))
    if (count := len({case.repeat_key for case in cases})) < FEWEST_QUESTIONS:
        raise UsageError(f"{count} distinct questions are too few to show drift; give at least {FEWEST_QUESTIONS}")
    return cases


def changes_between(then: Mapping[str, Any], now: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A two-sample t test of each measure that both have, with Bonferroni's correction."""
    earlier = {(one["measure"], one["member"]): one for one in then["measures"] if one["rows"] >= _FEWEST_ROWS}
    if then["abstention"] != now["abstention"]:  # The user's own change.
        earlier.pop(("undecided", None), None)
    later = {(one["measure"], one["member"]): one for one in now["measures"] if one["rows"] >= _FEWEST_ROWS}
    changes = []
    for measure, member in (shared := [key for key in later if key in earlier]):
        old, new = earlier[measure, member], later[measure, member]
        least = _LEAST_SHARE_OF_A_COST * old["mean"] if measure in ("calls", "cost") else _LEAST_SHIFT
        chance = min(1.0, _p_value(old, new) * len(shared))
        moved = chance < _FALSE_ALARMS and abs(new["mean"] - old["mean"]) > least
        changes.append(
            {"measure": measure, "member": member, "then": old["mean"], "now": new["mean"], "p": chance, "moved": moved}
        )
    return changes


def _p_value(old: Mapping[str, Any], new: Mapping[str, Any]) -> float:
    """Rare events make either estimate of the noise too small in a short window, so the larger one is taken."""
    counts, shift = (old["rows"], new["rows"]), new["mean"] - old["mean"]
    apart = old["variance"] / (counts[0] - 1) + new["variance"] / (counts[1] - 1)
    together = (counts[0] * old["variance"] + counts[1] * new["variance"]) / (counts[0] * counts[1]) + shift**2 / sum(
        counts
    )
    noise = sqrt(max(apart, together))
    return float(2 * stdtr(min(counts) - 1, -abs(shift) / noise)) if noise else 1.0


def moved_members(changes: Sequence[Mapping[str, Any]]) -> list[str]:
    """When one member moves, the others agree with it less, but by less. When all move alike, the questions have."""
    named = [one["member"] for one in changes if one["moved"] and one["measure"] in ("failed", "unreadable")]
    for measure in (EXPLORED, "agreement"):
        own = [one for one in changes if one["measure"] == measure]
        if moved := {one["member"]: abs(one["now"] - one["then"]) for one in own if one["moved"]}:
            most = [name for name, shift in moved.items() if shift >= _SHARE_OF_THE_LARGEST_SHIFT * max(moved.values())]
            named += most if len(most) <= max(2, len(own) / 2) else []
            break
    return list(dict.fromkeys(named))
