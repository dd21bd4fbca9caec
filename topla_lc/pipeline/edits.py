"""Finds what was changed by hand in ensemble.json since it was saved."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from topla_lc._util import digest
from topla_lc.members.changes import shaping
from topla_lc.members.stored import described_in

THE_WHOLE = "the ensemble"
_RULES = ("quorum", "deadline", "abstention")
"""They choose which questions are answered, so they matter only to an error bound."""
_OF_THE_TASK = ("task_settings", "choices", "permute", "form")


def hashes_of(manifest: Mapping[str, Any]) -> dict[str, dict[str, str]]:
    """A hash of each setting that a fit depends on. A copy of the value would be caught by a search and replace."""
    settings = _settings(manifest).items()
    return {who: {key: _hashed(value) for key, value in own.items() if value is not None} for who, own in settings}


def is_bounded(manifest: Mapping[str, Any]) -> bool:
    reports = [manifest["report"], *(point["report"] for point in manifest.get("frontier", {}).get("points", ()))]
    return any("guarantee" in report for report in reports)


def edits_in(manifest: Mapping[str, Any]) -> dict[str, str]:
    """For each model, and for the ensemble itself, a setting that is not as it was saved."""
    has_bound = is_bounded(manifest)
    return {who: key for who, key in _differences(manifest) if has_bound or who != THE_WHOLE or key not in _RULES}


def _hashed(value: Any) -> str:
    return digest(json.loads(json.dumps(value, default=repr), parse_int=float))[:12]  # An editor may write 1.0 as 1.


def _settings(manifest: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    fuser, frontier = (manifest.get("fuser") or {}).get("member"), manifest.get("frontier")
    helpers = {"judge": manifest["judge"], "reader": manifest.get("reader"), "fuser": fuser}
    whole = {key: manifest.get(key) for key in (*_RULES, *_OF_THE_TASK)}
    whole |= {role: True if isinstance(one, dict) else one for role, one in helpers.items()}
    whole |= {"verifier": "verifier" in manifest or None, "guarantee": manifest["report"].get("guarantee")}
    if frontier:
        points = [(one["quorum"], one["abstention"], one["report"].get("guarantee")) for one in frontier["points"]]
        whole["frontier"] = frontier["chosen"], points
    return {who: shaping(described) for who, described in described_in(manifest).items()} | {THE_WHOLE: whole}


def _differences(manifest: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    saved, settings = manifest["as_saved"], _settings(manifest)
    for who, now in hashes_of(manifest).items():
        was = saved.get(who, {})
        if was.get("model") == _hashed(str(settings[who].get("model")).partition("/")[2]):  # It only gained a provider.
            now["model"] = was["model"]
        yield from ((who, key) for key in reversed(now | was) if was and now.get(key) != was.get(key))
