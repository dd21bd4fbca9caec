"""Turns each kind of tool or schema that users write into a tool in OpenAI's format."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any, NamedTuple

from langchain_core.tools import BaseTool, Tool, create_schema_from_function
from langchain_core.utils.function_calling import convert_to_openai_function, convert_to_openai_tool
from langchain_core.utils.pydantic import get_fields, is_basemodel_subclass
from typing_extensions import is_typeddict

from topla_lc.tasks.objects.aliases import ALIASES, READ_AT, note_aliases, with_lost_aliases
from topla_lc.tasks.objects.schemas import (
    DEEPEST_SCHEMA,
    DEFINITIONS,
    LARGEST_SCHEMA,
    all_schemas,
    referred_to,
    subschemas,
)
from topla_lc.tasks.objects.typed_dicts import as_model, is_plain, with_nulls

TOOL_KEYS = ("function", "parameters", "input_schema", "inputSchema", "toolSpec")
_DEFINES_AN_OBJECT = {"$ref", "allOf", "anyOf", "oneOf", "additionalProperties", "patternProperties"}


class Description(NamedTuple):
    tool: dict[str, Any]
    model: Any = None
    """The pydantic class that will read the arguments."""
    by_langchain: dict[str, Any] | None = None
    """Its function as LangChain alone describes it. Ensembles that earlier releases saved were fitted on that."""


def described(tool: Any) -> Description:
    if isinstance(tool, dict):
        return _of_dict(tool)
    if is_typeddict(tool):
        return _of_typed_dict(tool)
    if isinstance(tool, BaseTool):
        return _of_tool(tool)
    if isinstance(tool, type) and is_basemodel_subclass(tool):
        return _of_code(tool, _schema_of(tool), tool)._replace(model=tool)
    if not callable(tool):
        raise TypeError("it is no function, class, LangChain tool or dict")
    model = create_schema_from_function(
        tool.__name__, tool, filter_args=(), parse_docstring=True, include_injected=False
    )
    return _of_code(tool, _schema_of(model), model)


def as_tool(schema: Mapping[str, Any]) -> Mapping[str, Any]:
    """For structured output. LangChain's own conversion wants a title, and drops a schema that has no `properties`."""
    if any(key in schema for key in TOOL_KEYS):
        return schema
    if isinstance(schema.get("schema"), Mapping):
        return {**schema, "name": schema.get("name", "output"), "parameters": schema["schema"]}
    name = re.sub(r"[^\w-]", "_", str(schema.get("title") or "output"), flags=re.ASCII)[:64]
    parameters = {key: value for key, value in schema.items() if key not in ("title", "description")}
    return {"name": name, "description": schema.get("description", ""), "parameters": {"type": "object", **parameters}}


def to_send(function: dict[str, Any], strict: bool | None) -> dict[str, Any]:
    """With `strict`, or where the function says so itself, it keeps to what providers' strict modes take."""
    function = deepcopy(function)
    parts = all_schemas(function["parameters"]) if isinstance(function.get("parameters"), dict) else []
    for part in parts:
        for keyword in (ALIASES, READ_AT):
            part.pop(keyword, None)
    if strict or function.get("strict"):
        if any(_is_a_mapping(part, part is parts[0]) for part in parts):
            return function | {"strict": False}  # A strict mode would let it have no keys.
        for part in (one for one in parts if "oneOf" in one and "anyOf" not in one):
            part["anyOf"], strict = part.pop("oneOf"), True
            part.pop("discriminator", None)
    if strict and not parts:
        function["parameters"] = {"type": "object", "properties": {}}
    return function if strict is None else convert_to_openai_function(function, strict=strict)


def _is_a_mapping(schema: Mapping[str, Any], is_root: bool) -> bool:
    is_bare = schema.get("type") in ("object", ["object", "null"]) and not schema.keys() & {
        "properties",
        *_DEFINES_AN_OBJECT,
    }
    takes_keys = schema.get("additionalProperties", False) is not False and not schema.get("properties")
    return takes_keys or "patternProperties" in schema or (is_bare and not is_root)


def _of_dict(given: dict[str, Any]) -> Description:
    """LangChain drops MCP's `inputSchema` in silence, and leaves a flat tool of the Responses API flat."""
    is_wrapped = given.get("type") == "function" and isinstance(given.get("function"), dict)
    function = given["function"] if is_wrapped else given
    if "inputSchema" in function and "parameters" not in function:
        function = {"parameters" if key == "inputSchema" else key: value for key, value in function.items()}
    if is_wrapped:
        return Description(given | {"function": function}, by_langchain=given["function"])
    if function.get("type") == "function":
        return Description(convert_to_openai_tool({key: one for key, one in function.items() if key != "type"}))
    if "name" not in function and "properties" not in function and function.keys() & _DEFINES_AN_OBJECT:
        name = function.get("title") or referred_to(function.get("$ref", ""), function)["title"]
        return Description(convert_to_openai_tool({**as_tool(function), "name": name}), by_langchain={})
    return Description(convert_to_openai_tool(function), by_langchain=convert_to_openai_tool(given).get("function"))


def _of_typed_dict(typed_dict: Any) -> Description:
    if is_plain(typed_dict):  # Described in another way, its kept samples would be paid for again.
        tool = convert_to_openai_tool(typed_dict)
        tool["function"]["parameters"] = with_nulls(tool["function"]["parameters"], typed_dict)
        return Description(tool)
    model = as_model(typed_dict)
    description = _of_code(model, _schema_of(model), None)
    if "$defs" not in description.tool["function"]["parameters"]:
        with suppress(TypeError, ValueError, RuntimeError):
            return description._replace(by_langchain=convert_to_openai_function(typed_dict))
    return description


def _of_tool(tool: BaseTool) -> Description:
    shown = tool.tool_call_schema
    if isinstance(tool, Tool) and not tool.args_schema:
        return Description(convert_to_openai_tool(tool))
    model = None if isinstance(shown, dict) else tool.get_input_schema()
    own = with_lost_aliases(shown, model)
    description = _of_code(tool if own is shown else own, _schema_of(own), model)
    description.tool["function"] |= {
        "name": tool.name,
        **({"description": tool.description} if tool.description else {}),
    }
    return description._replace(
        # The class cannot read a call that still lacks what the agent will inject.
        model=model if model and get_fields(model).keys() == get_fields(own).keys() else None,
        by_langchain=description.by_langchain if own is shown else convert_to_openai_function(tool),
    )


def _of_code(tool: Any, schema: dict[str, Any], model: Any) -> Description:
    """LangChain writes out every reference, and puts "anything" where one recurs."""
    all_schemas(schema)
    is_recursive, is_small = _written_out(schema)
    by_langchain = convert_to_openai_function(tool) if is_small else None
    function = json.loads(json.dumps(by_langchain)) if by_langchain and not is_recursive else _with_references(schema)
    note_aliases(function["parameters"], model)
    return Description({"type": "function", "function": function}, by_langchain=by_langchain)


def _written_out(root: dict[str, Any]) -> tuple[bool, bool]:
    """Whether a reference recurs, and whether the schema keeps to the limits with its references written out."""
    is_recursive, waiting = False, [(root, 0, tuple[str, ...]())]
    for schema, depth, above in waiting:
        if len(waiting) > LARGEST_SCHEMA or max(depth, len(above)) > DEEPEST_SCHEMA:
            return is_recursive, False
        own = {keyword: held for keyword, held in schema.items() if keyword not in DEFINITIONS}
        waiting += [(inner, depth + 1, above) for inner in subschemas(own)]
        if (reference := schema.get("$ref")) in above:
            is_recursive = True
        elif isinstance(reference, str) and isinstance(target := referred_to(reference, root), dict):
            waiting.append((target, depth, (*above, reference)))
    return is_recursive, True


def _with_references(schema: dict[str, Any]) -> dict[str, Any]:
    """Providers want an object at the root, and OpenAI's strict mode takes no keyword beside a reference."""
    schema = json.loads(json.dumps(schema))
    if "$ref" in schema:
        schema = deepcopy(referred_to(schema.pop("$ref"), schema)) | schema
    function = {"name": schema.get("title", ""), "description": schema.pop("description", ""), "parameters": schema}
    for part in all_schemas(schema):
        part.pop("title", None)
        if "$ref" in part and len(part) > 1 and "anyOf" not in part:
            part["anyOf"] = [{"$ref": part.pop("$ref")}]
    return function


def _schema_of(model: Any) -> dict[str, Any]:
    if isinstance(model, dict):
        return model
    return dict(model.model_json_schema() if hasattr(model, "model_json_schema") else model.schema())
