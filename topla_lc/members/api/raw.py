"""The provider's own response. LiteLLM's version of it calls any unknown ending "stop", and drops an error's cause."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

Body = dict[str, Any]
_TEXT_BLOCKS = ("text", "output_text")
_PRICE = ("input_cost_per_token", "output_cost_per_token")


def recording_into(body: Body, users_own: Callable[[Any], object] | None) -> Callable[[Mapping[str, Any]], None]:
    """A `logger_fn` for one call, which fills `body` if the response is a JSON object."""

    def record(details: Mapping[str, Any]) -> None:
        with suppress(TypeError, ValueError, RecursionError):
            response = details.get("original_response")
            body.update(response if isinstance(response, Mapping) else json.loads(response or "{}"))
        if users_own:
            users_own(details)

    return record


def choice_in(body: Body, index: int) -> Mapping[str, Any]:
    """The part that tells how one reply ended. Providers without `n` have no list of choices."""
    choices = body.get("choices") or body.get("candidates")
    choice = choices[index] if isinstance(choices, list) and index < len(choices) else body
    return choice if isinstance(choice, Mapping) else {}


def response_from_blocks(body: Body, litellm: Any, arguments: Mapping[str, Any]) -> Any:
    """LiteLLM fails on a chat completion whose content is a list of blocks. None for any other response."""
    try:
        if not any(isinstance(choice["message"].get("content"), list) for choice in body["choices"]):
            return None
        choices = [choice | {"message": _in_plain_text(choice["message"])} for choice in body["choices"]]
        response = litellm.ModelResponse(choices=choices, usage=body.get("usage"), model=body.get("model"))
    except (LookupError, TypeError, AttributeError, ValueError):
        return None
    price = {name: arguments.get(name, 0.0) for name in _PRICE} if _PRICE[0] in arguments else None
    with suppress(Exception):  # It raises a bare Exception for a model that has no price.
        cost = litellm.completion_cost(response, arguments["model"], custom_cost_per_token=price)
        response._hidden_params["response_cost"] = cost
    return response


def _in_plain_text(message: Mapping[str, Any]) -> Mapping[str, Any]:
    if not isinstance(message.get("content"), list):
        return message
    blocks = [{"type": "text", "text": block} if isinstance(block, str) else block for block in message["content"]]
    thoughts = [block for block in blocks if "thinking" in block["type"] or "reasoning" in block["type"]]
    return {
        **message,
        "content": "".join(block["text"] for block in blocks if block["type"] in _TEXT_BLOCKS),
        "refusal": "".join(block.get("refusal") or "" for block in blocks) or message.get("refusal"),
        "reasoning_content": json.dumps(thoughts) if thoughts else message.get("reasoning_content"),
    }
