"""The options that bind a schema or tools. Their JSON file may hold them bare or as part of a saved request."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from topla_lc.data.text_files import text_lines
from topla_lc.errors import UsageError
from topla_lc.tasks.objects.structure import from_response_format

# Any object is a valid schema, so without one of these a sample answer would pass for a schema that allows all.
_SCHEMA_KEYS = {"properties", "additionalProperties", "$ref", "allOf", "anyOf", "oneOf"}
_WRAPPER_KEYS = ("schema", "function", "parameters", "input_schema", "inputSchema")
_TOOL_OPTIONS = ("tool_choice", "parallel_tool_calls")


@dataclass(frozen=True)
class Binding:
    """What the application binds. Without it, rows bring their own, or a saved ensemble has that of its fit."""

    schema: Annotated[Path | None, Option(metavar="FILE", help="For object: the JSON Schema of an answer.")] = None
    tools: Annotated[Path | None, Option(metavar="FILE", help="For tools: a JSON list of the tools.")] = None
    free_text: Annotated[
        list[str] | None,
        Option(metavar="PATH", help="A field, or TOOL.ARGUMENT, at which other words are no disagreement. Repeatable."),
    ] = None

    def arguments(self) -> dict[str, Any]:
        """For a method that takes rows."""
        schema, of_schema = _read_schema(self.schema) if self.schema else (None, {})
        tools, of_tools = _read_tools(self.tools) if self.tools else (None, {})
        options = of_schema | of_tools | ({"free_text": self.free_text} if self.free_text else {})
        return {"schema": schema, "tools": tools, "bind_options": options}


def _read_schema(path: Path) -> tuple[Any, dict[str, Any]]:
    """The schema, and the options of `with_structured_output` that the file implies."""
    found, options = _json_in(path), dict[str, Any]()
    if isinstance(found, dict):
        found = found.get("response_format", found)
    if isinstance(found, dict) and "json_schema" in found:
        found, options["method"] = from_response_format({"type": "json_schema"} | found) or (None, None)
    if not _is_schema(found):
        example = '{"type": "object", "properties": {...}}'
        raise UsageError(f"{path} holds no JSON Schema of an object, such as {example}; tools go in --tools")
    return found, options


def _read_tools(path: Path) -> tuple[list[Any], dict[str, Any]]:
    """The tools, and the options of `bind_tools` that the file has."""
    found, options = _json_in(path), {}
    if isinstance(found, dict):
        options = {key: found[key] for key in _TOOL_OPTIONS if key in found}
        found = found.get("tools", found.get("functions", found))
    tools = found if isinstance(found, list) else [found]
    if not tools or not all(isinstance(tool, dict) and tool.keys() & {"name", "function"} for tool in tools):
        example = '[{"name": ..., "parameters": {...}}]'
        raise UsageError(f"{path} holds no list of tools, such as {example}; a schema goes in --schema")
    return tools, options


def _is_schema(found: Any) -> bool:
    if not isinstance(found, dict):
        return False
    is_bare = found.get("type") == "object" or bool(found.keys() & _SCHEMA_KEYS)
    return is_bare or any(_is_schema(found.get(key)) for key in _WRAPPER_KEYS)


def _json_in(path: Path) -> Any:
    try:
        return json.loads("".join(text_lines(path)))
    except json.JSONDecodeError as error:
        raise UsageError(f"{path}, line {error.lineno}: not valid JSON ({error.msg} at column {error.colno})") from None
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply") from None
