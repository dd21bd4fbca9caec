"""From a call's messages and options to its question."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from topla_lc.data.history import portable
from topla_lc.data.request import last_question
from topla_lc.errors import UsageError
from topla_lc.pipeline.question import Question
from topla_lc.pipeline.state import EnsembleState
from topla_lc.tasks import Task
from topla_lc.tasks.objects.calls import ToolCalls
from topla_lc.tasks.objects.structure import Structure
from topla_lc.tasks.objects.structured import StructuredObject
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
    state: EnsembleState, messages: Sequence[BaseMessage], stop: Sequence[str], options: Mapping[str, Any]
) -> Question:
    check_options(options)
    messages, toolbox = portable(messages), toolbox_of(options)
    needs_words = toolbox is None or toolbox.offer.mode != "required"
    in_words = _task_in_words(state, last_question(messages), options) if needs_words else None
    task = ToolCalls(toolbox, in_words) if toolbox else in_words
    assert task is not None
    return Question.of(state, task, messages, stop)


def _task_in_words(state: EnsembleState, question: str, options: Mapping[str, Any]) -> Task:
    structure = options.get("structure")
    if structure is None and options.get("response_format") is not None:
        structure = Structure.of_response_format(options["response_format"])
    if isinstance(structure, Structure):
        return StructuredObject(structure)
    task = state.spec.task_for_call(options.get("choices"), question)
    state.decider.check(task)
    return task
