"""The tools of a call, and which of a member's calls to them count."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from langchain_core.tools import BaseTool

from topla_lc.data import Sample, ToolMode, ToolOffer
from topla_lc.data.history import names_to_send
from topla_lc.errors import UsageError, one_line
from topla_lc.tasks.objects.markup import start_of_call
from topla_lc.tasks.objects.reading import NoVote, parsed_arguments, parsed_calls
from topla_lc.tasks.objects.shape import Matching, Shape
from topla_lc.tasks.objects.signature import signature_of
from topla_lc.tasks.prose.reasoning import visible_text

_MODES: dict[object, ToolMode] = {
    **dict.fromkeys((None, False, "auto"), "auto"),
    **dict.fromkeys((True, "any", "required"), "required"),
    "none": "none",
}


def listed(tools: Any) -> Sequence[Any]:
    if not isinstance(tools, Sequence) or isinstance(tools, str):
        raise UsageError(f"`tools` must be a list, not {tools!r:.60}")
    return tools


def free_text_of(tools: Sequence[Any]) -> dict[str, Any]:
    """The arguments that each tool's metadata marks as free text."""
    tagged = [(tool.name, (tool.metadata or {}).get("free_text")) for tool in tools if isinstance(tool, BaseTool)]
    return {name: arguments for name, arguments in tagged if arguments}


class Toolbox:
    """Raises UsageError for tools or a choice that no member could follow."""

    def __init__(
        self, tools: Any, choice: Any, parallel: bool | None, free_text: Any, strict: bool | None = None
    ) -> None:
        # Of two tools with one name the last counts, as it is the one that an agent runs.
        self.signatures = {one.name: one for one in (signature_of(tool, strict) for tool in listed(tools))}
        mode, self._allowed = _read_choice(choice, list(self.signatures))
        # Several servers take "required" but no tool's name, so a named tool is offered alone.
        self.offer = ToolOffer([self.signatures[name].sent for name in self._allowed], mode, parallel)
        self.shapes = {name: signature.shape for name, signature in self.signatures.items()}
        for name, arguments in _by_tool(free_text, self.shapes).items():
            paths = self.shapes.get(name, Shape.of({})).paths_of(arguments, "free_text", name)
            if name in self.shapes:
                self.shapes[name] = Shape.of(self.signatures[name].schema, Matching(free_text=paths))
        sent = names_to_send(self._allowed)
        self.names = {name: name for name in self.signatures} | {safe: name for name, safe in sent.items()}
        """The tool that each name in a reply stands for."""

    @property
    def as_json(self) -> list[Any]:
        return [self.signatures[name].as_json for name in self._allowed]

    def read(self, sample: Sample) -> list[dict[str, Any]]:
        """A reply's calls stand or fall together. No call at all is a vote for answering in words."""
        if sample.already_read and not sample.text.strip():
            raise NoVote("empty")
        made = parsed_calls(sample.text) if sample.already_read else sample.tool_calls
        calls = made[:1] if self.offer.parallel is False else made
        if not calls and self.has_call_in(sample.words if sample.already_read else sample.text):
            advice = "answer in words" if self.offer.mode == "none" else "make it as a real tool call"
            raise NoVote("call_in_text", f"it has a tool call written as text: {advice}")
        if self.offer.mode == ("none" if calls else "required"):
            raise NoVote("against_tool_choice", None if calls else f"it must call one of {', '.join(self._allowed)}")
        if not calls and not visible_text(sample.text):
            raise NoVote("empty")
        return [self._call(self.names.get(call.name, call.name), call.arguments) for call in calls]

    def has_call_in(self, reply: str) -> bool:
        return start_of_call(visible_text(reply), self.names) is not None

    def arguments_in(self, name: str, given: dict[str, Any]) -> dict[str, Any]:
        try:
            return self.signatures[name].arguments_in(given)
        except NoVote as no_vote:
            raise NoVote(no_vote.reason, f"in the call of `{name}`, {no_vote}") from None

    def _call(self, name: str, text: str) -> dict[str, Any]:
        if name not in self._allowed:
            unknown = f"`{one_line(name, 80)}` is not one of the tools: {', '.join(self._allowed)}"
            raise NoVote("against_tool_choice" if name in self.shapes else "unknown_tool", unknown)
        return {"name": name, "args": self.arguments_in(name, parsed_arguments(text))}


def _by_tool(free_text: Any, tools: Collection[str]) -> Mapping[str, Any]:
    """Takes each tool's arguments, or a list of paths such as `search.query`."""
    if isinstance(free_text, Mapping):
        return free_text
    if not isinstance(free_text, list | tuple) or not all(isinstance(one, str) and "." in one for one in free_text):
        raise UsageError(f"`free_text` must name a tool and its argument, as in search.query, not {free_text!r:.60}")
    by_tool: dict[str, list[str]] = {}
    for path in free_text:  # A tool's own name may have dots.
        tool = max((one for one in tools if path.startswith(f"{one}.")), key=len, default=path.partition(".")[0])
        by_tool.setdefault(tool, []).append(path.removeprefix(f"{tool}."))
    return by_tool


def _read_choice(choice: Any, names: list[str]) -> tuple[ToolMode, list[str]]:
    """Takes LangChain's, OpenAI's and Anthropic's spellings."""
    mode, allowed = choice, names
    if isinstance(choice, Mapping):
        if choice.get("type") == "allowed_tools":
            limit = choice.get("allowed_tools", choice)
            mode, allowed = limit.get("mode"), [_name_in(tool) for tool in limit.get("tools", ())]
        elif name := _name_in(choice):
            mode, allowed = "required", [name]
        else:
            mode = choice.get("type", "")
    elif isinstance(choice, str) and choice not in _MODES:
        mode, allowed = "required", [choice]
    if not isinstance(mode, str | bool | None) or mode not in _MODES or not all(name in names for name in allowed):
        raise UsageError(f"`tool_choice` is auto, any, none or a tool's name ({', '.join(names)}), not {choice!r:.80}")
    if _MODES[mode] == "required" and not allowed:
        raise UsageError("`tool_choice` asks for a call, but there is no tool")
    return _MODES[mode], allowed


def _name_in(holder: Any) -> Any:
    inner = holder.get("function", holder) if isinstance(holder, Mapping) else None
    return inner.get("name") if isinstance(inner, Mapping) else None
