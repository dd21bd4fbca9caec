"""The task whose answer is an object of a given shape."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from operator import methodcaller
from typing import Any

from topla_lc._util import Floats
from topla_lc.data import Ballot, Call, Field, Record, Request, Sample, ToolOffer, Verdict, Votes
from topla_lc.data.history import names_to_send
from topla_lc.tasks.base import Gold, Task
from topla_lc.tasks.counting import VotingRule
from topla_lc.tasks.grading import Grade, Mistake, mean_scores
from topla_lc.tasks.objects.canonical import Respell
from topla_lc.tasks.objects.grading import LeafMarks, mistakes
from topla_lc.tasks.objects.json_task import JsonGrading, JsonTask, gold_value
from topla_lc.tasks.objects.layout import Place
from topla_lc.tasks.objects.meant import meant_object
from topla_lc.tasks.objects.paths import of_any_item
from topla_lc.tasks.objects.reading import NoVote, Written, objects_in, parsed_arguments
from topla_lc.tasks.objects.signals import leaf_task, signals_of
from topla_lc.tasks.objects.staged_vote import JsonCounting
from topla_lc.tasks.objects.structure import Structure


class StructuredObject(JsonTask):
    __slots__ = ("_laid_out",)
    name = "object"

    def __init__(self, structure: Structure) -> None:
        super().__init__()
        self.structure = structure
        self._laid_out: tuple[Sequence[str], Place] | None = None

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

    def _value_in(self, sample: Sample) -> dict[str, Any]:
        """A call or JSON in the text, whichever was asked for: not every server obeys a required call."""
        name = self.structure.function["name"]
        if not sample.tool_calls:
            found = objects_in(sample.text)
        elif sample.tool_calls[0].name in (name, *names_to_send([name]).values(), self.structure.name):
            found = [Written(parsed_arguments(sample.tool_calls[0].arguments), True, "")]
        else:
            raise NoVote("unknown_tool", f"it must call `{name}`")
        fields = self.structure.schema.get("properties", ())  # Small models repeat the schema before they answer.
        own = [one for one in found if isinstance(one.value, NoVote) or one.value.get("properties") != fields]
        return meant_object(own or found, self.structure.signature.object_in)

    def _canonical(self, answer: str, respell: Respell) -> dict[str, Any]:
        return dict(respell(json.loads(answer), self.structure.shape))

    def _worded(self, answer: str) -> dict[str, Any]:
        return super()._worded(answer) if self.structure.matching.free_text else dict(json.loads(self.key(answer)))

    def gold_in(self, record: Record) -> Gold:
        signature = self.structure.signature
        values = (
            gold_value(parsed_arguments(text), signature.object_in, signature, record) for text in record.gold or ()
        )
        return tuple(json.dumps(value, ensure_ascii=False) for value in values)

    def value_of(self, answer: str) -> Any:
        return self.structure.parse(json.loads(answer))

    def row_keys(self) -> Mapping[str, Any]:
        described = {"description": about} if (about := self.structure.function.get("description")) else {}
        return {"schema": {**self.structure.declared["parameters"], "title": self.structure.name, **described}}

    def outlines(self) -> Iterator[Mapping[str, str]]:
        yield self.structure.shape.outline()
        yield self.structure.signature.former_shape.outline()

    # Voting by leaf

    def layout(self, answers: Sequence[str]) -> Place:
        laid_out = self._laid_out
        if laid_out is None or laid_out[0] != answers:
            laid_out = self._laid_out = answers, Place.of(list(map(json.loads, answers)), self.structure.shape)
        return laid_out[1]

    def leaves_of(self, answers: Sequence[str]) -> Sequence[Mapping[str, str]]:
        split: list[dict[str, str]] = [{} for _ in answers]
        for name, said in self.layout(answers).votes():
            for number, value in said.items():
                split[number][name] = value
        return split

    def part_task(self, part: str) -> Task:
        return leaf_task(of_any_item(part))

    def fields_of(self, answers: Sequence[str], number: int) -> dict[str, Field]:
        placed: dict[str, Field] = {}
        weights = [float(other == number) for other in range(len(answers))]
        self.layout(answers).joined(self.leaves_of(answers)[number], weights, placed)
        return placed

    # Showing

    def decision_keys(self, verdict: Verdict, votes: Sequence[Votes]) -> Mapping[str, Any]:
        if verdict.answer is None:
            return {"agreement": {}, "object": None, "fields": {}, "review": []}
        value, found = json.loads(verdict.answer), list(self._fields(verdict))
        names = [*self.structure.shape.fields, *value]
        return {
            "agreement": self._agreement(verdict.answer, votes, {one: methodcaller("get", one) for one in names}),
            "object": value,
            "fields": {
                path: {"value": field.value, "confidence": sure, "status": "undecided" if is_doubted else "answered"}
                for path, field, sure, is_doubted in found
                if field.is_given
            },
            "review": [path for path, _, _, is_doubted in found if is_doubted],
        }

    def _fields(self, verdict: Verdict) -> Iterator[tuple[str, Field, float, bool]]:
        """With its confidence, and whether it is in doubt. After a vote on whole objects, that is its plain share."""
        for path, field in verdict.fields.items():
            weakest = verdict.weakest_of(field)
            yield path, field, weakest.confidence if weakest else 1.0, bool(weakest and weakest.objection)
        if not verdict.fields:
            ballot, answers = verdict.ballot, list(verdict.ballot.spellings)
            split, number = self.leaves_of(answers), answers.index(verdict.answer or "")
            cast = list(zip(split, ballot.spellings.values(), strict=True))
            fields, shares = self.fields_of(answers, number), []
            for field in fields.values():
                backing = (sum(w for own, w in cast if own.get(name) == split[number][name]) for name in field.parts)
                shares.append(round(min(backing, default=ballot.asked or 1) / (ballot.asked or 1), 12))
            for (path, field), share in zip(fields.items(), shares, strict=True):
                # If the object is held back and no field is disputed, any may be the wrong one.
                yield path, field, float(share), bool(verdict.objection) and (share < 1 or min(shares) == 1)

    def compose_reply(self, answer: str, sample: Sample | None) -> Sample:
        if self.structure.method == "function_calling":
            return Sample(tool_calls=(Call(self.structure.name, answer),))
        return Sample(answer)


class _Counting(JsonCounting[StructuredObject], of=StructuredObject):
    @property
    def splits_answers(self) -> bool:
        return self.task.structure.by_field

    def split_answers(self, answers: Sequence[str]) -> Sequence[Mapping[str, str]]:
        return self.task.leaves_of(answers)

    def split_gold(self, answers: Sequence[str], gold: Gold) -> Mapping[str, Gold]:
        accepted: dict[str, Gold] = {}
        for one in gold:
            for name, value in self.task.layout(answers).votes_of(json.loads(one)):
                accepted[name] = (*accepted.get(name, ()), value)
        return accepted

    def ballot_features(self, ballot: Ballot) -> Mapping[str, Floats]:
        values = () if self.splits_answers else [json.loads(self.task.key(one)) for one in ballot.candidates]
        return signals_of(ballot, "{}", values)

    def apply_rule(self, verdict: Verdict, rule: VotingRule) -> Verdict:
        return verdict if self.splits_answers else super().apply_rule(verdict, rule)

    def join_verdicts(self, whole: Verdict, parts: Mapping[str, Verdict]) -> Verdict:
        """If the winners make no valid object, the member's object whose leaves have the most support stands."""
        answers, placed = list(whole.ballot.spellings), dict[str, Field]()
        winners = {name: part.answer or "" for name, part in parts.items()}
        try:
            value = self.task.layout(answers).joined(winners, list(whole.ballot.spellings.values()), placed)
            self.task.structure.signature.object_in(value)
        except NoVote:
            split = self.split_answers(answers)
            led = [{name: parts[name].ballot.position[value] for name, value in own.items()} for own in split]
            losses = [sum(parts[n].support.max() - parts[n].support[at] for n, at in own.items()) for own in led]
            number = losses.index(min(losses))
            parts = {name: parts[name].led_by(leader) for name, leader in led[number].items()}
            value, placed = json.loads(answers[number]), self.task.fields_of(answers, number)
        deciding = {name: parts[name] for field in placed.values() for name in field.parts}
        return replace(whole, composed=json.dumps(value, ensure_ascii=False), parts=deciding, fields=placed)


class _Grading(JsonGrading[StructuredObject], of=StructuredObject):
    section_name = "fields"

    def __init__(self, task: StructuredObject) -> None:
        super().__init__(task)
        self._marks: dict[tuple[str | None, Gold], LeafMarks] = {}

    def _marked(self, answer: str | None, gold: Gold) -> LeafMarks:
        """Against the closest of the accepted objects."""
        if (answer, gold) not in self._marks:
            value, shape = answer and json.loads(answer), self.task.structure.shape
            marks = (LeafMarks.of(value, json.loads(one), shape) for one in gold)
            self._marks[answer, gold] = max(marks, key=lambda one: one.accuracy)
        return self._marks[answer, gold]

    def grade_answers(self, answers: Sequence[str | None], gold: Gold) -> list[Grade]:
        shares = [0.0 if answer is None else self._marked(answer, gold).accuracy for answer in answers]
        if self.task.structure.by_field:
            return [Grade(share == 1, share, share) for share in shares]
        wholes = super().grade_answers(answers, gold)
        return [whole._replace(earned=share) for whole, share in zip(wholes, shares, strict=True)]

    def grade_fields(self, answer: str, gold: Gold) -> Mapping[str, bool]:
        return self._marked(answer, gold).given

    def mistakes_in(self, answer: str | None, gold: Gold) -> list[Mistake]:
        value = answer and json.loads(answer)
        return min((list(mistakes(value, json.loads(one), self.task.structure.shape)) for one in gold), key=len)

    def grade_sections(self, answer: str | None, gold: Gold) -> list[tuple[str, bool]]:
        marks = self._marked(answer, gold)
        graded = [*marks.wanted.items(), *((path, False) for path in marks.invented)]
        return [(of_any_item(path), is_right) for path, is_right in graded]

    def section_of_field(self, path: str) -> str:
        return of_any_item(path)

    def summary_scores(
        self, answers: Sequence[str | None], golds: Sequence[Gold], grades: Sequence[Grade]
    ) -> dict[str, Any]:
        """Means over the documents, so that a long one counts no more than a short one."""
        return mean_scores(grades) | {"exact": sum(grade.is_right for grade in grades) / len(grades)}

    def further_scores(self, answer: str | None, gold: Gold) -> Mapping[str, float]:
        marks = self._marked(answer, gold)
        return {"recall": marks.recall, "invented_items": marks.invented_items, "missing_items": marks.missing_items}
