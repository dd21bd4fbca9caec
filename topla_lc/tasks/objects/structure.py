"""The shape that a structured reply must have."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from langchain_core.utils.pydantic import is_basemodel_subclass
from pydantic import BaseModel

from topla_lc.errors import UsageError
from topla_lc.tasks.objects.canonical import coerced
from topla_lc.tasks.objects.reading import NoVote, checked
from topla_lc.tasks.objects.schemas import checker, complaint
from topla_lc.tasks.objects.shape import Matching, Shape
from topla_lc.tasks.objects.toolbox import described

METHODS = ("function_calling", "json_schema", "json_mode")
_TOOL_KEYS = ("function", "parameters", "input_schema", "toolSpec")


@dataclass(frozen=True)
class Structure:
    """Its repr holds all that shapes a reply, as LangChain's cache tells calls apart by it."""

    function: dict[str, Any]
    """As OpenAI describes a tool's function. Its `parameters` are the schema."""
    method: str
    model: Any = None
    """The pydantic class, whose own validators decide what is valid."""
    by_field: bool = False
    matching: Matching = field(default_factory=Matching)

    @classmethod
    def of(
        cls,
        schema: Any,
        method: str = METHODS[0],
        strict: bool | None = None,
        by_field: bool = False,
        free_text: Any = (),
        list_keys: Any = None,
        ordered: Any = (),
    ) -> Self:
        if method not in METHODS:
            raise UsageError(f"unknown method {method!r}; the methods are {', '.join(METHODS)}")
        if schema is None and method != "json_mode":
            raise UsageError(f"the method {method} needs a schema")
        function = {"parameters": {"type": "object"}, **described(_as_tool(schema), strict)["function"]}
        name, parameters = function["name"], function["parameters"]
        checker(parameters, name)
        if parameters.get("type", "object") != "object":
            raise UsageError(f"the schema of {name} must describe an object: put the {parameters['type']} in a field")
        model = schema if isinstance(schema, type) and is_basemodel_subclass(schema) else None
        if not isinstance(keys := list_keys or {}, Mapping):
            raise UsageError(f"`list_keys` must map a list's path to the field that names its items, not {keys!r:.60}")
        paths_of = Shape.of(parameters).paths_of
        keyed = paths_of([f"{path}.{key}" for path, key in keys.items()], "list_keys", name)
        free, in_order = paths_of(free_text, "free_text", name), paths_of(ordered, "ordered", name)
        return cls(function, method, model, by_field, Matching(True, free, in_order, keyed))

    @property
    def name(self) -> str:
        return str(self.function["name"])

    @property
    def schema(self) -> dict[str, Any]:
        return dict(self.function["parameters"])

    def instruction(self) -> str:
        if self.schema == {"type": "object"}:
            return "Reply with one JSON object and nothing else."
        about = {"description": self.function["description"]} if self.function.get("description") else {}
        schema = json.dumps(about | self.schema, ensure_ascii=False)
        # The keys come last, or small models repeat the schema.
        keys = ", ".join(map(json.dumps, self.schema.get("properties", ())))
        ending = f" Its keys are {keys}." if keys else ""
        return f"The reply must fit this JSON Schema:\n{schema}\nReply with one JSON object and nothing else.{ending}"

    @cached_property
    def shape(self) -> Shape:
        return Shape.of(self.schema, self.matching)

    @cached_property
    def problem_in(self) -> Callable[..., str | None]:
        return checker(self.schema, self.name)

    def validated(self, given: dict[str, Any]) -> dict[str, Any]:
        """The value as the schema and the class understand it. Raises NoVote."""
        value: dict[str, Any] = coerced(given, self.shape)
        if self.model is None:
            if problem := self.problem_in(value):
                raise NoVote("fails_schema", problem)
            return value
        try:
            built = self._built(value)
        except Exception as error:  # A validator may raise anything at a value that it did not expect.
            first: Any = error.errors()[0] if hasattr(error, "errors") else {"loc": (), "msg": error}
            raise NoVote("fails_schema", complaint(first["loc"], first["msg"])) from None
        # The dump shows what validators made of it. It is of no use where reading it again gives something else.
        with suppress(Exception):
            dumped = built.model_dump_json(by_alias=True, exclude_unset=True, round_trip=True, warnings=False)
            if (tidy := checked(json.loads(dumped))) == value or self._built(tidy) == built:
                return tidy
        return value

    def parse(self, value: dict[str, Any]) -> Any:
        return value if self.model is None else self._built(value)

    def _built(self, value: dict[str, Any]) -> Any:
        if issubclass(self.model, BaseModel):  # As JSON, so that a strict model takes a date written as text.
            return self.model.model_validate_json(json.dumps(value))
        return self.model.parse_raw(json.dumps(value))


def from_response_format(wanted: Any) -> tuple[Any, str] | None:
    """The schema and the method for OpenAI's `response_format`, or a class. None for plain text."""
    if isinstance(wanted, type):
        return wanted, "json_schema"
    kind = wanted.get("type") if isinstance(wanted, Mapping) else None
    if kind in ("text", "json_object"):
        return None if kind == "text" else (None, "json_mode")
    if kind == "json_schema" and isinstance(wanted.get("json_schema"), Mapping):
        return dict(wanted["json_schema"]), "json_schema"
    raise UsageError(f"`response_format` has the type text, json_object or json_schema, not {wanted!r:.60}")


def _as_tool(schema: Any) -> Any:
    """LangChain's own conversion wants a title, and drops a schema that has no `properties`."""
    if schema is None:
        return {"name": "output"}
    if not isinstance(schema, Mapping) or any(key in schema for key in _TOOL_KEYS):
        return schema
    if isinstance(schema.get("schema"), Mapping):
        return {**schema, "name": schema.get("name", "output"), "parameters": schema["schema"]}
    name = re.sub(r"[^\w-]", "_", str(schema.get("title") or "output"), flags=re.ASCII)[:64]
    parameters = {key: value for key, value in schema.items() if key not in ("title", "description")}
    return {"name": name, "description": schema.get("description", ""), "parameters": {"type": "object", **parameters}}
