"""A report's objects by field, or its calls by tool, as the terminal and the page both show them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

RIVALS = {"vote": "plain vote", "best_member": "best member"}
_EQUAL_WITHIN = 0.02
_MOST_TRUSTED = 2
_ABOUT = {
    "field": "The count is of the gold's values and those that the ensemble invents. An invented value is wrong.",
    "tool": "A row belongs to the tools that its gold calls or, if it has no gold, to those that the ensemble calls.",
}


@dataclass(frozen=True)
class Breakdown:
    noun: str
    held_title: str
    """For the share that is not acted on."""
    sections: Mapping[str, Mapping[str, Any]]
    """The most frequent first."""
    best_member: str | None

    @property
    def about(self) -> str:
        return _ABOUT[self.noun]

    @property
    def shares(self) -> dict[str, str]:
        """The titles of the rates that some section has, by key."""
        titles = {"accuracy": "ensemble", **RIVALS, "review": self.held_title}
        return {key: f"{title} %" for key, title in titles.items() if self._has(key)}

    @property
    def has_trust(self) -> bool:
        return any(len(one["trust"] or ()) > 1 for one in self.sections.values())

    def _has(self, key: str) -> bool:
        return any(one[key] is not None for one in self.sections.values())

    def trusted(self, section: str) -> dict[str, float]:
        """The members with most weight. Empty if none stands out."""
        trust = self.sections[section]["trust"] or {}
        least = min(trust.values(), default=0.0)
        return {name: share for name, share in list(trust.items())[:_MOST_TRUSTED] if share > least + _EQUAL_WITHIN}

    def lag(self, section: str, key: str) -> float:
        """How far the ensemble is behind one of the RIVALS. 0 for any other key."""
        one = self.sections[section]
        return max(0.0, round(float(one[key] - one["accuracy"]), 9)) if key in RIVALS and one[key] else 0.0

    def losses(self, rival: str) -> list[str]:
        """The sections in which the rival is ahead, the one that costs most mistakes first."""
        behind = [name for name in self.sections if self.lag(name, rival)]
        return sorted(behind, key=lambda name: -self.lag(name, rival) * self.sections[name]["count"])


def breakdown_of(report: Mapping[str, Any]) -> Breakdown | None:
    for key, noun, held_title in (("fields", "field", "to review"), ("tools", "tool", "undecided")):
        if report.get(key):
            return Breakdown(noun, held_title, report[key], report["best_member"])
    return None
