"""LangChain's ways of calling a chat model, for one that has most replies only whole and a few in pieces."""

import asyncio
import contextvars
import json
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

from langchain_core.callbacks import AsyncCallbackHandler
from langchain_core.callbacks.manager import BaseRunManager
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult, LLMResult
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import ensure_config, merge_configs

from topla_lc._util import background
from topla_lc.errors import ToplaError
from topla_lc.pipeline.tracing import tell_counters

Stop = list[str] | None
ParentRun = BaseRunManager | None
Part = str | AIMessage
"""Early pieces of a reply's text, and last the whole reply."""

# LangChain does not hand its run to `_stream`, and child runs need their parent. So `stream` goes through `invoke`,
# which has the run, and listens for the pieces.
_current_run: contextvars.ContextVar[ParentRun] = contextvars.ContextVar("topla_run", default=None)
_listener: contextvars.ContextVar[tuple[object, Callable[[AIMessageChunk], None]] | None] = contextvars.ContextVar(
    "topla_listener", default=None
)


class _BeforeTheEnd(AsyncCallbackHandler):
    """Holds the run open until its reply is streamed, because `astream_events` drops the chunks of a finished run."""

    run_inline = True

    def __init__(self, send: Callable[[Any], None]) -> None:
        self._send, self.is_sent, self.has_come = send, asyncio.Event(), False

    async def on_llm_end(self, response: LLMResult, **_: Any) -> None:
        self.has_come = True
        self._send(getattr(response.generations[0][0], "message", None))
        await self.is_sent.wait()


def _is_root_of_events(config: RunnableConfig) -> bool:
    handlers: Any = getattr(config["callbacks"], "handlers", config["callbacks"]) or []
    return "run_id" in config and any(hasattr(handler, "tap_output_aiter") for handler in handlers)


class PartsModel(BaseChatModel):
    """A stream's last chunk holds all that `invoke` would return, less the text of the chunks before it."""

    @abstractmethod
    def _parts(
        self, messages: list[BaseMessage], stop: Stop, run: ParentRun, options: dict[str, Any]
    ) -> Iterator[Part]: ...

    @abstractmethod
    def _aparts(
        self, messages: list[BaseMessage], stop: Stop, run: ParentRun, options: dict[str, Any]
    ) -> AsyncIterator[Part]: ...

    @property
    @abstractmethod
    def _writes_in_pieces(self) -> bool: ...

    @abstractmethod
    def _text_after_a_false_start(self, reply: BaseMessage) -> str | None:
        """The reply's own text, if pieces of another may have gone before it."""

    def stream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, *, stop: Stop = None, **kwargs: Any
    ) -> Iterator[AIMessageChunk]:
        kwargs = {"stream": True, **kwargs}
        if not self._writes_in_pieces:
            yield _rest_of(self.invoke(input, config, stop=stop, **kwargs), "")
            return
        pieces: SimpleQueue[AIMessageChunk | None] = SimpleQueue()
        closed: Future[None] = Future()
        sent = ""

        def hear(piece: AIMessageChunk) -> None:
            if closed.done():
                raise CancelledError
            pieces.put(piece)

        worker, context = ThreadPoolExecutor(1), self._heard_by(hear)
        context.run(background.cancelled_by.set, closed)
        reply = worker.submit(context.run, lambda: self.invoke(input, config, stop=stop, **kwargs))
        reply.add_done_callback(lambda _: pieces.put(None))
        try:
            while piece := pieces.get():
                sent += piece.text
                yield piece
            yield _rest_of(reply.result(), sent)
        finally:
            closed.set_result(None)
            worker.shutdown(wait=False)

    async def astream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, *, stop: Stop = None, **kwargs: Any
    ) -> AsyncIterator[AIMessageChunk]:
        chunks: asyncio.Queue[AIMessageChunk | AIMessage | None] = asyncio.Queue()
        last, sent = _BeforeTheEnd(chunks.put_nowait), ""
        if _is_root_of_events(config := ensure_config(config)):
            config = merge_configs(config, {"callbacks": [last]})
        call = self.ainvoke(input, config, stop=stop, **{"stream": True, **kwargs})
        reply = asyncio.create_task(call, context=self._heard_by(chunks.put_nowait))
        reply.add_done_callback(lambda _: chunks.put_nowait(None))
        try:
            while isinstance(chunk := await chunks.get(), AIMessageChunk):
                sent += chunk.text
                yield chunk
            yield _rest_of(chunk or reply.result(), sent)
        finally:
            last.is_sent.set()
            if not last.has_come:
                reply.cancel()
            await asyncio.wait([reply])
        reply.result()

    def _heard_by(self, hear: Callable[[AIMessageChunk], None]) -> contextvars.Context:
        context = contextvars.copy_context()
        context.run(_listener.set, (self, hear))
        return context

    def _tell_listener(self, chunk: ChatGenerationChunk) -> None:
        """A member may be such a model too, and its pieces are not this one's."""
        if (listener := _listener.get()) and listener[0] is self:
            listener[1](AIMessageChunk(content=chunk.text, id=chunk.message.id))

    def _unspliced(self, result: ChatResult) -> ChatResult:
        """LangChain joins the chunks into the reply, and those that were not shown must not spoil it."""
        for generation in result.generations:
            if text := self._text_after_a_false_start(generation.message):
                generation.message.content = generation.text = text
        return result

    def _get_llm_string(self, stop: Stop = None, **kwargs: Any) -> str:
        """A cached reply serves a stream too."""
        return super()._get_llm_string(stop, **{key: value for key, value in kwargs.items() if key != "stream"})

    def _generate_with_cache(
        self, messages: list[BaseMessage], stop: Stop = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        token = _current_run.set(run_manager)
        try:
            return self._unspliced(super()._generate_with_cache(messages, stop, run_manager, **kwargs))
        except ToplaError as error:
            if run_manager and error.usage_metadata:
                tell_counters(run_manager, error.usage_metadata, self._llm_type)
            raise
        finally:
            _current_run.reset(token)

    async def _agenerate_with_cache(
        self, messages: list[BaseMessage], stop: Stop = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        token = _current_run.set(run_manager)
        try:
            return self._unspliced(await super()._agenerate_with_cache(messages, stop, run_manager, **kwargs))
        except ToplaError as error:
            if run_manager and error.usage_metadata:
                await tell_counters(run_manager, error.usage_metadata, self._llm_type)
            raise
        finally:
            _current_run.reset(token)

    def _generate(
        self, messages: list[BaseMessage], stop: Stop = None, run_manager: ParentRun = None, **kwargs: Any
    ) -> ChatResult:
        return as_result(list(self._parts(messages, stop, run_manager, kwargs)))

    async def _agenerate(
        self, messages: list[BaseMessage], stop: Stop = None, run_manager: ParentRun = None, **kwargs: Any
    ) -> ChatResult:
        return as_result([part async for part in self._aparts(messages, stop, run_manager, kwargs)])

    def _stream(
        self, messages: list[BaseMessage], stop: Stop = None, run_manager: ParentRun = None, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        sent = ""
        for part in self._parts(messages, stop, run_manager or _current_run.get(), kwargs):
            yield (chunk := as_chunk(part, sent))
            if isinstance(part, str):
                sent += part
                self._tell_listener(chunk)

    async def _astream(
        self, messages: list[BaseMessage], stop: Stop = None, run_manager: ParentRun = None, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        sent = ""
        async for part in self._aparts(messages, stop, run_manager or _current_run.get(), kwargs):
            yield (chunk := as_chunk(part, sent))
            if isinstance(part, str):
                sent += part
                self._tell_listener(chunk)


def as_result(parts: list[Part]) -> ChatResult:
    assert isinstance(parts[-1], AIMessage)
    return ChatResult(generations=[ChatGeneration(message=parts[-1])])


def as_chunk(part: Part, sent: str = "") -> ChatGenerationChunk:
    """`sent` is the text of the chunks before it."""
    return ChatGenerationChunk(message=AIMessageChunk(content=part) if isinstance(part, str) else _rest_of(part, sent))


def _rest_of(reply: AIMessage, sent: str) -> AIMessageChunk:
    content = reply.content
    if sent:  # What is sent cannot be taken back, so after a failure in mid-text the reply follows it.
        content = reply.text.removeprefix(sent) if reply.text.startswith(sent) else f"\n\n{reply.text}"
    return AIMessageChunk(
        content=content,
        id=reply.id,
        tool_call_chunks=[
            tool_call_chunk(name=call["name"], args=json.dumps(call["args"]), id=call["id"], index=index)
            for index, call in enumerate(reply.tool_calls)
        ],
        response_metadata=reply.response_metadata,
        usage_metadata=reply.usage_metadata,
        chunk_position="last",
    )
