"""What every task provides."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import ClassVar


class Task(ABC):
    """What an answer is: how to ask for it, read it, and tell when two are equal.

    Only `read` is required:

        class Verdict(Task):
            def instruction(self):
                return "End with the word 'safe' or 'unsafe'."

            def read(self, reply):
                words = re.findall(r"\\b(?:un)?safe\\b", reply.lower())
                return words[-1] if words else None
    """

    name: ClassVar[str] = "custom"

    def instruction(self) -> str:
        """Text added after the question, to ask for an answer that `read` can find."""
        return ""

    @abstractmethod
    def read(self, reply: str) -> str | None:
        """The answer in a finished reply, or None for no vote. Reasoning blocks are already removed."""

    def read_cut_off(self, reply: str) -> str | None:
        """The answer in a reply that hit the token limit, if it was surely given whole before the cut."""
        return None

    def normalise(self, answer: str) -> str | None:
        """A gold or recorded answer in the form that `read` gives, or None if it is no answer."""
        return answer.strip() or None

    def key(self, answer: str) -> Hashable:
        """Answers with equal keys are one vote."""
        return answer

    def group(self, answers: Sequence[str]) -> list[int]:
        """For each answer, the position of the first that equals it. Override where no key can tell."""
        first: dict[Hashable, int] = {}
        return [first.setdefault(self.key(answer), position) for position, answer in enumerate(answers)]
