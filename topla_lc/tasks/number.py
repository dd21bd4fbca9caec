"""The task whose answer is a number."""

import re
from decimal import Decimal

from topla_lc.tasks.base import Task

_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")


class Number(Task):
    """A number or a LaTeX expression. Equal values are one vote."""

    name = "number"

    def instruction(self) -> str:
        return 'Think step by step. End with a line of the form "Final answer: <number>".'

    def read(self, reply: str) -> str | None:
        numbers = _NUMBER.findall(reply.replace(",", ""))
        return self.normalise(numbers[-1]) if numbers else None

    def normalise(self, answer: str) -> str | None:
        plain = answer.strip().replace(",", "").lstrip("$")
        return f"{Decimal(plain).normalize():f}" if _NUMBER.fullmatch(plain) else answer.strip() or None
