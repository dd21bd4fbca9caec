"""Members whose skill can change, for tests of an ensemble's later life."""

import re
from collections import Counter
from zlib import crc32

import numpy as np

from tests.support import Scripted
from topla_lc import Member


class Team:
    def __init__(self, **skills):
        self.skills, self.calls = skills, Counter()

    def reply(self, name, prompt):
        row = int(re.search(r"What is (\d+) plus", prompt)[1])
        rng = np.random.default_rng([row, crc32(name.encode())])
        self.calls[name] += 1
        return f"The answer is {row + 1 + (0 if rng.random() < self.skills[name] else rng.integers(1, 9))}."

    def members(self, names=None, **settings):
        return [
            Member(Scripted(reply=lambda prompt, name=name: self.reply(name, prompt)), name=name, **settings)
            for name in names or self.skills
        ]

    def records(self, start, count):
        rows = questions(start, count)
        outputs = [{name: {"samples": [self.reply(name, row["question"])]} for name in self.skills} for row in rows]
        self.calls.clear()
        return [row | {"outputs": own} for row, own in zip(rows, outputs, strict=True)]


def questions(start, count):
    return [{"id": f"q{n}", "question": f"What is {n} plus 1?", "gold": n + 1} for n in range(start, start + count)]


def without_gold(rows):
    return [{key: value for key, value in row.items() if key != "gold"} for row in rows]
