"""Reads a LiteLLM response."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from topla_lc.data import Call, Finish, Sample, Usage, mean_logprob
from topla_lc.members.api.faults import Fault, FaultCause
from topla_lc.members.api.letters import ScoredToken
from topla_lc.members.api.raw import Body, choice_in
from topla_lc.members.replies import ending_of
from topla_lc.tasks.prose.reasoning import has_reasoning

_NO_REPLY = Fault(FaultCause.MALFORMED, "it holds no reply")


def read_samples(response: Any, body: Body, name: str | None, with_calls: bool) -> list[Sample]:
    """One sample for each choice that the provider did not break off, without usage. Raises MemberError if none."""
    samples, fault = [], _NO_REPLY
    for index, choice in enumerate(response.choices):
        native = _field(_field(choice, "provider_specific_fields"), "native_finish_reason")
        mapped = {"finish_reason": native}, {"finish_reason": choice.finish_reason}
        finish, reason = ending_of(name, choice_in(body, index), *mapped)
        if finish is None:
            fault = Fault(FaultCause.BROKEN_OFF, f"its finish reason is {reason!r:.60}")
        else:
            samples.append(_read_choice(choice, finish, with_calls))
    if not samples:
        raise fault.as_error()
    return samples


def read_tokens(response: Any) -> list[ScoredToken]:
    """The first choice's tokens. Empty unless the server gave `top_logprobs`."""
    entries = _tokens_of(response.choices[0])
    if not any(_field(entry, "top_logprobs") for entry in entries):
        return []
    tokens = []
    for entry in entries:
        text, rivals = _field(entry, "token") or "", list(_field(entry, "top_logprobs") or ())
        if all(_field(rival, "token") != text for rival in rivals):
            rivals.append(entry)
        pairs = [(_field(rival, "token") or "", _field(rival, "logprob")) for rival in rivals]
        tokens.append(
            ScoredToken(text, [(rival, logprob) for rival, logprob in pairs if isinstance(logprob, int | float)])
        )
    return tokens


def is_from_llama_server(response: Any) -> bool:
    return (response.hidden_params.get("additional_headers") or {}).get("llm_provider-server") == "llama.cpp"


def cut_at_stop(sample: Sample, stop: Sequence[str]) -> Sample:
    """Cut the reply at its first stop string, for servers that do not accept `stop`."""
    places = [sample.text.index(text) for text in stop if text and text in sample.text]
    if not places:
        return sample
    return replace(
        sample, text=sample.text[: min(places)], finish="stop" if sample.finish == "length" else sample.finish
    )


def mend_ollama_generate(sample: Sample, usage: Usage, max_tokens: int | None) -> Sample:
    """For `ollama/` models, LiteLLM accepts any JSON as a reply, always reports "stop", and hides the response."""
    if not usage.output_tokens and not sample.text:
        raise _NO_REPLY.as_error()
    return replace(sample, finish="length") if max_tokens is not None and usage.output_tokens >= max_tokens else sample


def has_thought(response: Any, usage: Usage) -> bool:
    """Whether reasoning came before the first reply, be it hidden, in a field of its own, or in the text."""
    choice = response.choices[0]
    counts = _field(_field(response, "usage"), "completion_tokens_details")
    if isinstance(reasoning := _field(choice.message, "reasoning_content"), str) and reasoning:
        return bool(reasoning.strip())
    tokens = "".join(_field(token, "token") or "" for token in _tokens_of(choice))
    is_in_the_total = usage.output_tokens > (_field(_field(response, "usage"), "completion_tokens") or 0)
    return (
        is_in_the_total
        or bool(_field(counts, "reasoning_tokens"))
        or any(map(has_reasoning, (tokens, choice.message.content or "")))
    )


def _read_choice(choice: Any, finish: Finish, with_calls: bool) -> Sample:
    message = choice.message
    refusal = _field(message, "refusal") or _field(_field(message, "provider_specific_fields"), "refusal")
    finish = "refusal" if refusal and not message.content else finish
    # A reply cut inside a character can end in half a surrogate pair, which no file could hold.
    text = str(message.content or refusal or "").encode(errors="replace").decode()
    calls = _field(message, "tool_calls") if with_calls else None
    logprob = mean_logprob(_field(token, "logprob") for token in _tokens_of(choice))
    return Sample(text, finish, tool_calls=tuple(map(_read_call, calls or ())), logprob=logprob)


def _tokens_of(choice: Any) -> Sequence[Any]:
    tokens = _field(_field(choice, "logprobs"), "content")
    return tokens if isinstance(tokens, list | tuple) else ()


def _read_call(call: Any) -> Call:
    function = _field(call, "function")
    arguments = _field(function, "arguments")
    return Call(_field(function, "name") or "", arguments if isinstance(arguments, str) else json.dumps(arguments))


def _field(holder: Any, name: str) -> Any:
    """Depending on the provider, LiteLLM leaves a part as a dict or makes an object of it."""
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)
