"""A decision as a LangChain message."""

from typing import Any

from topla_lc.decision import Decision
from topla_lc.tasks.replies import visible_text

UNDECIDED = "Undecided: too few members gave a readable answer."


def message_fields(decision: Decision, model_name: str) -> dict[str, Any]:
    """Arguments for an AIMessage, or for the one chunk of a stream."""
    sample, usage = decision.sample, decision.usage
    return {
        "content": visible_text(sample.text) if sample else decision.json["answer"] or UNDECIDED,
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
