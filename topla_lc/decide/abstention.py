"""Rules for leaving a question undecided."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from topla_lc.data import Verdict
from topla_lc.errors import UsageError

RULES = ("min_confidence", "max_entropy", "min_margin", "max_support")
THRESHOLDS = (*RULES, "min_call_confidence")


def measure(rule: str, verdict: Verdict) -> float:
    """What `rule` looks at, in a verdict that has a leader. A joined answer is as doubtful as its worst part."""
    if rule == "min_confidence":
        return verdict.confidence
    if verdict.parts:
        return (min if rule.startswith("min") else max)(measure(rule, part) for part in verdict.parts.values())
    if rule == "max_entropy":
        return verdict.entropy or 0.0
    if rule == "min_margin":
        probs = verdict.distribution
        return float(probs[verdict.leader] - np.delete(probs, verdict.leader or 0).max(initial=0.0))
    # A learned combiner leaves no option at exactly 0, so the support is what members picked or sampled.
    return float(len(verdict.ballot.named))


def sureness(rule: str, verdict: Verdict) -> float:
    """The measure, signed so that more is surer."""
    return measure(rule, verdict) * (1 if rule.startswith("min") else -1)


def outages_in(report: Mapping[str, Any]) -> dict[frozenset[str], float] | None:
    """The thresholds that a report's error bound has for members that are down. None with no bound."""
    if "guarantee" not in report:
        return None
    return {frozenset(one["down"]): one["min_confidence"] for one in report["guarantee"].get("outages", ())}


@dataclass(frozen=True)
class Abstention:
    """A question is answered if it passes every rule that is set. A value on the threshold passes."""

    min_confidence: float | None = None
    max_entropy: float | None = None
    min_margin: float | None = None
    max_support: int | None = None
    min_call_confidence: float | None = None
    """Takes the place of `min_confidence` in the vote on tool calls."""

    def __post_init__(self) -> None:
        for rule, threshold in self.settings().items():
            least, most = (0, 1) if rule.startswith("min") else (int(rule == "max_support"), np.inf)
            if not isinstance(threshold, int | float) or not least <= threshold <= most:
                span = f"from {least} to {most}" if most == 1 else f"{least} or more"
                raise UsageError(f"{rule} must be {span}, not {threshold!r}")

    def settings(self) -> dict[str, Any]:
        return {rule: threshold for rule, threshold in vars(self).items() if threshold is not None}

    def updated(self, **thresholds: Any) -> "Abstention":
        """With the thresholds that are not None."""
        return replace(self, **{rule: value for rule, value in thresholds.items() if value is not None})

    def under(self, confidence_rule: str) -> "Abstention":
        """The rules for a task that has this threshold for its confidence."""
        if self.min_call_confidence is None:
            return self
        return replace(self.updated(min_confidence=getattr(self, confidence_rule)), min_call_confidence=None)

    def looser_than(self, other: "Abstention") -> str | None:
        """The first of the other's rules under which it could answer more."""
        for rule, was in other.settings().items():
            now = getattr(self, rule)
            if now is None or (now < was if rule.startswith("min") else now > was):
                return rule
        return None

    def objection(self, verdict: Verdict) -> str | None:
        for rule in RULES:
            if (threshold := getattr(self, rule)) is not None:
                value, is_floor = measure(rule, verdict), rule.startswith("min")
                if value < threshold - 1e-9 if is_floor else value > threshold + 1e-9:
                    own = f"the {rule[4:]} is {value:.3g}, {'below' if is_floor else 'above'} {threshold:.3g}"
                    of_parts = ((name, self.objection(part)) for name, part in verdict.named_parts())
                    return next((f"for {name}, {reason}" for name, reason in of_parts if reason), own)
        return None
