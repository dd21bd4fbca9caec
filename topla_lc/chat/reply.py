"""A decision as a LangChain message."""

import json

from langchain_core.messages import AIMessage

from topla_lc.data.history import new_call_id
from topla_lc.pipeline.decision import Decision
from topla_lc.tasks.replies import visible_text


def as_message(decision: Decision, model_name: str) -> AIMessage:
    sample, usage = decision.sample, decision.usage
    calls = sample.tool_calls if sample else ()
    return AIMessage(
        _content(decision),
        tool_calls=[{"name": call.name, "args": json.loads(call.arguments), "id": new_call_id()} for call in calls],
        response_metadata={
            "model_name": model_name,
            "finish_reason": "tool_calls" if calls else sample.finish if sample else "stop",
            "ensemble": decision.json,
        },
        usage_metadata={
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "total_tokens": usage.input_tokens + usage.output_tokens,
        },
    )


def _content(decision: Decision) -> str:
    status, answer = decision.json["status"], decision.json["answer"]
    if status == "undecided":
        return f"Undecided: {decision.json['reason']}."
    if isinstance(answer, list | None):  # A set of topics may be one that no single reply gave.
        return "\n".join(answer or ["None of the above"])
    if decision.sample is None:
        return str(answer)
    return decision.sample.text.strip() if decision.sample.already_read else visible_text(decision.sample.text)
