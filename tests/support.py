"""Stand-in members and made-up records, shared by the tests."""

import json
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from pydantic import Field

from topla_lc import cli


class Scripted(BaseChatModel):
    """Replies by a function of the last message's text. It has no async code, like many real ones."""

    reply: Callable[[str], Any]
    prompts: list = Field(default_factory=list)
    seed: int | None = None

    @property
    def _llm_type(self):
        return "scripted"

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        self.prompts.append((messages, stop, self.seed))
        reply = self.reply(messages[-1].text)
        if not isinstance(reply, AIMessage):
            usage = {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10}
            reply = AIMessage(reply, usage_metadata=usage, response_metadata={"model_name": "scripted"})
        return ChatResult(generations=[ChatGeneration(message=reply)])


def says(*replies, name=None):
    """A member that gives these replies in turn, over and over. An exception is raised."""
    turns = iter(range(10**9))

    def reply(_):
        reply = replies[next(turns) % len(replies)]
        if isinstance(reply, Exception):
            raise reply
        return reply

    return Scripted(reply=reply, name=name)


def decision(message):
    return message.response_metadata["ensemble"]


def number_records(rows, skills, seed=0, k=1, start=0):
    """Members that are right with their own chance, and independently wrong otherwise."""
    rng = np.random.default_rng(seed)
    return [
        {
            "id": f"q{row}",
            "question": f"What is {row} plus 1?",
            "gold": str(row + 1),
            "outputs": {
                name: {
                    "samples": [
                        f"The answer is {row + 1 + (0 if rng.random() < skill else rng.integers(1, 6))}."
                        for _ in range(k)
                    ]
                }
                for name, skill in skills.items()
            },
        }
        for row in range(start, start + rows)
    ]


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_jsonl(text):
    return [json.loads(line) for line in text.splitlines()]


class Topla:
    """Runs the command in this process."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *arguments, status=0):
        actual = cli.run([str(argument) for argument in arguments])
        self.out, self.err = self._capsys.readouterr()
        assert actual == status, self.err
        return self.out

    def refuses(self, *arguments):
        """The one line that a mistake gets."""
        assert self(*arguments, status=2) == ""
        (line,) = self.err.splitlines()
        return line


def start_topla(*arguments, **options):
    command = [sys.executable, "-m", "topla_lc", *map(str, arguments)]
    return subprocess.Popen(command, **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options})
