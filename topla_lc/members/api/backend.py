"""Draws a member's K samples in as few requests as its server allows."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

from topla_lc.data import NoToolsError, OnePass, Request, Sample, ToolOffer, Usage
from topla_lc.errors import ToplaWarning
from topla_lc.members.api.endpoint import as_dicts, resolve, with_blank_reasoning
from topla_lc.members.api.faults import Fault, FaultCause, diagnose
from topla_lc.members.api.letters import ScoredToken, can_tell_apart, option_probabilities, shows_working
from topla_lc.members.api.library import load_litellm, without_fallbacks
from topla_lc.members.api.raw import Body, recording_into, response_from_blocks
from topla_lc.members.api.replies import (
    cut_at_stop,
    has_thought,
    is_from_llama_server,
    mend_ollama_generate,
    read_samples,
    read_tokens,
    read_usage,
)
from topla_lc.members.api.support import ServerSupport
from topla_lc.members.base import Backend, Keep, side_by_side
from topla_lc.members.gate import Gate, Resend, jittered_retries
from topla_lc.members.redact import Redactor
from topla_lc.members.spec import API, Member
from topla_lc.members.temperature import DefaultTemperature, temperature_to_send

DEFAULT_TIMEOUT = 120.0
_LETTER_ALONE = (
    "{} is asked for the option's letter alone, with no reasoning, and votes with its probabilities. For questions "
    "that need step-by-step reasoning, set probabilities=False; probabilities=True keeps it as it is, without this note"
)


@dataclass(frozen=True, slots=True)
class _ApiRequest:
    messages: list[dict[str, Any]]
    arguments: Mapping[str, Any] = field(repr=False)
    stop: tuple[str, ...]
    one_pass: OnePass | None = None
    response_format: dict[str, Any] | None = None
    tools: ToolOffer | None = None


@dataclass(frozen=True, slots=True)
class _Attempt:
    """The result of one request. It has no samples if the request must be sent again in another form."""

    samples: list[Sample] = field(default_factory=list)
    tokens: list[ScoredToken] = field(default_factory=list)
    may_refuse_n: bool = False
    may_refuse_format: str = ""
    """The server's message, if it refused a request with a schema and named no cause."""
    may_refuse_logprobs: str = ""
    """The same, for a request for option probabilities."""
    has_thought: bool = False


class LiteLLMBackend(Backend):
    """A hosted model, or one on the user's own server."""

    abilities = API

    def __init__(self, member: Member) -> None:
        super().__init__(member)
        self._gate = Gate(member, DEFAULT_TIMEOUT)
        self._retry = jittered_retries(member.retries)

    def prepare(self) -> None:
        member = self.member
        self._litellm = load_litellm()
        self._endpoint = endpoint = resolve(member, self._litellm, member.timeout or DEFAULT_TIMEOUT)
        unmissed = frozenset(["temperature"] if isinstance(member.temperature, DefaultTemperature) else [])
        self._support = ServerSupport(member.name or member.model, endpoint.lacks, unmissed, endpoint.dropped)
        self._wants_reasoning = False
        self._redact = Redactor(endpoint.arguments, self._litellm)

    def has_price(self) -> bool:
        return self.member.price is not None or self._endpoint.has_list_price

    async def draw(self, request: Request, slots: Sequence[int], keep: Keep) -> None:
        if request.tools:
            await self._draw_with_tools(request, slots, keep)
            return
        one_pass = request.one_pass
        if (
            one_pass
            and (slots[0] == 0 or request.order)
            and self.member.probabilities is not False
            and self._can_score(one_pass)
        ):
            await self._draw_letter_first(request, one_pass, slots, keep)
        else:
            await self._fill(self._prompt(request), slots, keep)

    async def _draw_with_tools(self, request: Request, slots: Sequence[int], keep: Keep) -> None:
        empty = list(slots)

        def keep_and_tick(slot: int, sample: Sample) -> None:
            empty.remove(slot)
            keep(slot, sample)

        if not self._support.why_no_tools:
            with suppress(NoToolsError):
                await self._fill(self._prompt(request), slots, keep_and_tick)
        if empty:
            await self.draw(request.without_tools(str(self._support.why_no_tools)), empty, keep)

    def _prompt(self, request: Request, one_pass: OnePass | None = None) -> _ApiRequest:
        endpoint, response_format = self._endpoint, None
        if request.schema is not None and "response_format" not in endpoint.arguments:
            held_to = {"name": "reply", "schema": dict(request.schema), "strict": request.strict_schema}
            response_format = {"type": "json_schema", "json_schema": held_to}
        return _ApiRequest(
            as_dicts(request.messages),
            endpoint.arguments_for(request.messages),
            tuple(dict.fromkeys((*request.stop, *endpoint.stop))),
            one_pass,
            response_format,
            request.tools,
        )

    def _can_score(self, one_pass: OnePass) -> bool:
        support = self._support
        return (
            not support.thinks and can_tell_apart(one_pass.letters, support.top_logprobs) and support.takes("logprobs")
        )

    async def _draw_letter_first(self, request: Request, one_pass: OnePass, slots: Sequence[int], keep: Keep) -> None:
        result = await self._call(
            self._prompt(Request(one_pass.letter_messages, stop=request.stop), one_pass), slots[:1]
        )
        if sample := self._score(result, one_pass):
            keep(slots[0], sample)
            slots = [] if sample.probs else slots[1:]
        elif result.samples:
            keep = _also_paying(result.samples[0].usage, keep)
        await self._fill(self._prompt(request), slots, keep)
        if result.may_refuse_logprobs and not self._support.has_scored:
            self._support.learn_refusal("logprobs", True, result.may_refuse_logprobs)
            self._support.takes("logprobs")

    def _score(self, result: _Attempt, one_pass: OnePass) -> Sample | None:
        """The reply with its option probabilities, or as a plain sample. None for a letter that has no reasoning."""
        if not result.samples:
            return None
        sample, support = result.samples[0], self._support
        support.thinks |= result.has_thought
        if result.has_thought or sample.finish == "refusal" or not sample.text:
            return sample
        if not result.tokens:
            support.learn_refusal("logprobs", True, "the server ignores it")
            support.takes("logprobs")
        if shows_working(sample.text, one_pass.letters, one_pass.options):
            return sample
        if (probs := option_probabilities(result.tokens, one_pass.letters, one_pass.options)) is None:
            return None
        is_first, support.has_scored = not support.has_scored, True
        if is_first and self.member.probabilities is None:
            warnings.warn(_LETTER_ALONE.format(self.member.name), ToplaWarning, stacklevel=1)
        return replace(sample, probs=probs)

    async def _fill(self, prompt: _ApiRequest, slots: Sequence[int], keep: Keep) -> None:
        # Seeded samples get a request each: replies that share a seed could be equal, and could not be resumed.
        size = 1 if self._seed() is not None else self._support.most_per_request
        groups = [slots[start : start + size] for start in range(0, len(slots), size)]
        await side_by_side([self._fill_group(prompt, group, keep) for group in groups])

    async def _fill_group(self, prompt: _ApiRequest, slots: Sequence[int], keep: Keep) -> None:
        result = await self._call(prompt, slots)
        if result.may_refuse_n:
            result = await self._call(prompt, slots[:1])
            if not result.may_refuse_format:
                self._support.learn_refusal("n", len(slots), "")
        if prompt.response_format and (reason := result.may_refuse_format):
            result = await self._call(replace(prompt, response_format=None), slots[:1])
            self._support.learn_refused_format(prompt.response_format, reason)
        for slot, sample in zip(slots, result.samples, strict=False):
            keep(slot, sample)
        if empty := slots[len(result.samples) :]:
            await self._fill(prompt, empty, keep)

    async def _call(self, prompt: _ApiRequest, slots: Sequence[int]) -> _Attempt:
        return await self._gate.call(lambda: self._attempt(prompt, slots), self._retry)

    async def _attempt(self, prompt: _ApiRequest, slots: Sequence[int]) -> _Attempt:
        """Send one request. It is built only now, to use what other calls learned while this one was queued."""
        if prompt.one_pass and not self._can_score(prompt.one_pass):
            return _Attempt()
        if prompt.tools and (reason := self._support.why_no_tools):
            raise NoToolsError(reason)
        optional = self._optional_parameters(prompt, slots)
        messages = [dict(message) for message in prompt.messages]  # Some providers' code edits them in place.
        has_reasoning = self._wants_reasoning or (self._endpoint.provider == "deepseek" and prompt.tools is not None)
        body: Body = {}
        arguments = {
            **prompt.arguments,
            **optional,
            **without_fallbacks(self._litellm),
            "messages": with_blank_reasoning(messages) if has_reasoning else messages,
            "logger_fn": recording_into(body, prompt.arguments.get("logger_fn")),
        }
        try:
            with self._redact.in_logs():
                response = await self._litellm.acompletion(**arguments)
        except Exception as error:
            fault = diagnose(error, optional, self._redact, body)
            response = response_from_blocks(body, self._litellm, arguments)
        # Outside the handler, so that no error of ours is chained to one that may hold the key.
        if response is not None:
            return self._read(response, body, prompt, optional)
        if fault.wants_reasoning and not has_reasoning:
            self._wants_reasoning = True
            raise Resend
        return self._recover(fault, prompt, optional)

    def _seed(self) -> int | None:
        seed = self._endpoint.seed
        return seed if seed is not None and self._support.takes("seed") else None

    def _optional_parameters(self, prompt: _ApiRequest, slots: Sequence[int]) -> dict[str, Any]:
        seed, count = self._seed(), min(len(slots), self._support.most_per_request)
        optional = self._support.accepted(
            {
                "temperature": temperature_to_send(self.member.model, self.member.temperature),
                "max_tokens": self.member.max_tokens,
                "seed": None if seed is None else seed + slots[0],
                "stop": list(prompt.stop) or None,
            }
        )
        if count > 1:
            optional["n"] = count
        if prompt.response_format and self._support.takes_format(prompt.response_format):
            optional["response_format"] = deepcopy(prompt.response_format)  # Some providers' code edits it in place.
        if prompt.tools:
            optional.update(self._support.tool_parameters(prompt.tools))
        if prompt.one_pass:
            optional.update(logprobs=True, top_logprobs=self._support.top_logprobs)
        return optional

    def _read(self, response: Any, body: Body, prompt: _ApiRequest, optional: dict[str, Any]) -> _Attempt:
        asked = optional.get("n", 1)
        samples = read_samples(response, body, self.member.name, with_calls=prompt.tools is not None)[:asked]
        usage = read_usage(response, self.member, self._endpoint.has_list_price)
        if self._endpoint.provider == "ollama":
            samples = [mend_ollama_generate(samples[0], usage, optional.get("max_tokens"))]
        self._support.learn_count(asked, len(response.choices))
        if is_from_llama_server(response):
            # With `n`, an overlong prompt crashes it, and it counts only the first reply's tokens.
            self._support.most_per_request = 1
        if "stop" not in optional:
            samples = [cut_at_stop(sample, prompt.stop) for sample in samples]
        samples[0] = replace(samples[0], usage=usage)
        if not prompt.one_pass:
            return _Attempt(samples)
        return _Attempt(samples, read_tokens(response), has_thought=has_thought(response))

    def _recover(self, fault: Fault, prompt: _ApiRequest, optional: dict[str, Any]) -> _Attempt:
        asked = optional.get("n", 1)
        if fault.cause is FaultCause.PARAMETER:
            value = prompt.response_format if fault.parameter == "response_format" else optional[fault.parameter]
            self._support.learn_refusal(fault.parameter, value, fault.detail)
            if fault.parameter == "n":
                return _Attempt()
            raise Resend(sent=fault.status is not None)
        if fault.cause is FaultCause.FILTERED:
            return _Attempt([Sample(finish="refusal")] * asked)
        if fault.cause is FaultCause.REJECTED and not self._support.has_given(asked):
            return _Attempt(may_refuse_n=True)
        if fault.cause is FaultCause.REJECTED and "response_format" in optional:
            return _Attempt(may_refuse_format=fault.detail)
        if fault.cause is FaultCause.REJECTED and prompt.one_pass:
            return _Attempt(may_refuse_logprobs=fault.detail)
        raise fault.as_error()


def _also_paying(usage: Usage, keep: Keep) -> Keep:
    """Adds the usage of a reply that is not kept to the next sample."""
    unpaid = [usage]

    def keep_and_pay(slot: int, sample: Sample) -> None:
        keep(slot, replace(sample, usage=sample.usage + unpaid.pop()) if unpaid else sample)

    return keep_and_pay
