"""From a call's messages and options to its question."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage

from topla_lc.data.history import portable
from topla_lc.data.prompting import last_question
from topla_lc.data.request import Request
from topla_lc.errors import UsageError
from topla_lc.pipeline.question import Question, TaskQuestion
from topla_lc.pipeline.state import Fitted
from topla_lc.tasks.objects.calls import ToolQuestion
from topla_lc.tasks.objects.structure import Structure
from topla_lc.tasks.objects.structured import StructuredQuestion
from topla_lc.tasks.objects.toolbox import Toolbox

_DOCUMENTED = ("choices", "stop", "tools", "tool_choice", "parallel_tool_calls", "response_format")
_OPTIONS = {*_DOCUMENTED, "free_text", "structure", "stream", "ls_structured_output_format"}


def check_options(options: Mapping[str, Any]) -> None:
    if unknown := [key for key in options if key not in _OPTIONS]:
        raise UsageError(f"a call takes {', '.join(_DOCUMENTED)}, not {unknown[0]!r}: set that on the ensemble")


def toolbox_of(options: Mapping[str, Any]) -> Toolbox | None:
    tools, choice = options.get("tools"), options.get("tool_choice")
    if not tools and not choice:
        return None
    toolbox = Toolbox(tools or [], choice, options.get("parallel_tool_calls"), options.get("free_text") or {})
    return toolbox if toolbox.offer.tools else None


def question_for(
    fitted: Fitted, messages: Sequence[BaseMessage], stop: Sequence[str], options: Mapping[str, Any]
) -> Question:
    """Refuses, before anything is bought, a call that could not be decided."""
    check_options(options)
    messages, toolbox = portable(messages), toolbox_of(options)
    if toolbox and toolbox.offer.mode == "required":
        request = Request(messages, last_question(messages), stop=tuple(stop), tools=toolbox.offer)
        return ToolQuestion(request, toolbox, None)
    if toolbox is None:
        return _in_words(fitted, messages, stop, options)
    # The instruction joins the user's last message. After a tool's result, some providers refuse a user's turn.
    end = max((index + 1 for index, turn in enumerate(messages) if isinstance(turn, HumanMessage)), default=None)
    asked, steps = messages[:end], messages[len(messages[:end]) :]
    in_words = _in_words(fitted, asked, stop, options)
    plain = Request([*in_words.request.messages, *steps], in_words.request.question, stop=tuple(stop))
    offer = replace(toolbox.offer, otherwise=plain) if toolbox.offer.mode == "none" else toolbox.offer
    if isinstance(in_words, TaskQuestion):  # A fuser must see the tools' results too.
        in_words = replace(in_words, request=plain)
    return ToolQuestion(replace(plain, tools=offer), toolbox, in_words)


def _in_words(
    fitted: Fitted, messages: Sequence[BaseMessage], stop: Sequence[str], options: Mapping[str, Any]
) -> Question:
    structure, choices = options.get("structure"), options.get("choices")
    if structure is None and options.get("response_format") is not None:
        structure = Structure.of_response_format(options["response_format"])
    if isinstance(structure, Structure):
        return StructuredQuestion.of(structure, messages, stop)
    if choices is not None:
        fitted.framing.check_takes_choices()
    task = fitted.framing.task_for(choices, last_question(messages))
    return TaskQuestion(fitted.request(task, messages, stop), task)
