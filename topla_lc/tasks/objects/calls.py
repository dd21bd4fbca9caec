"""A question that may be answered with tool calls."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from topla_lc.data.request import Request
from topla_lc.data.samples import Call, Output, Usage
from topla_lc.decide.decider import Decider
from topla_lc.pipeline.decision import Decision
from topla_lc.pipeline.fusers.base import Written
from topla_lc.pipeline.question import Question
from topla_lc.tasks.objects.canonical import spelled
from topla_lc.tasks.objects.toolbox import Toolbox
from topla_lc.tasks.objects.vote import CallVote, Proposal, agreement, elect

_OF_THE_ANSWER = ("answers", "unreadable", "unreadable_because")


@dataclass(frozen=True)
class ToolQuestion:
    request: Request
    toolbox: Toolbox
    in_words: Question | None
    """Decides if the vote is for no tool. None where a call is required."""

    def decide(self, decider: Decider, outputs: Mapping[str, Output], written: Written | None = None) -> Decision:
        outcome = elect(decider, CallVote(self.toolbox.free_text), outputs, self.toolbox.read)
        decision, leader = outcome.decision, outcome.leader
        if leader is None:
            wants_words = not any(sample.tool_calls for output in outputs.values() for sample in output.samples)
        else:
            wants_words = decision.sample is not None and not leader.given
        if self.in_words and wants_words:
            return _in_words(self.in_words, decider, outputs, decision, written)
        calls = leader.given if leader else []
        as_json = decision.json | {
            "tool_calls": calls,
            "agreement": _agreement(decision.json, leader) if leader else {},
        }
        made = tuple(Call(call["name"], json.dumps(call["args"])) for call in calls)
        return Decision(as_json, decision.sample and replace(decision.sample, tool_calls=made), decision.usage)


def _agreement(decision: Mapping[str, Any], leader: Proposal) -> dict[str, float]:
    """For each tool the share that called it, and for each argument the share that gave the same."""
    winner, shares = leader.canonical, {}
    for call in leader.given:
        tool = call["name"]
        shares[tool] = agreement(decision, partial(_is_called, tool), winner)
        for name in call["args"]:
            shares[f"{tool}.{name}"] = agreement(decision, partial(_values_of, tool, name), winner)
    return shares


def _is_called(tool: str, calls: Mapping[str, Any]) -> bool:
    return tool in calls


def _values_of(tool: str, argument: str, calls: Mapping[str, Any]) -> list[str]:
    return sorted(spelled(arguments.get(argument)) for arguments in calls.get(tool, ()))


def _in_words(
    question: Question, decider: Decider, outputs: Mapping[str, Output], on_tools: Decision, written: Written | None
) -> Decision:
    """The vote on tools has counted what was spent and, if anyone voted in it, has met the quorum."""
    worded = {
        name: Output([replace(sample, usage=Usage()) for sample in output.samples if not sample.tool_calls])
        for name, output in outputs.items()
    }
    quorum = 1 if on_tools.sample else decider.quorum
    answer = question.decide(replace(decider, quorum=quorum, pacer=None), worded, written)
    usage, first = on_tools.usage + answer.usage, on_tools.json
    members = {
        name: member | {key: answer.json["members"][name][key] for key in _OF_THE_ANSWER}
        for name, member in first["members"].items()
    }
    tool_vote = {
        "confidence": first["confidence"],
        "distribution": first["distribution"],
        "members": {name: {key: member[key] for key in _OF_THE_ANSWER} for name, member in first["members"].items()},
    }
    totals = {"calls": first["calls"], "missing": first["missing"], "cost": usage.cost, "members": members}
    confidence = min(answer.json["confidence"], first["confidence"] if on_tools.sample else 1.0)
    as_json: dict[str, Any] = (
        answer.json | totals | {"confidence": confidence, "tool_calls": [], "tool_vote": tool_vote}
    )
    return Decision(as_json, answer.sample, usage, answer.case)
