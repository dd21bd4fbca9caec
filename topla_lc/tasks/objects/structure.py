"""The shape that a structured reply must have."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from topla_lc.errors import UsageError
from topla_lc.tasks.objects.describing import TOOL_KEYS, as_tool
from topla_lc.tasks.objects.shape import Matching, Shape
from topla_lc.tasks.objects.signature import Signature, signature_of

METHODS = ("function_calling", "json_schema", "json_mode")


@dataclass(frozen=True)
class Structure:
    """Its repr holds all that shapes a reply, as LangChain's cache tells calls apart by it."""

    function: dict[str, Any]
    """As it is sent, in the way that OpenAI describes a tool's function. Its `parameters` are the schema."""
    method: str
    model: Any
    """The pydantic class, whose own validators decide what is valid."""
    by_field: bool
    matching: Matching
    signature: Signature = field(repr=False, compare=False)
    name: str = field(repr=False)
    """The user's own, which a function's name may be unable to hold."""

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
        given = as_tool(schema) if isinstance(schema, Mapping) else schema
        signature = signature_of({"name": "output"} if given is None else given, strict)
        function = {"parameters": {"type": "object"}, **signature.sent["function"]}
        is_titled = isinstance(schema, Mapping) and not schema.keys() & {"schema", *TOOL_KEYS}
        name = str(schema.get("title") or signature.name) if is_titled else signature.name
        model = schema if schema is signature.model else None
        if (kind := function["parameters"].get("type", "object")) != "object":
            raise UsageError(f"the schema of {name} must describe an object: put the {kind} in a field")
        if not isinstance(keys := list_keys or {}, Mapping):
            raise UsageError(f"`list_keys` must map a list's path to the field that names its items, not {keys!r:.60}")
        paths_of = signature.shape.paths_of
        keyed = paths_of([f"{path}.{key}" for path, key in keys.items()], "list_keys", name)
        free, in_order = paths_of(free_text, "free_text", name), paths_of(ordered, "ordered", name)
        return cls(function, method, model, by_field, Matching(True, free, in_order, keyed), signature, name)

    @property
    def schema(self) -> dict[str, Any]:
        """As it is sent."""
        return dict(self.function["parameters"])

    @property
    def declared(self) -> dict[str, Any]:
        """Its function, as it is stored."""
        return {"parameters": {"type": "object"}, **self.signature.function}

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
        return Shape.of(self.declared["parameters"], self.matching)

    def parse(self, value: dict[str, Any]) -> Any:
        return value if self.model is None else self.signature.built(value)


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
