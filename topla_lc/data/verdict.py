"""What the votes on an answer, or on one of its parts, come to."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from topla_lc._util import Floats
from topla_lc.data.ballot import Ballot

WHOLE = ""
"""The name of the only part of an answer that is not split."""


def entropy_of(support: Floats) -> float:
    """In nats."""
    if len(support) == 1:
        return 0.0
    probs = support[support > 0] / support.sum()
    return abs(float(probs @ np.log(probs)))


class Field(NamedTuple):
    """A leaf of an answer that can be acted on, or reviewed, apart from the others. Or one that it leaves out."""

    parts: Sequence[str]
    """The votes that decided it. Free text has none."""
    value: Any = None
    is_given: bool = True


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
    fields: Mapping[str, Field] = field(default_factory=dict)
    """By their paths in the answer. With any, the answer is as sure as the weakest of them."""

    def led_by(self, leader: int) -> "Verdict":
        return replace(self, leader=leader, confidence=min(1.0, float(self.support[leader]) * self.ballot.turnout))

    def weakest_of(self, one: Field) -> "Verdict | None":
        parts = map(self.parts.__getitem__, one.parts)
        return min(parts, key=lambda part: (not part.objection, part.confidence), default=None)

    def named_parts(self) -> Iterator[tuple[str, "Verdict"]]:
        """As the user knows them."""
        yield from ((path, self.parts[name]) for path, one in self.fields.items() for name in one.parts)
        yield from () if self.fields else self.parts.items()

    @property
    def answer(self) -> str | None:
        """The leading answer, given or not."""
        return None if self.leader is None else self.composed or self.ballot.candidates[self.leader]

    @property
    def distribution(self) -> Floats:
        return self.support / float(self.support.sum() or 1.0)
