"""Reads a schema or tools from a JSON file, bare or as part of a saved request."""

import json
from pathlib import Path
from typing import Any

from topla_lc.data.text_files import text_lines
from topla_lc.errors import UsageError
from topla_lc.tasks.objects.structure import from_response_format

# Any object is a valid schema, so without one of these a sample answer would pass for a schema that allows all.
_SCHEMA_KEYS = {"properties", "additionalProperties", "$ref", "allOf", "anyOf", "oneOf"}
_WRAPPER_KEYS = ("schema", "function", "parameters", "input_schema", "inputSchema")
_TOOL_OPTIONS = ("tool_choice", "parallel_tool_calls")


def read_schema(path: Path) -> tuple[Any, dict[str, Any]]:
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


def read_tools(path: Path) -> tuple[list[Any], dict[str, Any]]:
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
