"""The task whose answer is a list of tool calls."""

import json
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import methodcaller
from typing import Any

from langchain_core.messages import HumanMessage

from topla_lc.data import Call, Output, Request, Sample, Verdict, Votes
from topla_lc.tasks.base import Handover, Task
from topla_lc.tasks.objects.canonical import Path, spelled, without
from topla_lc.tasks.objects.json_task import JsonTask
from topla_lc.tasks.objects.toolbox import Toolbox

_NO_CALL = "[]"


class ToolCalls(JsonTask):
    """The tools are voted on first, and then their arguments.

    Args:
        in_words: The task that decides if the vote is for no tool. None where a call is required.
    """

    name = "tools"

    def __init__(self, toolbox: Toolbox, in_words: Task | None) -> None:
        super().__init__(toolbox.free_text)
        self.toolbox, self.in_words = toolbox, in_words

    def build_request(self, messages: Sequence[Any], stop: Sequence[str] = ()) -> Request:
        plain, offer = super().build_request(messages, stop), self.toolbox.offer
        if self.in_words:
            # The instruction joins the user's last message. After a tool's result, some providers refuse a user's turn.
            ends = [index + 1 for index, turn in enumerate(messages) if isinstance(turn, HumanMessage)]
            end = ends[-1] if ends else len(messages)
            plain = replace(plain, messages=[*self.in_words.build_request(messages[:end]).messages, *messages[end:]])
        return replace(plain, tools=replace(offer, otherwise=plain) if offer.mode == "none" else offer)

    def _value_in(self, sample: Sample) -> list[dict[str, Any]]:
        return self.toolbox.read(sample)

    def _canonical(self, answer: str) -> dict[str, Any]:
        return self.toolbox.canonical(json.loads(answer))

    def _kind(self, canonical: dict[str, Any]) -> Hashable:
        return frozenset(canonical)

    def _spelled_without(self, canonical: dict[str, Any], paths: Collection[Path]) -> str:
        return spelled({tool: sorted(calls, key=spelled) for tool, calls in without(canonical, paths).items()})

    def hand_over(self, verdict: Verdict, outputs: Mapping[str, Output]) -> Handover | None:
        if verdict.answer is None:
            wants_words = not any(sample.tool_calls for output in outputs.values() for sample in output.samples)
        else:
            wants_words = verdict.answer == _NO_CALL and not verdict.objection
        if not wants_words or self.in_words is None:
            return None
        worded = {name: Output([one for one in own.samples if not one.tool_calls]) for name, own in outputs.items()}
        return Handover(self.in_words, worded, "tool_vote")

    def decision_keys(self, verdict: Verdict, votes: Sequence[Votes]) -> Mapping[str, Any]:
        """For each tool the share that called it, and for each argument the share that gave the same."""
        if verdict.answer is None:
            return {"tool_calls": [], "agreement": {}}
        calls, parts = json.loads(verdict.answer), dict[str, Callable[[Any], Any]]()
        for call in calls:
            parts[call["name"]] = methodcaller("__contains__", call["name"])
            parts |= {f"{call['name']}.{name}": partial(_values_of, call["name"], name) for name in call["args"]}
        return {"tool_calls": calls, "agreement": self._agreement(verdict.answer, votes, parts)}

    def compose_reply(self, answer: str, sample: Sample | None) -> Sample:
        calls = tuple(Call(call["name"], json.dumps(call["args"])) for call in json.loads(answer))
        return replace(super().compose_reply("", sample), tool_calls=calls)


def _values_of(tool: str, argument: str, calls: Mapping[str, Any]) -> Any:
    return sorted(spelled(arguments.get(argument)) for arguments in calls.get(tool, ()))
