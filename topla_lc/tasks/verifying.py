"""What a verifier says of one question's answers."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

from langchain_core.messages import BaseMessage


class Finding(NamedTuple):
    passed: bool
    """False after a veto or an error."""
    score: float | None = None
    error: str | None = None


@runtime_checkable
class Verifier(Protocol):
    def findings(self, messages: Sequence[BaseMessage], values: Sequence[Any]) -> list[Finding]: ...


class Verifying:
    """Each distinct answer is verified once, when it is first needed. Its methods block."""

    def __init__(self, verifier: Verifier, messages: Sequence[BaseMessage]) -> None:
        self._verifier, self._messages = verifier, messages
        self.found: dict[Hashable, tuple[str, Finding]] = {}

    def findings(self, keys: Mapping[str, Hashable], value_of: Callable[[str], Any]) -> dict[str, Finding]:
        """Answers with equal `keys` are one."""
        new: dict[Hashable, str] = {}
        for answer, key in keys.items():
            if key not in self.found:
                new.setdefault(key, answer)
        if new:
            found = self._verifier.findings(self._messages, list(map(value_of, new.values())))
            self.found |= zip(new, zip(new.values(), found, strict=True), strict=True)
        return {answer: self.found[key][1] for answer, key in keys.items()}
