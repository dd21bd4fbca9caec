"""What objects and tool calls share: answers that are JSON."""

import json
import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, TypeVar

from topla_lc._util import MAX_REPLY_CHARS
from topla_lc.data import Record, Sample, Votes
from topla_lc.errors import ToplaWarning
from topla_lc.tasks.base import Feature, Gold, Reading, Task
from topla_lc.tasks.grading import Grading
from topla_lc.tasks.objects.canonical import Respell, compared, tidied
from topla_lc.tasks.objects.reading import NoVote, spelled
from topla_lc.tasks.objects.signature import Signature

J = TypeVar("J", bound="JsonTask", covariant=True)


class JsonTask(Task):
    """An answer is a JSON value that has passed its schema. A task serves one question, and remembers its answers."""

    __slots__ = ("_keys", "_shown")  # Not in `vars`, which identifies a task.
    unsupported_features: ClassVar[Mapping[Feature, str]] = {
        **Task.unsupported_features,
        "summary": "the summary method writes text, so it cannot be fitted on the {name} task",
    }

    def __init__(self) -> None:
        self._keys: dict[str, str] = {}
        self._shown: dict[str, str] = {}

    @abstractmethod
    def _value_in(self, sample: Sample) -> Any:
        """Raises NoVote."""

    @abstractmethod
    def _canonical(self, answer: str, respell: Respell) -> dict[str, Any]:
        """With `respell` applied to each object that has a schema."""

    @abstractmethod
    def gold_in(self, record: Record) -> Gold:
        """Raises NoVote."""

    @abstractmethod
    def outlines(self) -> Iterator[Mapping[str, str]]:
        """What its schema or its tools take, by path. Then the same as earlier releases saved it."""

    def _answer_in(self, sample: Sample) -> str:
        if sample.finish != "stop":  # After a cut, more calls or a correction may have been about to follow.
            raise NoVote("refusal" if sample.finish == "refusal" else "cut_off")
        if len(sample.text) + sum(len(call.arguments) for call in sample.tool_calls) > MAX_REPLY_CHARS // 2:
            raise NoVote("unreadable")
        return json.dumps(self._value_in(sample), ensure_ascii=False)

    def read(self, reply: str) -> str | None:
        return self.read_sample(Sample(reply)).answer

    def normalise(self, answer: str) -> str | None:
        return self.read_sample(Sample(answer, already_read=True)).answer

    def read_sample(self, sample: Sample) -> Reading:
        try:
            return Reading(self._answer_in(sample), None)
        except NoVote as no_vote:
            return Reading(None, no_vote.reason)

    def validation_error(self, sample: Sample) -> str | None:
        try:
            self._answer_in(sample)
        except NoVote as no_vote:
            return no_vote.problem
        return None

    def key(self, answer: str) -> str:
        if answer not in self._keys:
            self._keys[answer] = spelled(self._canonical(answer, compared))
        return self._keys[answer]

    def show_answer(self, answer: str) -> str:
        if answer not in self._shown:
            self._shown[answer] = spelled(self._canonical(answer, tidied))
        return self._shown[answer]

    def _worded(self, answer: str) -> dict[str, Any]:
        return self._canonical(answer, partial(compared, with_free_text=True))

    def _agreement(
        self, answer: str, team: Sequence[Votes], parts: Mapping[str, Callable[[dict[str, Any]], Any]]
    ) -> dict[str, float]:
        """For each part, the share of the valid votes in which it is as in `answer`."""
        cast = [(one, 1 / len(votes.answers)) for votes in team for one in votes.answers if one is not None]
        values = {one: self._worded(one) for one in {answer, *dict(cast)}}
        shares, total = {}, sum(weight for _, weight in cast)
        for name, part in parts.items():
            said = {one: spelled(part(value)) for one, value in values.items()}
            shares[name] = sum(weight for one, weight in cast if said[one] == said[answer]) / total
        return shares


class JsonGrading(Grading[J]):
    @classmethod
    def read_golds(cls, rows: Sequence[tuple[Record, Any]]) -> Iterator[Gold]:
        for record, task in rows:
            try:
                yield task.gold_in(record)
            except NoVote as no_vote:
                raise record.error(f"the gold answer is not valid: {no_vote}") from None


def gold_value(gold: dict[str, Any], read: Callable[[Any], Any], signature: Signature, record: Record) -> Any:
    """A recording may keep what its schema forbids, such as a null for a value that the document lacks."""
    try:
        return read(gold)
    except NoVote as no_vote:
        if not record.outputs or not signature.excuses(gold):
            raise
        note = f"the gold has a null or a text that no valid answer can match ({no_vote})"
        warnings.warn(str(record.error(note)), ToplaWarning, stacklevel=2)
        return gold
