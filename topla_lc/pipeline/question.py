"""One question, live or recorded: what the members are sent, and how their outputs are decided."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from random import SystemRandom
from typing import Any, Self

from langchain_core.messages import BaseMessage

from topla_lc.data import NoToolsError, Output, Record, Request, Verdict, Votes, standing
from topla_lc.decide import Decider, FusionCase, replies_of
from topla_lc.errors import EnsembleError, MemberError, UsageError
from topla_lc.members.redact import redacted
from topla_lc.pipeline.decision import Decision, errors_of
from topla_lc.pipeline.state import EnsembleState
from topla_lc.tasks import Task, read_team
from topla_lc.tasks.vetoes import unvetoed


@dataclass(frozen=True)
class Question:
    state: EnsembleState
    task: Task
    request: Request
    messages: Sequence[BaseMessage] = field(default=(), kw_only=True)
    """As the caller gave them."""
    explores: bool = field(default=False, kw_only=True)
    on_failure: Callable[[Mapping[str, Output], dict[str, Any]], object] | None = field(default=None, kw_only=True)
    """Hears of the outputs of a live question that gets no decision, and of the JSON in its place."""

    @classmethod
    def of(cls, state: EnsembleState, task: Task, messages: Sequence[BaseMessage], stop: Sequence[str] = ()) -> Self:
        """Refuses a question that could not be decided, before any call is paid for."""
        decider, request = state.decider_for(task), task.build_request(messages, stop)
        decider.check(task)
        state.warn_of_misfit(task)
        task = state.spec.helped(state.informed(task, request.question), messages)
        if decider.stopping:
            if not task.verifying:
                task.require_feature("adaptive")
            rounds = partial(decider.next_round, task), partial(decider.is_settled, task)
            request = replace(request, next_round=rounds[0], is_settled=rounds[1])
        return cls(state, task, request, messages=messages)

    @classmethod
    def of_record(cls, state: EnsembleState, record: Record) -> Self:
        task = state.spec.task_of(record)
        try:
            return cls.of(state, task, record.as_messages() if record.can_be_asked else [])
        except UsageError as error:
            raise record.error(error) from None

    def exploring(self, share: float) -> Self:
        """On this share of the questions that go in rounds, the whole team is asked at once."""
        # The system's randomness, as workers that share a seed or a fork would all explore alike.
        if self.request.next_round is None or SystemRandom().random() >= share:
            return self
        return replace(self, request=replace(self.request, next_round=None, is_settled=None), explores=True)

    def decide(self, outputs: Mapping[str, Output]) -> Decision:
        """Raises EnsembleError if fewer members than the quorum replied. It blocks while the task or a judge works."""
        state, decider = self.state, self.state.decider_for(self.task)
        decision = _decided(self.task, decider, outputs, state.pool)
        decision = replace(decision, explored=outputs) if self.explores else decision
        if handover := self.task.hand_over(decision.verdict, decision.outputs):
            decider = replace(state.decider_for(handover.task), stopping=None, refusal=state.uncovered(handover.task))
            if decision.verdict.leader is not None:  # The first vote has met the quorum.
                decider = replace(decider, quorum=1)
            asked = {name: votes.wanted for name, votes in zip(decider.team, decision.votes, strict=True)}
            for name, own in decision.outputs.items() if not decider.expects_everyone else ():
                asked[name] -= len(own.samples) - len(handover.outputs[name].samples)  # Those counted in the first.
            task = state.spec.helped(handover.task, self.messages)
            return replace(decision, handed_to=(handover.key, _decided(task, decider, handover.outputs, asked)))
        if refusal := state.uncovered(self.task):
            decider = replace(decider, refusal=refusal)
            return replace(decision, decider=decider, verdict=decider.judge(self.task, decision.votes))
        return decision

    def case_for_fuser(self, decision: Decision) -> FusionCase | None:
        """None if no fuser could change the decision."""
        last = decision.last
        if not last.decider.wants_fuser(last.verdict):
            return None
        replies = replies_of(last.task, list(last.outputs.values()), unvetoed(last.task, last.votes))
        return FusionCase(last.task, self.request, replies)


def with_reading_errors(output: Output, votes: Votes) -> Output:
    if not votes.errors:
        return output
    return replace(output, errors=[*output.errors, *(MemberError(redacted(error)) for error in votes.errors)])


def _decided(task: Task, decider: Decider, outputs: Mapping[str, Output], k: Mapping[str, int]) -> Decision:
    team = [outputs.get(name) or Output() for name in decider.team]

    def asked_of(name: str, output: Output) -> int:
        sits_out = not decider.expects_everyone and any(isinstance(one, NoToolsError) for one in output.errors)
        return 0 if sits_out else k[name] if output.asked is None else output.asked

    votes = list(map(Votes.out_of, read_team(task, team), map(asked_of, decider.team, team)))
    if decider.stopping and all(output.asked is None for output in team):  # A recording holds every sample.
        asked, rounds = decider.replay(task, votes)
        team = [replace(one.first(count), asked=count, rounds=rounds) for one, count in zip(team, asked, strict=True)]
        votes = list(map(Votes.first, votes, asked))
    by_name = dict(zip(decider.team, map(with_reading_errors, team, votes), strict=True))
    needed_no_call = all(output.asked == 0 for output in team)
    if (replied := sum(bool(output.samples) for output in team)) < decider.quorum and not needed_no_call:
        summary = f"only {replied} replied, and the quorum is {decider.quorum}" if replied else "no member replied"
        raise EnsembleError(summary, {name: errors_of(one) for name, one in by_name.items() if errors_of(one)})
    return Decision(task, decider, by_name, standing(votes), _explained(task, decider.judge(task, votes), team))


def _explained(task: Task, verdict: Verdict, team: Sequence[Output]) -> Verdict:
    """If no reply is valid, the reason is their most frequent error."""
    samples = [sample for output in team for sample in output.samples] if verdict.leader is None else []
    errors = Counter(filter(None, task.validation_errors(samples))).most_common(1)
    return replace(verdict, objection=f"{verdict.objection}: {errors[0][0]}") if errors else verdict
