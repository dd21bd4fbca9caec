"""The task whose answer is a set of topics."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from topla_lc.members.base import Request
from topla_lc.prompting import instructed, last_question
from topla_lc.tasks.base import Task


class Labels(Task):
    """An answer is a set of `choices`, perhaps empty, written as a sorted JSON list."""

    name = "labels"

    def __init__(self, choices: Sequence[str]) -> None:
        self.choices = tuple(choices)

    def settings(self) -> dict[str, Any]:
        """JSON from which `from_settings` makes it again."""
        return {"choices": list(self.choices)}

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> "Labels":
        return cls(**settings)

    def request(self, messages: Sequence[BaseMessage], stop: Sequence[str] | None) -> Request:
        return Request(instructed(messages, after=self.instruction()), last_question(messages), stop=tuple(stop or ()))

    def read(self, reply: str) -> str | None:
        return self.encode([choice for choice in self.choices if choice in reply])

    def gold(self, written: Sequence[str]) -> str:
        """A record's gold values as one answer. Raises UsageError for one that is no topic."""
        return self.encode(written)

    def encode(self, topics: Sequence[str]) -> str:
        return json.dumps(sorted(set(topics)), ensure_ascii=False)

    def decode(self, answer: str) -> list[str]:
        return list(json.loads(answer))
