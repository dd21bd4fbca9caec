"""What the votes on an answer, or on one of its parts, come to."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from topla_lc._util import Floats
from topla_lc.data.ballot import Ballot

WHOLE = ""
"""The name of the only part of an answer that is not split."""


def entropy_of(support: Floats) -> float:
    """In nats."""
    probs = support[support > 0] / support.sum()
    return abs(float(probs @ np.log(probs)))


@dataclass(slots=True)
class Verdict:
    ballot: Ballot
    support: Floats
    """(candidates,): the combiner's scores."""
    leader: int | None
    """The top candidate. None if there is no vote."""
    confidence: float = 0.0
    entropy: float | None = None
    objection: str | None = None
    """Why the leading answer is not given."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """Further keys for the decision."""
    composed: str | None = None
    """An answer that is given in the leader's place: a fuser's text, or the parts' winners joined."""
    composed_backing: float | None = None
    """How much of that answer a member's samples hold, on average."""
    parts: Mapping[str, "Verdict"] = field(default_factory=dict)
    """The verdicts that it was joined from, by the parts' names."""

    @property
    def answer(self) -> str | None:
        """The leading answer, given or not."""
        return None if self.leader is None else self.composed or self.ballot.candidates[self.leader]

    @property
    def distribution(self) -> Floats:
        return self.support / float(self.support.sum() or 1.0)

    @property
    def by_part(self) -> Mapping[str, "Verdict"]:
        return self.parts or {WHOLE: self}
