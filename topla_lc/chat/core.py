"""`ChatCoRE`, the LangChain face of token-level fusion. It imports no torch until it is called."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel, LangSmithParams, LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.ai import UsageMetadata
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import get_config_list
from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, ValidationError

from topla_lc._util.background import in_thread
from topla_lc.errors import UsageError, one_line
from topla_lc.local.core.batcher import Batcher
from topla_lc.local.core.job import Job, Result
from topla_lc.local.core.lineup import Lineup, Placement, Runtime, RuntimeSlot, check_is_local
from topla_lc.local.core.method import AlignmentName, Consistency, KernelName, Method
from topla_lc.local.core.openmp import release_workers
from topla_lc.members.local import DEFAULT_MAX_TOKENS
from topla_lc.members.spec import FUSION_PREFIX, LOCAL_PREFIX

if TYPE_CHECKING:
    from topla_lc.members.local import Engine

_Count = Annotated[int, Field(strict=True, ge=1)]
_Positive = Annotated[float, Field(strict=True, gt=0, le=1e6)]
_Temperature = Annotated[float, Field(strict=True, ge=0, le=1e6)]
_Seed = Annotated[int, Field(strict=True, ge=0, lt=2**63)]
_Stops = list[Annotated[str, Field(min_length=1)]]
_Dtype = Literal["float32", "bfloat16", "float16"]


class _CallOptions(BaseModel):
    """The settings that one call may override."""

    model_config = ConfigDict(extra="forbid")

    max_tokens: _Count
    temperature: _Temperature
    seed: _Seed | None
    stop: _Stops | None
    trace: bool


class ChatCoRE(BaseChatModel):
    """Local models that write one reply together, token by token, weighted by their consistency (CoRE).

    `max_tokens`, `temperature`, `seed`, `stop` and `trace` can also be given to a call. Models load at the first call.

    Example:
        >>> llm = ChatCoRE(main="HuggingFaceTB/SmolLM2-360M-Instruct", assistants=["EleutherAI/pythia-160m"])
        >>> llm.invoke("What is the capital of France?").content  # doctest: +SKIP
    """

    model_config = ConfigDict(extra="forbid")

    main: str
    """The hub name or folder of the model in whose tokens the reply is written."""
    assistants: list[str] = Field(default_factory=list)
    alignment: AlignmentName = "unite"
    """How an assistant's tokens meet the main model's."""

    kernel: KernelName = Method.kernel
    """Turns disparity d into consistency: exp(-d / sigma), alpha (1 - d)^beta or 1 - sigmoid(gamma (d - 0.5))."""
    sigma: _Positive = Method.sigma
    alpha: _Positive = Method.alpha
    beta: _Positive = Method.beta
    gamma: _Positive = Method.gamma
    consistency: Consistency = Method.consistency
    """Which of the token filter and the model weights to use. "none" is the plain average."""
    entropy_term: bool = Method.entropy_term
    """Whether a model's weight is divided by its entropy."""
    main_weight_floor: Annotated[float, Field(strict=True, ge=0, le=1)] = Method.main_weight_floor
    top_k: _Count | None = Method.top_k
    """Each distribution is cut to this many tokens before alignment. None keeps them all."""
    sum_over_support: bool = Method.sum_over_support
    """Whether a model's consistency is summed only over tokens to which it or the main model gives mass."""
    main_ends_text: bool = Method.main_ends_text
    """Whether the text ends when the main model alone would end it."""
    keep_main_prefix: bool = Method.keep_main_prefix
    """Whether the main model's token is kept when it and the fused token are prefixes of one another."""

    max_tokens: _Count = DEFAULT_MAX_TOKENS
    temperature: _Temperature = 0.0
    seed: _Seed | None = None
    stop: _Stops | None = None
    trace: bool = False
    """Puts each token's weights, and who overturned it, in `response_metadata["trace"]`."""

    batch_size: _Count = 8
    """Most calls that are decoded together."""
    device: str | dict[str, str] | None = None
    """One for all models, or by model name. A GPU where there is one."""
    dtype: _Dtype | dict[str, _Dtype] | None = None
    """One for all models, or by model name. bfloat16 on a GPU that has it, else float32."""
    trust_remote_code: bool = False

    _slot: RuntimeSlot = PrivateAttr(default_factory=RuntimeSlot)

    def __init__(self, **settings: Any) -> None:
        assistants = settings.get("assistants")
        for name in [settings.get("main", "?"), *(assistants if isinstance(assistants, list | tuple) else [])]:
            check_is_local(name)
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise _usage_error(error, _SETTINGS) from None
        for setting, value in (("device", self.device), ("dtype", self.dtype)):
            if isinstance(value, dict) and (strangers := _by_name(value).keys() - set(self._names)):
                raise UsageError(f"{setting} names {min(strangers)!r}, which is not one of the models")

    def settings(self) -> dict[str, Any]:
        """The models, and the other constructor arguments that are not at their defaults, as JSON."""
        changed = self.model_dump(mode="json", include=set(_SETTINGS), exclude_defaults=True)
        return {"main": self.main, "assistants": list(self.assistants), **changed}

    def engine(self) -> "Engine":
        """Load the models, and return what an ensemble draws samples and option scores from."""
        return self._runtime()[0].engine()

    def batch(
        self,
        inputs: list[LanguageModelInput],
        config: RunnableConfig | list[RunnableConfig] | None = None,
        *,
        return_exceptions: bool = False,
        **kwargs: Any,
    ) -> list[AIMessage]:
        """Decode the inputs in padded batches of `batch_size`."""
        # LangChain's own limit goes by the number of cores, which could be too few calls to fill a batch.
        configs = get_config_list(config, len(inputs))
        configs = [{**each, "max_concurrency": each.get("max_concurrency") or self.batch_size} for each in configs]
        together = all(each["max_concurrency"] >= self.batch_size for each in configs)  # type: ignore[operator]
        with self._runtime()[1].expecting(len(inputs) if together else 0):
            return super().batch(inputs, configs, return_exceptions=return_exceptions, **kwargs)

    async def abatch(
        self,
        inputs: list[LanguageModelInput],
        config: RunnableConfig | list[RunnableConfig] | None = None,
        *,
        return_exceptions: bool = False,
        **kwargs: Any,
    ) -> list[AIMessage]:
        """Decode the inputs in padded batches of `batch_size`."""
        with self._runtime()[1].expecting(len(inputs)):
            return await super().abatch(inputs, config, return_exceptions=return_exceptions, **kwargs)

    def __copy__(self) -> Self:
        """`model_copy` may change the models, so a copy loads for itself. Weights are shared all the same."""
        copied = super().__copy__()
        copied._slot = RuntimeSlot()
        return copied

    @property
    def _llm_type(self) -> str:
        return "topla-core"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return self.model_dump(mode="json", include=set(_SETTINGS))

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        params = super()._get_ls_params(stop or self.stop, **kwargs)
        params["ls_provider"], params["ls_model_name"] = "topla", self._model_name
        return params

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        job = self._job(messages, stop, kwargs)
        runtime, batcher = self._runtime()
        runtime.engine()  # Loads in the caller's thread, where Ctrl-C can stop a download.
        try:
            return self._chat_result(batcher.submit(job).result())
        finally:
            job.cancelled.set()

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        job = self._job(messages, stop, kwargs)
        try:
            return self._chat_result(await asyncio.wrap_future(self._runtime()[1].submit(job)))
        finally:
            job.cancelled.set()

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        yield from self._chunks(self._job(messages, stop, kwargs))

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        job = self._job(messages, stop, kwargs)
        chunks = self._chunks(job)
        release_workers()
        try:
            while (chunk := await in_thread(lambda: next(chunks, None), daemon=False)) is not None:
                yield chunk
        finally:
            job.cancelled.set()

    def _chunks(self, job: Job) -> Iterator[ChatGenerationChunk]:
        for item in self._runtime()[0].engine().stream(job):
            if isinstance(item, str):
                yield ChatGenerationChunk(message=AIMessageChunk(content=item))
            else:
                yield ChatGenerationChunk(
                    message=AIMessageChunk(content="", chunk_position="last", **self._metadata(item))
                )

    def _chat_result(self, result: Result) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=AIMessage(result.text, **self._metadata(result)))])

    def _metadata(self, result: Result) -> dict[str, Any]:
        read, written = result.prompt_tokens, len(result.tokens)
        trace = {} if result.trace is None else {"trace": result.trace}
        return {
            "usage_metadata": UsageMetadata(input_tokens=read, output_tokens=written, total_tokens=read + written),
            "response_metadata": {"model_name": self._model_name, "finish_reason": result.finish, **trace},
        }

    def _job(self, messages: Sequence[BaseMessage], stop: list[str] | None, overrides: dict[str, Any]) -> Job:
        given = {name: getattr(self, name) for name in _CallOptions.model_fields} | overrides
        given.pop("stream", None)  # LangChain's own switch.
        try:
            call = _CallOptions(**given if stop is None else given | {"stop": stop})
        except ValidationError as error:
            raise _usage_error(error, list(_CallOptions.model_fields)) from None
        return Job(messages, call.max_tokens, call.temperature, call.seed, call.stop or (), call.trace)

    @property
    def _names(self) -> list[str]:
        return [name.removeprefix(LOCAL_PREFIX) for name in (self.main, *self.assistants)]

    @property
    def _model_name(self) -> str:
        return FUSION_PREFIX + "+".join(self._names)

    def _runtime(self) -> tuple[Runtime, Batcher]:
        models = tuple(Placement(name, _for(name, self.device), _for(name, self.dtype)) for name in self._names)
        method = Method(**{setting.name: getattr(self, setting.name) for setting in fields(Method)})
        stop = tuple(self.stop or ())
        return self._slot.get(Lineup(models, self.alignment, method, self.batch_size, self.trust_remote_code, stop))


_SETTINGS = [name for name in ChatCoRE.model_fields if name not in BaseChatModel.model_fields]


def _by_name(values: dict[str, Any]) -> dict[str, str]:
    return {name.removeprefix(LOCAL_PREFIX): value for name, value in values.items()}


def _for(name: str, setting: str | dict[str, Any] | None) -> str | None:
    return _by_name(setting).get(name) if isinstance(setting, dict) else setting


def _usage_error(error: ValidationError, known: Sequence[str]) -> UsageError:
    first = error.errors()[0]
    setting = first["loc"][0] if first["loc"] else "settings"
    if first["type"] == "extra_forbidden":
        return UsageError(f"ChatCoRE has no option {setting!r} here; the options are {', '.join(known)}")
    if first["type"] == "missing":
        return UsageError(f"ChatCoRE needs {setting}")
    wanted = first["msg"].removeprefix("Input ")
    return UsageError(one_line(f"{setting}: {wanted[:1].lower()}{wanted[1:]}, not {first['input']!r:.60}"))
