"""The task whose answer is a few words."""

import re

from topla_lc.tasks.base import Task


class Short(Task):
    """A few words. Answers that differ only in spelling conventions are one vote."""

    name = "short"

    def instruction(self) -> str:
        return 'Think step by step. End with a line of the form "Final answer: <a few words>".'

    def read(self, reply: str) -> str | None:
        return re.split(r"(?i)answer(?::| is)", reply)[-1].strip().rstrip(".") or None

    def key(self, answer: str) -> str:
        return " ".join(re.findall(r"\w+", answer.casefold()))
