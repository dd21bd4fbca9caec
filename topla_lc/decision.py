"""From members' outputs to the decision. Live calls, recordings and reports all come through here."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from topla_lc.ballot import Ballot, Floats, Votes, count_votes, read_votes
from topla_lc.combine.base import Combiner
from topla_lc.combine.calibration import chance_right, evidence
from topla_lc.errors import EnsembleError, MemberError, UsageError
from topla_lc.samples import Output, Sample, Usage
from topla_lc.tasks import Choice, Task, Text


@dataclass(frozen=True)
class Verdict:
    """What the votes come to."""

    ballot: Ballot
    support: Floats
    winner: int | None
    """None if undecided."""
    confidence: float


@dataclass(frozen=True)
class Decision:
    json: dict[str, Any]
    """The form that users see."""
    sample: Sample | None
    """A reply that reached the winning answer, if a member wrote one."""
    usage: Usage


@dataclass(frozen=True)
class Decider:
    team: tuple[str, ...]
    combiner: Combiner
    calibration: Floats | None = None
    quorum: int = 1
    labels: tuple[str, ...] | None = None
    """The options that the combiner learned, if every question had the same."""

    def check(self, task: Task) -> None:
        """Refuses, before anything is bought, options that the combiner cannot weigh."""
        if not isinstance(task, Choice):
            return
        if self.labels and set(task.choices) != set(self.labels):
            odd = min(set(task.choices) ^ set(self.labels))
            raise UsageError(f"the ensemble was fitted on one set of choices, and these differ from it in {odd!r}")
        if len(task.choices) > (self.combiner.width or len(task.choices)):
            raise UsageError(
                f"the ensemble was fitted on at most {self.combiner.width} choices, not {len(task.choices)}"
            )

    def judge(self, task: Task, votes: Sequence[Votes]) -> Verdict:
        ballot = count_votes(task, votes, self.labels)
        voters = int((ballot.picks >= 0).sum())
        support = self.combiner.support(ballot) if voters else np.zeros(len(ballot.candidates))
        if voters < self.quorum:
            return Verdict(ballot, support, None, 0.0)
        winner = ballot.winner(support)
        if self.calibration is None:
            return Verdict(ballot, support, winner, min(1.0, float(support[winner])))
        return Verdict(ballot, support, winner, chance_right(self.calibration, evidence(ballot, support, winner)))

    def decide(self, task: Task, outputs: Mapping[str, Output]) -> Decision:
        """Raises EnsembleError if fewer members than the quorum replied at all."""
        team = {name: outputs.get(name) or Output() for name in self.team}
        self._check_quorum(team)
        votes = [read_votes(task, output) for output in team.values()]
        if isinstance(task, Text) and not any(member.voted for member in votes):
            # With no whole reply, a cut one is what any chat model returns, marked by its finish reason.
            votes = [read_votes(task, _as_finished(output)) for output in team.values()]
        verdict = self.judge(task, votes)
        sample = _spokesman(verdict, list(team.values()), votes)
        usage = Usage.total(output.usage for output in team.values())
        return Decision(_as_json(task, verdict, team, votes, usage), sample, usage)

    def _check_quorum(self, team: Mapping[str, Output]) -> None:
        replied = sum(bool(output.samples) for output in team.values())
        if replied < self.quorum:
            summary = f"only {replied} replied, and the quorum is {self.quorum}" if replied else "no member replied"
            causes = {name: _errors(output) for name, output in team.items() if _errors(output)}
            raise EnsembleError(summary, causes)


def failure_json(error: EnsembleError, outputs: Mapping[str, Output]) -> dict[str, Any]:
    """A row of batch output for a question that got no decision."""
    members = {name: _member_json(output, Votes()) for name, output in outputs.items()}
    empty: dict[str, Any] = {"answer": None, "letter": None, "confidence": 0.0, "distribution": {}, "entropy": None}
    usage = Usage.total(output.usage for output in outputs.values())
    return {"status": "error", "error": str(error), **empty, **_totals(outputs, usage), "members": members}


def _errors(output: Output) -> list[MemberError]:
    return output.errors or ([] if output.samples else [MemberError("no output is recorded")])


def _as_finished(output: Output) -> Output:
    return Output([Sample(sample.text) if sample.finish == "length" else sample for sample in output.samples])


def _spokesman(verdict: Verdict, outputs: Sequence[Output], votes: Sequence[Votes]) -> Sample | None:
    """The first whole reply for the winner, from the member that backs it most."""
    if verdict.winner is None:
        return None
    ballot = verdict.ballot
    backing = [
        (sample.finish != "stop", -ballot.shares[verdict.winner, member], sample)
        for member, output in enumerate(outputs)
        if votes[member].probs is None
        for sample, answer in zip(output.samples, votes[member].answers, strict=True)
        if answer is not None and ballot.position[answer] == verdict.winner
    ]
    return min(backing, key=lambda item: item[:2])[2] if backing else None


def _as_json(
    task: Task, verdict: Verdict, team: Mapping[str, Output], votes: Sequence[Votes], usage: Usage
) -> dict[str, Any]:
    candidates, winner = verdict.ballot.candidates, verdict.winner
    probs = verdict.support / (verdict.support.sum() or 1.0)
    order = sorted(np.flatnonzero(probs).tolist(), key=lambda index: (index != winner, -probs[index]))
    answer = None if winner is None else candidates[winner]
    return {
        "status": "undecided" if answer is None else "answered",
        "answer": answer,
        "letter": task.letters[task.choices.index(answer)] if isinstance(task, Choice) and answer else None,
        "confidence": verdict.confidence,
        "distribution": {candidates[index]: float(probs[index]) for index in order},
        "entropy": abs(float(probs[order] @ np.log(probs[order]))) if order else None,
        **_totals(team, usage),
        "members": {name: _member_json(output, cast) for (name, output), cast in zip(team.items(), votes, strict=True)},
    }


def _totals(team: Mapping[str, Output], usage: Usage) -> dict[str, Any]:
    return {
        "calls": sum(len(output.samples) for output in team.values()),
        "cost": usage.cost,
        "missing": [name for name, output in team.items() if not output.samples],
    }


def _member_json(output: Output, votes: Votes) -> dict[str, Any]:
    usage = output.usage
    return {
        "answers": list(votes.answers),
        **({} if votes.probs is None else {"probs": list(votes.probs)}),
        "unreadable": len(votes.no_votes),
        "unreadable_because": dict(Counter(votes.no_votes)),
        "errors": [str(error) for error in _errors(output)],
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cost": usage.cost,
        "seconds": round(output.seconds, 3),
    }
