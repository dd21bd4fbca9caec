"""Serves saved ensembles through LiteLLM and its proxy: the model "topla/FOLDER" is the ensemble in FOLDER.

    litellm.custom_provider_map = [{"provider": "topla", "custom_handler": topla_lc.proxy.provider}]

Importing this imports LiteLLM.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from langchain_core.messages import AIMessage, BaseMessage, convert_to_messages, convert_to_openai_messages

from topla_lc._util import ForkSafeLock
from topla_lc.chat.ensemble import ChatEnsemble
from topla_lc.errors import EnsembleError, UndecidedError, UsageError, one_line
from topla_lc.members.api.library import is_served, load_litellm
from topla_lc.members.stored import ALLOW_KEY, AllowList

_litellm = load_litellm()
if TYPE_CHECKING:
    from litellm.llms.custom_llm import CustomLLM
else:
    CustomLLM = _litellm.CustomLLM

__all__ = ["EnsembleProvider", "provider"]

# Clients send sampling settings unasked. They are left out, as the ensemble was fitted with its own.
_PASSED_ON = ("tools", "tool_choice", "parallel_tool_calls", "response_format", "choices")


class EnsembleProvider(CustomLLM):
    """A LiteLLM provider. It keeps no state between requests but loaded ensembles, so any worker can answer.

    Args:
        ensembles: Ensembles to serve from memory, by model name. Any other name is loaded as a folder.
    """

    def __init__(self, ensembles: Mapping[str, ChatEnsemble] | None = None) -> None:
        super().__init__()
        self._given = dict(ensembles or {})
        self._loaded: dict[tuple[str, AllowList | None], ChatEnsemble] = {}
        self._loading = ForkSafeLock()

    def completion(self, model: str, messages: Any, *_: Any, **call: Any) -> Any:
        return _response(self._reply(model, messages, call), call["model_response"])

    async def acompletion(self, model: str, messages: Any, *_: Any, **call: Any) -> Any:
        return _response(await self._areply(model, messages, call), call["model_response"])

    def streaming(self, model: str, messages: Any, *_: Any, **call: Any) -> Iterator[Any]:
        return _chunks(self._reply(model, messages, call))

    async def astreaming(self, model: str, messages: Any, *_: Any, **call: Any) -> AsyncIterator[Any]:  # type: ignore[override]
        for chunk in _chunks(await self._areply(model, messages, call)):
            yield chunk

    def _reply(self, model: str, messages: Any, call: Mapping[str, Any]) -> AIMessage:
        ensemble = self._ensemble(model, _allowed(call))
        with _serving(model):
            return ensemble.invoke(_conversation(messages), **_options(call["optional_params"]))

    async def _areply(self, model: str, messages: Any, call: Mapping[str, Any]) -> AIMessage:
        key = model, _allowed(call)
        ensemble = self._given.get(model) or self._loaded.get(key) or await asyncio.to_thread(self._ensemble, *key)
        with _serving(model):
            return await ensemble.ainvoke(_conversation(messages), **_options(call["optional_params"]))

    def _ensemble(self, model: str, allow: AllowList | None) -> ChatEnsemble:
        with self._loading:
            if model not in self._given and (model, allow) not in self._loaded:
                try:
                    self._loaded[model, allow] = ChatEnsemble.load(model, allow=allow)
                except UsageError as error:
                    raise _litellm.NotFoundError(str(error), model=model, llm_provider="topla") from None
            return self._given.get(model) or self._loaded[model, allow]


provider = EnsembleProvider()


def _allowed(call: Mapping[str, Any]) -> AllowList | None:
    """The list that the calling ensemble was loaded with, if the caller is one."""
    allow = ((call.get("litellm_params") or {}).get("metadata") or {}).get(ALLOW_KEY)
    return allow if isinstance(allow, AllowList) else None


@contextmanager
def _serving(model: str) -> Iterator[None]:
    token = is_served.set(True)
    try:
        yield
    except (UsageError, UndecidedError) as error:  # Clients do not retry a 4xx, so no second vote is paid for.
        raise _litellm.BadRequestError(str(error), model=model, llm_provider="topla") from None
    except EnsembleError as error:
        raise _litellm.ServiceUnavailableError(str(error), model=model, llm_provider="topla") from None
    finally:
        is_served.reset(token)


def _conversation(messages: Any) -> list[BaseMessage]:
    try:
        given = [{key: value for key, value in dict(turn).items() if value is not None} for turn in messages]
        return convert_to_messages([{"content": "", **turn} for turn in given])
    except (ValueError, TypeError, KeyError) as error:
        raise UsageError(f"the messages cannot be read: {one_line(error)}") from None


def _options(params: Mapping[str, Any]) -> dict[str, Any]:
    given = {**params, **(params.get("extra_body") or {})}
    if given.get("n") not in (None, 1):
        raise UsageError("an ensemble gives one reply, so `n` must be 1")
    stop = given.get("stop")
    options = {name: given[name] for name in _PASSED_ON if given.get(name) is not None}
    return options | {"stop": [stop] if isinstance(stop, str) else stop}


def _calls(reply: AIMessage) -> list[dict[str, Any]]:
    return list(convert_to_openai_messages(reply).get("tool_calls", ()))


def _finish_reason(reply: AIMessage) -> str:
    reason: str = reply.response_metadata["finish_reason"]
    return "content_filter" if reason == "refusal" else reason


def _usage(reply: AIMessage) -> dict[str, Any]:
    usage = reply.usage_metadata
    assert usage is not None
    return {
        "prompt_tokens": usage["input_tokens"],
        "completion_tokens": usage["output_tokens"],
        "total_tokens": usage["total_tokens"],
        "prompt_tokens_details": {"cached_tokens": usage.get("input_token_details", {}).get("cache_read", 0)},
        "completion_tokens_details": {"reasoning_tokens": usage.get("output_token_details", {}).get("reasoning", 0)},
    }


def _response(reply: AIMessage, response: Any) -> Any:
    decision, calls = reply.response_metadata["ensemble"], _calls(reply)
    message = _litellm.Message(content=str(reply.text) or (None if calls else ""), tool_calls=calls or None)
    response.choices = [_litellm.Choices(message=message, finish_reason=_finish_reason(reply))]
    response.usage = _litellm.Usage(**_usage(reply))
    response.ensemble = decision
    if decision["cost"] is not None:
        response.hidden_params["response_cost"] = decision["cost"]
    return response


def _chunks(reply: AIMessage) -> Iterator[dict[str, Any]]:
    """LiteLLM takes one tool call to a chunk. The first chunk holds the decision."""
    open_chunk = {"text": "", "is_finished": False, "finish_reason": "", "usage": None, "index": 0}
    parts: list[dict[str, Any]] = [{"tool_use": call | {"index": index}} for index, call in enumerate(_calls(reply))]
    first, *rest = parts or [{}]
    decision = {"ensemble": reply.response_metadata["ensemble"]}
    yield open_chunk | first | {"text": str(reply.text), "provider_specific_fields": decision}
    yield from (open_chunk | part for part in rest)
    yield open_chunk | {"is_finished": True, "finish_reason": _finish_reason(reply), "usage": _usage(reply)}
