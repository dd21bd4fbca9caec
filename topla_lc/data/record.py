"""One row: a question, its gold answer and what members said. docs/formats.md describes its JSON."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, get_args

from langchain_core.messages import BaseMessage, HumanMessage
from pydantic_core import to_jsonable_python

from topla_lc._util import MAX_K, MAX_POOL
from topla_lc.data.samples import Finish, Output, Sample, Usage
from topla_lc.errors import MemberError, UsageError

_UNPRICED = Usage(cost=None)


@dataclass(slots=True)
class Record:
    id: Any
    where: str
    """The file and line, for messages."""
    question: str | None = None
    choices: tuple[str, ...] | None = None
    gold: tuple[str, ...] | None = None
    """The accepted answers, as written. None if the row has no label."""
    outputs: dict[str, Output] = field(default_factory=dict)
    fields: Mapping[str, Any] = field(default_factory=dict)
    """The row as it was read, with the known keys in lower case."""
    has_json_gold: bool = False
    """Whether `gold` holds objects or calls, each as JSON text."""

    @property
    def can_be_asked(self) -> bool:
        return self.question is not None

    @property
    def wording(self) -> str:
        """What is asked, the same for repeats that differ in spacing or case. Failing that, the id."""
        return " ".join((self.question or str(self.id)).casefold().split())

    @property
    def group(self) -> str | None:
        group = self.fields.get("group")
        return None if _is_blank(group) else str(group).strip()

    def error(self, problem: object) -> UsageError:
        return UsageError(f"{self.where}: {problem}")

    def as_messages(self) -> list[BaseMessage]:
        if self.question is None:
            raise self.error("the row has no `question` to ask, and no `outputs` of the ensemble's members")
        return [HumanMessage(self.question)]


KNOWN_KEYS = ("id", "question", "choices", "gold", "outputs")


def parse_record(row: Any, where: str, number: int, *, with_gold: bool = True) -> Record:
    """A record from a JSON object. A row without an id gets its `number`."""
    if isinstance(row, Record):
        return row
    try:
        fields = _with_known_keys_folded(row)
        question = fields.get("question")
        if not isinstance(question, str | int | float | None):
            raise UsageError("`question` must be text")
        record = Record(
            id=str(number) if fields.get("id") in (None, "") else fields["id"],
            where=where,
            question=None if question is None else str(question).strip() or None,
            choices=_choices(fields.get("choices")),
            gold=_gold(fields.get("gold")) if with_gold else None,
            outputs=_outputs(fields.get("outputs")),
            fields=fields,
            has_json_gold=any(isinstance(one, Mapping) for one in _listed(fields.get("gold"))),
        )
    except UsageError as error:
        raise UsageError(f"{where}: {error}") from None
    if record.question is None and not record.outputs:
        raise record.error("the row has no `question` and no `outputs`")
    return record


def output_json(output: Output) -> dict[str, Any]:
    """A member's entry in `outputs`."""
    entry: dict[str, Any] = {}
    if texts := [sample for sample in output.samples if sample.probs is None]:
        entry["answers" if texts[0].already_read else "samples"] = [sample.text for sample in texts]
        if any(sample.finish != "stop" for sample in texts):
            entry["finish"] = [sample.finish for sample in texts]
    for sample in output.samples:
        if sample.probs is not None:
            entry["probs"] = list(sample.probs)
    usage = output.usage
    entry |= {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens, "cost": usage.cost}
    if output.errors:
        entry["errors"] = [str(error) for error in output.errors]
    return entry


def _with_known_keys_folded(row: Any) -> dict[str, Any]:
    if not isinstance(row, Mapping):
        raise UsageError(f"a row must be an object with a `question`, one to a line, not a {type(row).__name__}")
    fields: dict[str, Any] = {}
    for key, value in row.items():
        folded = str(key).strip().lower()
        # The exact key wins over another spelling of it, which is then just an unknown key.
        name = folded if folded in KNOWN_KEYS and (folded not in row or key == folded) else key
        if name in fields:
            raise UsageError(f"`{name}` is given twice")
        fields[name] = value
    return fields


def _text(value: Any, what: str) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, Mapping | list | tuple) or value is None:
        raise UsageError(f"{what} must be text or a number, not {value!r:.40}")
    return str(value)


def _is_blank(value: Any) -> bool:
    """NaN is how a data frame leaves a cell empty."""
    return value is None or (isinstance(value, float) and math.isnan(value)) or not str(value).strip()


def _choices(value: Any) -> tuple[str, ...] | None:
    if _is_blank(value) or value == []:
        return None
    if not isinstance(value, list | tuple):
        raise UsageError("`choices` must be a list")
    return tuple(_text(choice, "a choice").strip() for choice in value)


def _gold(value: Any) -> tuple[str, ...] | None:
    if _is_blank(value):
        return None
    items = [item for item in _listed(value) if not _is_blank(item)]
    return tuple(_as_json(item) if isinstance(item, Mapping) else _text(item, "`gold`").strip() for item in items)


def _listed(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _as_json(value: Any) -> str:
    return json.dumps(value, default=to_jsonable_python)


def _outputs(value: Any) -> dict[str, Output]:
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise UsageError("`outputs` must be an object with an entry for each model")
    if len(value) > MAX_POOL:
        raise UsageError(f"the row has {len(value)} models; the limit is {MAX_POOL}")
    outputs = {}
    for name, entry in value.items():
        try:
            outputs[name] = _output(entry)
        except UsageError as error:
            raise UsageError(f"output of {name!r}: {error}") from None
    return outputs


def _output(entry: Any) -> Output:
    if entry is None:
        return Output()
    if not isinstance(entry, Mapping) or not entry.keys() & {"samples", "answers", "probs", "errors"}:
        raise UsageError("it must be an object with `samples`, `answers` or `probs`")
    if entry.get("probs") is not None:
        samples = [Sample(probs=_probabilities(entry["probs"]), usage=_UNPRICED)]
    elif answers := _list(entry, "answers"):
        samples = [_answer(_answer_text(answer)) for answer in answers]
    else:
        samples = _replies(_list(entry, "samples"), _list(entry, "finish"))
    if samples and ("cost" in entry or "input_tokens" in entry):
        samples = _with_usage(samples, entry)
    if verdicts := _list(entry, "correct"):
        if len(verdicts) != len(samples) or any(verdict not in (True, False, None) for verdict in verdicts):
            raise UsageError("`correct` must hold true, false or null for each sample")
        samples = [replace(sample, is_correct=verdict) for sample, verdict in zip(samples, verdicts, strict=True)]
    return Output(samples, [MemberError(str(error)) for error in _list(entry, "errors")])


def _list(entry: Mapping[str, Any], key: str) -> list[Any]:
    items = entry.get(key)
    if items is None:
        return []
    if not isinstance(items, list | tuple):
        raise UsageError(f"`{key}` must be a list")
    if len(items) > MAX_K:
        raise UsageError(f"`{key}` has {len(items)} items; the limit is {MAX_K}")
    return list(items)


def _answer_text(answer: Any) -> str:
    """A list is a set of labels, or tool calls."""
    if isinstance(answer, list | Mapping):
        return _as_json(answer)
    return "" if answer is None else _text(answer, "an answer")


@lru_cache(maxsize=4096)
def _answer(text: str) -> Sample:
    return Sample(text, already_read=True, usage=_UNPRICED)


def _replies(texts: list[Any], finishes: list[Any]) -> list[Sample]:
    if finishes and (len(finishes) != len(texts) or any(finish not in get_args(Finish) for finish in finishes)):
        raise UsageError("`finish` must hold one of stop, length and refusal for each sample")
    return [
        Sample("" if text is None else _text(text, "a sample"), finish, usage=_UNPRICED)
        for text, finish in zip(texts, finishes or ["stop"] * len(texts), strict=True)
    ]


def _is_amount(value: Any) -> bool:
    return isinstance(value, int | float) and 0 <= value < 1e18


def _probabilities(values: Any) -> tuple[float, ...]:
    if not isinstance(values, list | tuple) or not all(_is_amount(value) and value <= 1 + 1e-6 for value in values):
        raise UsageError("`probs` must be a list of numbers from 0 to 1")
    return tuple(map(float, values))


def _with_usage(samples: list[Sample], entry: Mapping[str, Any]) -> list[Sample]:
    """Spreads the entry's totals evenly, so that replaying fewer samples counts less."""
    tokens_in, tokens_out, cost = entry.get("input_tokens") or 0, entry.get("output_tokens") or 0, entry.get("cost")
    if not all(map(_is_amount, (tokens_in, tokens_out, cost or 0))):
        raise UsageError("`input_tokens`, `output_tokens` and `cost` must be numbers from 0 up")
    count = len(samples)
    return [
        Sample(
            sample.text,
            sample.finish,
            sample.probs,
            sample.already_read,
            Usage(int(tokens_in + i) // count, int(tokens_out + i) // count, None if cost is None else cost / count),
        )
        for i, sample in enumerate(samples)
    ]
