"""Draws a member's K samples in as few requests as its server allows."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

from topla_lc.data import NoToolsError, OnePass, Request, Sample, ToolOffer, Usage
from topla_lc.errors import MemberError, ToplaWarning
from topla_lc.members.api.endpoint import as_dicts, resolve, with_blank_reasoning
from topla_lc.members.api.faults import Fault, FaultCause, diagnose
from topla_lc.members.api.letters import ScoredToken, can_tell_apart, option_probabilities, shows_working
from topla_lc.members.api.library import load_litellm, without_fallbacks
from topla_lc.members.api.prices import Prices
from topla_lc.members.api.raw import Body, completed, mended
from topla_lc.members.api.replies import (
    cut_at_stop,
    has_thought,
    is_from_llama_server,
    mend_ollama_generate,
    read_samples,
    read_tokens,
)
from topla_lc.members.api.support import ServerSupport
from topla_lc.members.base import Backend, Keep, side_by_side
from topla_lc.members.budget import Tariff, metered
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
    takes_responses_route: bool = False
    """Whether it goes to /v1/responses, and not to /v1/chat/completions."""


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
        self._prices = Prices(member, endpoint, self._litellm)
        entries = (self._litellm.model_cost.get(name) for name in (member.model, member.model.partition("/")[2]))
        self._listed: Mapping[str, Any] = next(filter(None, entries), {})
        if self._listed.get("supports_forced_tool_use") is False:  # With `drop_params`, nothing else would tell.
            self._support.learn_refusal("tool_choice", "required", "")

    def has_price(self) -> bool:
        return self._prices.are_known

    def tariff(self) -> Tariff:
        max_tokens = self.member.max_tokens or self._endpoint.arguments.get("max_completion_tokens")
        return Tariff(self._prices.of, max_tokens, self._listed.get("max_output_tokens"))

    async def draw(self, request: Request, slots: Sequence[int], keep: Keep) -> None:
        request = self._as_it_can_be_asked(request)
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

        with suppress(NoToolsError):
            await self._fill(self._prompt(request), slots, keep_and_tick)
        if empty:
            await self.draw(request, empty, keep)

    def _as_it_can_be_asked(self, request: Request) -> Request:
        if request.tools is None or self._takes(request.tools):
            return request
        return request.without_tools(reason) if (reason := self._support.why_no_tools) else request.unforced()

    def _takes(self, offer: ToolOffer) -> bool:
        return not self._support.why_no_tools and (offer.mode != "required" or self._support.forces_calls)

    def _takes_responses_route(self, offer: ToolOffer | None) -> bool:
        arguments, provider = self._endpoint.arguments, self._endpoint.provider
        given = {**arguments, **(arguments.get("extra_body") or {})}
        facts, _ = self._litellm.main.responses_api_bridge_check(
            self.member.model.removeprefix(f"{provider}/"),
            provider,
            tools=offer and offer.tools,
            api_base=arguments.get("api_base"),
            **{name: given.get(name) for name in ("reasoning_effort", "reasoning_summary", "web_search_options")},
        )
        return bool(facts.get("mode") == "responses")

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
            self._takes_responses_route(request.tools),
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
        size = self._most_per_request(prompt)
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

    def _most_per_request(self, prompt: _ApiRequest) -> int:
        # Seeded samples get a request each: replies that share a seed could be equal, and could not be resumed.
        return 1 if prompt.takes_responses_route or self._seed() is not None else self._support.most_per_request

    async def _call(self, prompt: _ApiRequest, slots: Sequence[int]) -> _Attempt:
        """The first sample also carries what the failed attempts before it were billed."""
        wasted: list[Usage] = []
        result = await self._gate.call(lambda: self._attempt(prompt, slots, wasted), self._retry, len(slots))
        if result.samples:
            billed = [result.samples[0].usage, *(usage for usage in wasted if usage.cost)]
            result.samples[0] = replace(result.samples[0], usage=Usage.total(billed))
        return result

    async def _attempt(self, prompt: _ApiRequest, slots: Sequence[int], wasted: list[Usage]) -> _Attempt:
        """Send one request. It is built only now, to use what other calls learned while this one was queued."""
        if prompt.one_pass and not self._can_score(prompt.one_pass):
            return _Attempt()
        if prompt.tools and not self._takes(prompt.tools):
            raise NoToolsError("it must be asked in another form")
        optional = self._optional_parameters(prompt, slots)
        messages = [dict(message) for message in prompt.messages]  # Some providers' code edits them in place.
        has_reasoning = self._wants_reasoning or (self._endpoint.provider == "deepseek" and prompt.tools is not None)
        body: Body = {}
        arguments = {
            **prompt.arguments,
            **optional,
            **without_fallbacks(self._litellm),
            "messages": with_blank_reasoning(messages) if has_reasoning else messages,
        }
        asked = optional.get("n", 1)
        with metered.get().sending(asked) as bill:
            response = None
            try:
                with self._redact.in_logs():
                    response = await completed(self._litellm, arguments, body)
            except Exception as error:
                fault = self._diagnose(error, optional, body)
            # Outside the handler, so that no error of ours is chained to one that may hold the key.
            if plain := mended(body, asked):
                body, response = plain, self._response_from(plain, response)
            if response is not None:
                usage = self._prices.usage(response, body)
                bill.cost = usage.cost
                try:
                    result = self._read(response, body, usage, prompt, optional)
                except MemberError:
                    wasted.append(usage)
                    raise
                bill.replies = [f"{one.text}{one.tool_calls or ''}" for one in result.samples]
                return result
            if stated := self._prices.usage_of_failure(body):
                wasted.append(stated)
            bill.cost = stated.cost if stated else None if fault.may_be_billed else 0.0
        if fault.wants_reasoning and not has_reasoning:
            self._wants_reasoning = True
            raise Resend
        return self._recover(fault, prompt, optional)

    def _diagnose(self, error: Exception, optional: Collection[str], body: Body) -> Fault:
        fault = diagnose(error, optional, self._redact, body)
        is_about_the_key = fault.cause is FaultCause.KEY
        return replace(fault, detail=fault.detail + self._endpoint.key_advice) if is_about_the_key else fault

    def _response_from(self, body: Body, own: Any = None) -> Any:
        """A chat completion as LiteLLM's object, or None if it is none. `own` is what LiteLLM made of it, if any."""
        try:
            response = self._litellm.ModelResponse(
                choices=list(body["choices"]), usage=body.get("usage"), model=self.member.model.partition("/")[2]
            )
        except Exception:  # Pydantic's errors, or those of a body that has other parts.
            return own
        if own is not None:
            own.choices = response.choices
            return own
        self._prices.put_on(response)
        return response

    def _seed(self) -> int | None:
        seed = self._endpoint.seed
        return seed if seed is not None and self._support.takes("seed") else None

    def _optional_parameters(self, prompt: _ApiRequest, slots: Sequence[int]) -> dict[str, Any]:
        seed, count = self._seed(), min(len(slots), self._most_per_request(prompt))
        if prompt.takes_responses_route and seed is not None:
            seed = None
            self._support.warn_of_lost_seed()
        optional = self._support.accepted(
            {
                "temperature": temperature_to_send(self.member.model, self.member.temperature),
                "max_tokens": self.member.max_tokens,
                "seed": None if seed is None else seed + slots[0],
                "stop": None if prompt.takes_responses_route else list(prompt.stop) or None,
            }
        )
        if count > 1:
            optional["n"] = count
        if prompt.response_format and self._support.takes_format(prompt.response_format):
            optional["response_format"] = deepcopy(prompt.response_format)  # Some providers' code edits it in place.
        if prompt.tools:
            optional.update(self._support.tool_parameters(prompt.tools))
        # On that route a tool is strict unless it says otherwise, and then every optional argument gets a value.
        for tool in optional.get("tools", ()) if prompt.takes_responses_route else ():
            tool["function"]["strict"] = bool(tool["function"].get("strict"))
        if prompt.one_pass:
            optional.update(logprobs=True, top_logprobs=self._support.top_logprobs)
        return optional

    def _read(self, response: Any, body: Body, usage: Usage, prompt: _ApiRequest, optional: dict[str, Any]) -> _Attempt:
        asked = optional.get("n", 1)
        samples = read_samples(response, body, self.member.name, with_calls=prompt.tools is not None)[:asked]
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
        return _Attempt(samples, read_tokens(response), has_thought=has_thought(response, usage))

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
