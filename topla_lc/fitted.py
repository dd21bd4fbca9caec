"""All that an ensemble knows besides how to call its members."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from topla_lc.combine.central import Central
from topla_lc.combine.vote import PlainVote
from topla_lc.decision import Decider
from topla_lc.framing import Framing
from topla_lc.tasks import Text


@dataclass(frozen=True)
class Fitted:
    framing: Framing
    decider: Decider
    pool: Mapping[str, int]
    """The K of each member that the team was chosen from."""
    report: Mapping[str, Any] = field(default_factory=dict)
    seen: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, dtype=np.int64))
    """Fingerprints of the rows that it learned from, which no later score may count."""

    @classmethod
    def untrained(cls, framing: Framing, pool: Mapping[str, int], quorum: int) -> "Fitted":
        combiner = Central() if framing.name == Text.name else PlainVote()
        return cls(framing, Decider(tuple(pool), combiner, quorum=quorum), pool)
