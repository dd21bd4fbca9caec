"""What every judge provides, and its memory of verdicts."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from topla_lc._util import ForkSafeLock
from topla_lc.data import Usage
from topla_lc.errors import MemberError

Pair = tuple[str, str]
"""A premise and a hypothesis, both answers to one question."""

REMEMBERED_VERDICTS = 100_000


@dataclass(frozen=True)
class Verdicts:
    chances: Sequence[float | None]
    """For each pair, the chance that the premise entails the hypothesis. None where the judge gave no verdict."""
    usage: Usage = field(default_factory=Usage)
    calls: int = 0
    """Replies drawn from a chat model."""
    errors: Sequence[MemberError] = ()


class Judge(ABC):
    """Tells whether one answer entails another. Only `weigh` is required. Threads may share a judge."""

    unlike_pairs = 200
    """The most pairs of answers that do not look alike that one grouping puts to it."""

    def __init__(self) -> None:
        self._remembered: OrderedDict[bytes, float] = OrderedDict()
        self._remembering = ForkSafeLock()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_remembered", "_remembering")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Judge.__init__(self)
        vars(self).update(state)

    def prepare(self) -> None:  # noqa: B027
        """Load what it needs, and raise UsageError if its name is wrong. It blocks."""

    def describe(self) -> str | dict[str, Any] | None:
        """JSON without credentials that `build_judge` takes back, or None for an object."""
        return None

    @abstractmethod
    def weigh(self, question: str, pairs: Sequence[Pair]) -> Verdicts:
        """Fresh verdicts on distinct pairs, judged together."""

    def verdicts(self, question: str, pairs: Sequence[Pair]) -> Verdicts:
        """Like `weigh`, but recent verdicts are recalled and cost nothing."""
        keys = {pair: _digest(question, pair) for pair in pairs}
        chances: dict[Pair, float | None] = {}
        with self._remembering:
            for pair, key in keys.items():
                if key in self._remembered:
                    self._remembered.move_to_end(key)
                    chances[pair] = self._remembered[key]
        new = [pair for pair in keys if pair not in chances]
        fresh = self.weigh(question, new) if new else Verdicts(())
        with self._remembering:
            for pair, chance in zip(new, fresh.chances, strict=True):
                chances[pair] = chance
                if chance is not None:
                    self._remembered[keys[pair]] = chance
            while len(self._remembered) > REMEMBERED_VERDICTS:
                self._remembered.popitem(last=False)
        return replace(fresh, chances=[chances[pair] for pair in pairs])


def _digest(question: str, pair: Pair) -> bytes:
    """Of fixed size, so that long prompts are not kept alive."""
    return hashlib.blake2b(json.dumps([question, *pair]).encode(), digest_size=16).digest()
