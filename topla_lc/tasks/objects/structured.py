"""A question that is answered with an object of a given shape."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from operator import methodcaller
from typing import Any, Self

from langchain_core.messages import BaseMessage

from topla_lc.data.ballot import Votes
from topla_lc.data.prompting import instructed, last_question
from topla_lc.data.request import Request, ToolOffer
from topla_lc.data.samples import Call, Output, Sample
from topla_lc.decide.combiners.base import Verdict
from topla_lc.decide.decider import Decider
from topla_lc.pipeline.decision import Decision
from topla_lc.pipeline.fusers.base import Written
from topla_lc.tasks.objects.canonical import canonical_arguments, spelled
from topla_lc.tasks.objects.reading import objects_in, parsed_arguments
from topla_lc.tasks.objects.structure import Structure
from topla_lc.tasks.objects.vote import NoVote, ObjectVote, Outcome, Proposal, Spelled, agreement, elect, plain_decider


@dataclass(frozen=True)
class StructuredQuestion:
    request: Request
    structure: Structure

    @classmethod
    def of(cls, structure: Structure, messages: Sequence[BaseMessage], stop: Sequence[str]) -> Self:
        in_words = Request(
            instructed(messages, after=structure.instruction()),
            last_question(messages),
            stop=tuple(stop),
            schema=None if structure.method == "json_mode" else structure.schema,
            strict_schema=bool(structure.function.get("strict")),
        )
        if structure.method != "function_calling":
            return cls(in_words, structure)
        offer = ToolOffer([{"type": "function", "function": structure.function}], "required", otherwise=in_words)
        return cls(Request(messages, in_words.question, stop=in_words.stop, tools=offer), structure)

    def decide(self, decider: Decider, outputs: Mapping[str, Output], written: Written | None = None) -> Decision:
        vote = ObjectVote([(field,) for field in self.structure.free_text])
        outcome = elect(decider, vote, outputs, self._read)
        as_json: dict[str, Any] = outcome.decision.json | {"agreement": {}}
        leader = outcome.leader
        if leader is None:
            return replace(outcome.decision, json=as_json)
        if self.structure.by_field and (joined := self._joined(plain_decider(decider, vote), outcome)):
            leader, verdict_json = joined
            as_json |= verdict_json
        for field in dict.fromkeys([*self.structure.schema.get("properties", ()), *leader.given]):
            as_json["agreement"][field] = agreement(as_json, methodcaller("get", field), leader.canonical)
        sample = None if as_json["status"] == "undecided" else self._as_sample(leader.given)
        return Decision(as_json, sample, outcome.decision.usage)

    def _read(self, sample: Sample) -> Proposal:
        """A call or JSON in the text, whichever was asked for: not every server obeys a required call."""
        if not sample.tool_calls:
            found = objects_in(sample.text)[::-1]
        elif sample.tool_calls[0].name == self.structure.name:
            found = [parsed_arguments(sample.tool_calls[0].arguments)]
        else:
            raise NoVote("unknown_tool")
        fields = self.structure.schema.get("properties")
        for value in filter(self.structure.fits, found):
            # Small models repeat the schema, which fits itself if no field is required.
            if not fields or value.get("properties") != fields:
                return self._proposal(value)
        raise NoVote("fails_schema")

    def _proposal(self, value: dict[str, Any]) -> Proposal:
        return Proposal(canonical_arguments(value, self.structure.schema), value)

    def _joined(self, decider: Decider, outcome: Outcome) -> tuple[Proposal, dict[str, Any]] | None:
        """Each field's winner, and what that changes in the decision. None if together they are not valid."""
        answers = [member["answers"] for member in outcome.decision.json["members"].values()]
        fields = dict.fromkeys(field for proposal in outcome.proposals for field in proposal.given)
        verdicts = {field: _field_verdict(decider, field, answers) for field in fields}
        value = {}
        for field, verdict in verdicts.items():
            giver = next(one for one in outcome.proposals if _only(field, one.canonical) == verdict.details["leader"])
            if field in giver.given:
                value[field] = giver.given[field]
        if not verdicts or not self.structure.fits(value):
            return None
        joined = self._proposal(value)
        reason = next((f"for {field}, {one.objection}" for field, one in verdicts.items() if one.objection), None)
        return joined, {
            "status": "undecided" if reason else "answered",
            "answer": None if reason else spelled(joined.canonical),
            "confidence": min(verdict.confidence for verdict in verdicts.values()),
            "entropy": max(verdict.entropy or 0.0 for verdict in verdicts.values()),
            "reason": reason,
        }

    def _as_sample(self, value: dict[str, Any]) -> Sample:
        text = json.dumps(value, ensure_ascii=False)
        if self.structure.method == "function_calling":
            return Sample(tool_calls=(Call(self.structure.name, text),))
        return Sample(text, already_read=True)


def _field_verdict(decider: Decider, field: str, answers: Sequence[Sequence[str | None]]) -> Verdict:
    narrowed = [tuple(answer and _only(field, json.loads(answer)) for answer in member) for member in answers]
    votes = [Votes(member, no_votes=("unreadable",) * member.count(None)) for member in narrowed]
    return decider.judge(Spelled(), votes)


def _only(field: str, canonical: Mapping[str, Any]) -> str:
    return spelled({field: canonical[field]} if field in canonical else {})
