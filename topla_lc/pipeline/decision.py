"""From members' outputs to the decision that users see. docs/reference.md describes its keys."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from topla_lc.data.ballot import Votes, read_votes, team_votes
from topla_lc.data.request import Request
from topla_lc.data.samples import Output, Sample, Usage
from topla_lc.decide.combiners.base import Verdict
from topla_lc.decide.decider import Decider
from topla_lc.errors import EnsembleError, MemberError
from topla_lc.pipeline.fusers.base import Case, Fuser, Written, replies_of
from topla_lc.tasks import Choice, Task, Text
from topla_lc.tasks.labels.task import Labels
from topla_lc.tasks.meaning.task import ByMeaning


@dataclass(frozen=True)
class Decision:
    json: dict[str, Any]
    sample: Sample | None
    """A reply that reached the winning answer, if a member wrote one."""
    usage: Usage
    case: Case | None = None
    """If set, the decision is not final: decide again, with what the fuser writes for this."""


def decide(
    decider: Decider,
    task: Task,
    outputs: Mapping[str, Output],
    request: Request | None = None,
    written: Written | None = None,
) -> Decision:
    """Raises EnsembleError if fewer members than the quorum replied at all. Only a fuser needs the `request`."""
    team = {name: outputs.get(name) or Output() for name in decider.team}
    if decider.pacer and all(output.asked is None for output in team.values()):
        asked, rounds = decider.replay(task, [read_votes(task, output) for output in team.values()])
        team = {name: replace(team[name].first(n), asked=n, rounds=rounds) for name, n in zip(team, asked, strict=True)}
    _check_quorum(team, decider.quorum)
    replies = list(team.values())
    votes = team_votes(task, replies)
    verdict = decider.judge(task, votes, written)
    usage = Usage.total(output.usage for output in replies)
    helpers, case = {}, None
    if decider.fuser:
        usage += written.usage if written else Usage()
        helpers["fuser"] = _fuser_json(decider.fuser, written)
        if written is None and decider.wants_fuser(verdict, votes):
            case = Case(task, request or Request(()), replies_of(task, replies, votes))
    if isinstance(task, ByMeaning):
        usage += task.usage
        helpers["judge"] = {"calls": task.calls, "cost": task.usage.cost, "errors": list(map(str, task.errors))}
    members = {name: _member_json(task, team[name], cast) for name, cast in zip(team, votes, strict=True)}
    as_json = _verdict_json(task, verdict) | _totals(team, usage) | {"members": members} | helpers
    if verdict.written and not verdict.objection:
        return Decision(as_json, Sample(verdict.written, already_read=True), usage)
    return Decision(as_json, _spokesman(verdict, replies, votes), usage, case)


def failure_json(error: EnsembleError, outputs: Mapping[str, Output]) -> dict[str, Any]:
    """A row of batch output for a question that got no decision."""
    return {
        "status": "error",
        "answer": None,
        "letter": None,
        "confidence": 0.0,
        "distribution": {},
        "entropy": None,
        "reason": str(error),
        **_totals(outputs, Usage.total(output.usage for output in outputs.values())),
        "members": {name: _member_json(Text(), output, Votes()) for name, output in outputs.items()},
    }


def _check_quorum(team: Mapping[str, Output], quorum: int) -> None:
    replied = sum(bool(output.samples) for output in team.values())
    if replied < quorum:
        summary = f"only {replied} replied, and the quorum is {quorum}" if replied else "no member replied"
        raise EnsembleError(summary, {name: _errors(output) for name, output in team.items() if _errors(output)})


def _errors(output: Output) -> list[MemberError]:
    return output.errors or ([MemberError("no output is recorded")] if output.is_missing else [])


def _fuser_json(fuser: Fuser, written: Written | None) -> dict[str, Any]:
    status = "skipped" if written is None else "failed" if written.answer is None else "fused"
    written = written or Written(None)
    error = None if written.error is None else str(written.error)
    return {"name": fuser.name, "status": status, "error": error, "calls": written.calls, "cost": written.usage.cost}


def _spokesman(verdict: Verdict, outputs: Sequence[Output], votes: Sequence[Votes]) -> Sample | None:
    """The first whole reply for the winner, from the member that backs it most."""
    if verdict.leader is None or verdict.objection:
        return None
    ballot = verdict.ballot
    winner = ballot.candidates[verdict.leader]
    backing = [
        (sample.finish != "stop", answer != winner, -ballot.shares[verdict.leader, member], sample)
        for member, output in enumerate(outputs)
        if votes[member].probs is None
        for sample, answer in zip(output.samples, votes[member].answers, strict=True)
        if answer is not None and ballot.position.get(answer) == verdict.leader
    ]
    return min(backing, key=lambda item: item[:3])[3] if backing else None


def _shown(task: Task, answer: str | None) -> Any:
    return task.decode(answer) if isinstance(task, Labels) and answer is not None else answer


def _verdict_json(task: Task, verdict: Verdict) -> dict[str, Any]:
    candidates, leader, probs = verdict.ballot.candidates, verdict.leader, verdict.distribution
    order = sorted(np.flatnonzero(probs).tolist(), key=lambda index: (index != leader, -probs[index]))
    answer = _shown(task, None if verdict.objection else verdict.answer)
    as_json = {
        "status": "undecided" if answer is None else "none_of_the_above" if answer == [] else "answered",
        "answer": answer or None,
        "letter": task.letters[task.choices.index(answer)] if isinstance(task, Choice) and answer else None,
        "confidence": verdict.confidence,
        "distribution": {candidates[index]: float(probs[index]) for index in order},
        "entropy": verdict.entropy,
        "reason": verdict.objection,
    }
    return as_json | dict(verdict.details)


def _totals(team: Mapping[str, Output], usage: Usage) -> dict[str, Any]:
    return {
        "calls": sum(len(output.samples) for output in team.values()),
        "rounds": max(1, *(output.rounds for output in team.values())),
        "cost": usage.cost,
        "missing": [name for name, output in team.items() if output.is_missing],
    }


def _member_json(task: Task, output: Output, votes: Votes) -> dict[str, Any]:
    usage = output.usage
    return {
        "answers": [_shown(task, answer) for answer in votes.answers],
        **({} if votes.probs is None else {"probs": list(votes.probs)}),
        "unreadable": len(votes.no_votes),
        "unreadable_because": dict(Counter(votes.no_votes)),
        "errors": [str(error) for error in _errors(output)],
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cost": usage.cost,
        "seconds": round(output.seconds, 3),
    }
