"""Withdraws what a fit promised, once a loaded ensemble calls other models or samples otherwise."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from topla_lc.errors import ToplaWarning
from topla_lc.pipeline.ensemble import Ensemble


def after_replacing(ensemble: Ensemble, changed: Mapping[str, str]) -> Ensemble:
    """Without its guarantee, and with a note that is saved with it, if any model has a `changed` setting."""
    if not changed or "method" not in ensemble.report:
        return ensemble
    what = ", ".join(f"{name} has another `{setting}`" for name, setting in changed.items())
    bound = ", and the error bound is withdrawn" * ("guarantee" in ensemble.report)
    note = f"{what} than at the fit, so the scores and the confidence may be off{bound}; fit it again"
    warnings.warn(note, ToplaWarning, stacklevel=4)
    ensemble = ensemble.without_guarantee()
    if frontier := ensemble.frontier:
        frontier = replace(frontier, shared_report=_noted(frontier.shared_report, note))
    return replace(ensemble, report=_noted(ensemble.report, note), frontier=frontier)


def _noted(report: Mapping[str, Any], note: str) -> dict[str, Any]:
    return {**report, "notes": [*report.get("notes", ()), note]}
