"""A decision as a LangChain message."""

from typing import Any

from topla_lc.decision import Decision
from topla_lc.tasks.replies import visible_text


def message_fields(decision: Decision, model_name: str) -> dict[str, Any]:
    """Arguments for an AIMessage, or for the one chunk of a stream."""
    sample, usage = decision.sample, decision.usage
    return {
        "content": _content(decision),
        "response_metadata": {
            "model_name": model_name,
            "finish_reason": sample.finish if sample else "stop",
            "ensemble": decision.json,
        },
        "usage_metadata": {
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "total_tokens": usage.input_tokens + usage.output_tokens,
        },
    }


def _content(decision: Decision) -> str:
    status, answer = decision.json["status"], decision.json["answer"]
    if status == "undecided":
        return f"Undecided: {decision.json['reason']}."
    if isinstance(answer, list | None):  # A set of topics may be one that no single reply gave.
        return "\n".join(answer or ["None of the above"])
    return visible_text(decision.sample.text) if decision.sample else str(answer)
