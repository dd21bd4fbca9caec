"""The schema or the tools that rows are read with, and that an ensemble remembers from its fit."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

from topla_lc.data import Record
from topla_lc.data.columns import has_meaning
from topla_lc.errors import UsageError, one_line
from topla_lc.tasks.base import Task
from topla_lc.tasks.objects.calls import ToolCalls
from topla_lc.tasks.objects.json_task import JsonTask
from topla_lc.tasks.objects.structure import Structure
from topla_lc.tasks.objects.structured import StructuredObject
from topla_lc.tasks.objects.toolbox import Toolbox, free_text_of, listed

# A fit on this many different schemas, or sets of tools, has learned nothing that is particular to one.
_MANY = 10


@dataclass(frozen=True)
class Form(ABC):
    kind: ClassVar[type[Task]]
    key: ClassVar[str]
    """The argument, and the key of a row, that gives it."""
    takes: ClassVar[tuple[str, ...]]

    given: Any = None
    """The schema or the tools. With None each row brings its own."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """The other arguments of `with_structured_output` or `bind_tools`."""
    outlines: Sequence[Mapping[str, str]] = ()
    """What it was fitted on. Empty if that was many, or nothing yet."""
    is_remembered: bool = False
    """Whether `given` is from a fit, and so yields to a row's own."""

    def __post_init__(self) -> None:
        if unknown := [name for name in self.options if name not in self.takes]:
            raise UsageError(f"with `{self.key}`, `bind_options` takes {', '.join(self.takes)}, not {unknown[0]!r}")

    @abstractmethod
    def _built(self, given: Any) -> Any: ...

    @abstractmethod
    def _task(self, built: Any, in_words: Task) -> Task: ...

    @abstractmethod
    def _as_json(self) -> tuple[Any, Mapping[str, Any]]:
        """`given` and `options`."""

    @cached_property
    def _shared(self) -> Any:
        return self._built(self.given)

    def task_for(self, row: Mapping[str, Any], in_words: Task) -> Task:
        if has_meaning(self.key, row.get(self.key)) and (self.given is None or self.is_remembered):
            return self._task(self._built(row[self.key]), in_words)
        if self.given is None:
            raise UsageError(f"the {self.kind.name} task needs `{self.key}`: give it as an argument, or in each row")
        return self._task(self._shared, in_words)

    def covers(self, task: Task) -> bool:
        return type(task) is self.kind

    def for_whole_answers(self) -> Self:
        """For labels that judge an answer as a whole."""
        return self

    def fitted_on(self, rows: Sequence[tuple[Record, Task]]) -> Self:
        outlines: list[Mapping[str, str]] = []
        for _, task in rows:
            if isinstance(task, JsonTask) and len(outlines) < _MANY and (own := next(task.outlines())) not in outlines:
                outlines.append(own)
        given = rows[0][0].fields[self.key] if self.given is None and len(outlines) == 1 else self.given
        return replace(self, given=given, outlines=outlines * (len(outlines) < _MANY), is_remembered=True)

    def difference(self, task: Task) -> str | None:
        """How this task's schema or tools differ from the closest that it was fitted on."""
        if not self.outlines or not isinstance(task, JsonTask) or any(one in self.outlines for one in task.outlines()):
            return None
        outline = next(task.outlines())
        gaps = [sorted({name for name, _ in outline.items() ^ known.items()}) for known in self.outlines]
        return one_line(", ".join(min(gaps, key=lambda gap: len(gap))), 200)

    def saved_form(self) -> dict[str, Any]:
        given, options = (None, self.options) if self.given is None else self._as_json()
        options = {name: sorted(one) if isinstance(one, set) else one for name, one in options.items()}
        return {"task": self.kind.name, self.key: given, "options": options, "outlines": list(self.outlines)}


class ObjectForm(Form):
    kind, key = StructuredObject, "schema"
    takes = ("method", "strict", "by_field", "free_text", "list_keys", "ordered")

    @property
    def _by_field(self) -> bool:
        return bool(self.options.get("by_field", True))

    def _built(self, given: Any) -> Structure:
        return Structure.of(given, **{**self.options, "by_field": self._by_field})

    def _task(self, built: Structure, in_words: Task) -> Task:
        return StructuredObject(built)

    def _as_json(self) -> tuple[Any, Mapping[str, Any]]:
        return self._shared.declared, self.options

    def covers(self, task: Task) -> bool:
        return isinstance(task, StructuredObject) and task.structure.by_field == self._by_field

    def for_whole_answers(self) -> Self:
        if self.options.get("by_field"):
            raise UsageError("`correct` and `score` judge whole objects; a fit by field needs `gold` in every row")
        return replace(self, options={**self.options, "by_field": False})

    def options_for(self, schema: Any, options: Mapping[str, Any]) -> dict[str, Any]:
        """A call's options, on top of those of the fit. The ones that name fields hold for its own schemas only."""
        bare = StructuredObject(Structure.of(schema, options.get("method", self.options.get("method", "json_mode"))))
        is_known = bool(self.outlines) and not self.difference(bare)
        kept = {name: one for name, one in self.options.items() if is_known or name in ("method", "strict")}
        return {**kept, "by_field": self._by_field, **options}


class ToolsForm(Form):
    kind, key = ToolCalls, "tools"
    takes = ("tool_choice", "strict", "parallel_tool_calls", "free_text")

    def _options_with(self, tools: Any) -> Mapping[str, Any]:
        return {"free_text": free_text_of(listed(tools)), **self.options}

    def _built(self, given: Any) -> Toolbox:
        option = self._options_with(given).get
        return Toolbox(
            given, option("tool_choice"), option("parallel_tool_calls"), option("free_text"), option("strict")
        )

    def _task(self, built: Toolbox, in_words: Task) -> Task:
        return ToolCalls(built, None if built.offer.mode == "required" else in_words)

    def _as_json(self) -> tuple[Any, Mapping[str, Any]]:
        return [one.as_json for one in self._shared.signatures.values()], self._options_with(self.given)


FORMS: dict[str, type[Form]] = {form.kind.name: form for form in (ObjectForm, ToolsForm)}


def form_of_row(record: Record) -> type[Form] | None:
    """A row that was written for another task may have a `schema` too, such as a database's, beside a text gold."""
    if record.gold and not record.has_json_gold:
        return None
    schema: Any = record.fields.get("schema")
    if has_meaning("schema", schema) and (isinstance(schema, type) or {"properties", "type"} & schema.keys()):
        return ObjectForm
    return ToolsForm if record.fields.get("tools") and has_meaning("tools", record.fields["tools"]) else None


def form_from_saved(saved: Mapping[str, Any]) -> Form:
    form = FORMS[saved["task"]]
    return form(saved[form.key], saved["options"], saved["outlines"], is_remembered=True)
