"""The task whose answer is an object of a given shape."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import methodcaller
from typing import Any

from topla_lc.data import Call, Request, Sample, ToolOffer, Verdict, Votes
from topla_lc.tasks.base import Task
from topla_lc.tasks.objects.canonical import NoVote, canonical_arguments, objects_in, parsed_arguments
from topla_lc.tasks.objects.json_task import JsonTask
from topla_lc.tasks.objects.structure import Structure


class StructuredObject(JsonTask):
    name = "object"

    def __init__(self, structure: Structure) -> None:
        super().__init__([(field,) for field in structure.free_text])
        self.structure = structure

    def instruction(self) -> str:
        return self.structure.instruction()

    def build_request(self, messages: Sequence[Any], stop: Sequence[str] = ()) -> Request:
        structure = self.structure
        in_words = replace(
            super().build_request(messages, stop),
            schema=None if structure.method == "json_mode" else structure.schema,
            strict_schema=bool(structure.function.get("strict")),
        )
        if structure.method != "function_calling":
            return in_words
        offer = ToolOffer([{"type": "function", "function": structure.function}], "required", otherwise=in_words)
        return replace(in_words, messages=messages, schema=None, tools=offer)

    def normalise(self, answer: str) -> str | None:
        return self.read(answer)

    def _value_in(self, sample: Sample) -> dict[str, Any]:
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
                return value
        raise NoVote("fails_schema")

    def _canonical(self, answer: str) -> dict[str, Any]:
        return canonical_arguments(json.loads(answer), self.structure.schema)

    @property
    def splits_answers(self) -> bool:
        return self.structure.by_field

    def split_answers(self, answers: Sequence[str]) -> Sequence[Mapping[str, str]]:
        """A part is an object with one field, or with none where the answer leaves it out."""
        values = list(map(json.loads, answers))
        fields = dict.fromkeys(field for value in values for field in value)
        return [{name: json.dumps({name: one[name]} if name in one else {}) for name in fields} for one in values]

    def join_parts(self, parts: Mapping[str, str]) -> str | None:
        value = {field: held for part in parts.values() for field, held in json.loads(part).items()}
        return json.dumps(value, ensure_ascii=False) if self.structure.fits(value) else None

    def part_task(self, part: str) -> Task:
        return self

    def decision_keys(self, verdict: Verdict, votes: Sequence[Votes]) -> Mapping[str, Any]:
        if verdict.answer is None:
            return {"agreement": {}}
        fields = [*self.structure.schema.get("properties", ()), *json.loads(verdict.answer)]
        return {"agreement": self._agreement(verdict.answer, votes, {one: methodcaller("get", one) for one in fields})}

    def compose_reply(self, answer: str, sample: Sample | None) -> Sample:
        if self.structure.method == "function_calling":
            return Sample(tool_calls=(Call(self.structure.name, answer),))
        return Sample(answer)
