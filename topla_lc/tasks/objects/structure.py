"""The shape that a structured reply must have."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from langchain_core.messages import AIMessage
from langchain_core.utils.pydantic import is_basemodel_subclass
from pydantic import BaseModel

from topla_lc.errors import UndecidedError, UsageError
from topla_lc.tasks.objects.schemas import checker
from topla_lc.tasks.objects.toolbox import check_free_text, described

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
    free_text: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, schema: Any, method: str, strict: bool | None = None, by_field: bool = False, free_text: Any = ()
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
        check_free_text(free_text, parameters, name)
        model = schema if isinstance(schema, type) and is_basemodel_subclass(schema) else None
        return cls(function, method, model, by_field, tuple(free_text))

    @classmethod
    def of_response_format(cls, wanted: Any) -> Self | None:
        """From OpenAI's `response_format`, or a class. None for plain text."""
        if isinstance(wanted, type):
            return cls.of(wanted, "json_schema")
        kind = wanted.get("type") if isinstance(wanted, Mapping) else None
        if kind in ("text", "json_object"):
            return None if kind == "text" else cls.of(None, "json_mode")
        if kind == "json_schema" and isinstance(wanted.get("json_schema"), Mapping):
            return cls.of(dict(wanted["json_schema"]), "json_schema")
        raise UsageError(f"`response_format` has the type text, json_object or json_schema, not {wanted!r:.60}")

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

    def fits(self, value: dict[str, Any]) -> bool:
        if self.model is None:
            return checker(self.schema, self.name)(value)
        try:
            self._built(value)
        except Exception:  # A validator may raise anything at a value that it did not expect.
            return False
        return True

    def parse(self, reply: AIMessage) -> Any:
        """The value in an ensemble's reply. Raises UndecidedError if there is none."""
        decision = reply.response_metadata["ensemble"]
        if decision["status"] == "undecided":
            raise UndecidedError.of(decision)
        value = reply.tool_calls[0]["args"] if reply.tool_calls else json.loads(reply.text)
        return value if self.model is None else self._built(value)

    def _built(self, value: dict[str, Any]) -> Any:
        if issubclass(self.model, BaseModel):  # As JSON, so that a strict model takes a date written as text.
            return self.model.model_validate_json(json.dumps(value))
        return self.model.parse_raw(json.dumps(value))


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
