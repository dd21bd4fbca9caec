"""The same checks over every back end."""

import asyncio
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import pytest
from langchain_core.messages import AIMessage, HumanMessage

from tests.local import architectures
from tests.local.core import tiny
from tests.members.drawing import adraw, draw
from tests.servers import HANG, PATIENCE, Fault, Reply
from tests.support import Scripted, write_jsonl
from topla_lc import Member
from topla_lc._util import background
from topla_lc.data.request import NoToolsError, OnePass, Request, ToolOffer
from topla_lc.errors import MemberError
from topla_lc.local.loading import load_model
from topla_lc.members.base import Backend
from topla_lc.members.build import backend_for, named_members
from topla_lc.members.recording import RecordingBackend

QUESTION, TOO_LONG, SLOW = "What did the baker sell?", "x" * 1100, "Take your time."
TOOL = {"type": "function", "function": {"name": "sell", "parameters": {"type": "object", "properties": {}}}}
PRICE = (1e6, 2e6)


def asking(question: str, **extras) -> Request:
    return Request([HumanMessage(question)], question, **extras)


@dataclass
class Subject:
    """A member that answers QUESTION, fails on TOO_LONG, and holds SLOW until `release` is set."""

    member: Member
    is_holding: threading.Event
    release: threading.Event
    passes: list[None]
    """One for each forward pass of a model in this process."""

    def backend(self, **defaults) -> Backend:
        (member,) = named_members([self.member], **{"k": 4, "max_tokens": 6} | defaults)
        backend = backend_for(member)
        backend.prepare()
        return backend


class ToolUser(Scripted):
    def bind_tools(self, tools, **_):
        return Scripted(reply=lambda _: AIMessage("", tool_calls=[{"name": "sell", "args": {}, "id": "1"}]))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    folders = [tiny.save_model(root / str(size), "gpt2", tiny.byte_level(size), seed=size) for size in (300, 320)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TOPLA_CACHE_DIR", str(root / "cache"))
        yield [load_model(folder) for folder in folders]


@pytest.fixture(scope="module")
def model_of(tmp_path_factory):
    def build(kind):
        folder = architectures.save(tmp_path_factory.mktemp(kind), kind, max_position_embeddings=1024)
        return load_model(folder)

    return cache(build)


UNUSUAL = [f"{backend}:{kind}" for kind in architectures.UNUSUAL for backend in ("hf", "core")]


@pytest.fixture(params=["litellm", "langchain", "hf", "core", "recording", *UNUSUAL])
def subject(request, server, models, model_of, tmp_path):
    is_holding, release, passes = threading.Event(), threading.Event(), []
    backend, _, kind = request.param.partition(":")
    main, assistant = model_of(kind) if kind else models[0], models[1]

    def hold() -> None:
        is_holding.set()
        assert release.wait(PATIENCE)

    def served(call):
        if call.prompt == SLOW:
            is_holding.set()
            return HANG
        if call.prompt == TOO_LONG:
            return Fault(400, "prompt is too long")
        words = f"loaves {call.param('seed') if call.param('temperature') else ''}"
        return Reply(words, calls=[("sell", {})] if call.param("tools") else ())

    def scripted(question):
        if question == TOO_LONG:
            raise ValueError("too long")
        if question == SLOW:
            hold()
        return "loaves"

    def before_pass(_, arguments, inputs):
        passes.append(None)
        if SLOW in main.tokenizer.decode(inputs["input_ids"][0]):
            hold()

    server.reply = served
    recorded = {"samples": ["loaves"] * 4, "input_tokens": 28, "output_tokens": 12, "cost": 0}
    recording = write_jsonl(tmp_path / "r.jsonl", [{"question": QUESTION, "outputs": {"m": recorded}}])
    members: dict[str, Callable[[], Member]] = {
        "litellm": lambda: server.member(price=PRICE),
        "langchain": lambda: Member(ToolUser(reply=scripted), price=PRICE),
        "hf": lambda: Member(f"hf:{main.name}"),
        "core": lambda: Member(f"core:{main.name}+{assistant.name}"),
        "recording": lambda: Member(f"recording:{recording}#m"),
    }
    with main.model.register_forward_pre_hook(before_pass, with_kwargs=True):
        yield Subject(members[backend](), is_holding, release, passes)
        release.set()


@pytest.mark.parametrize("slots", [[0], [2], [1, 3], [0, 1, 2, 3]])
def test_it_fills_exactly_the_slots_that_are_asked(subject, slots):
    drawn = draw(subject.backend(), slots, asking(QUESTION))
    assert (sorted(drawn.samples), drawn.error) == (slots, None)


def test_it_reports_tokens_and_their_cost(subject):
    backend = subject.backend()
    usage = draw(backend, 4, asking(QUESTION)).usage
    assert backend.has_price() and usage.input_tokens > 0 and usage.output_tokens > 0
    assert usage.cost == (subject.member.cost_of(usage.input_tokens, usage.output_tokens) or 0)


def test_a_failure_is_a_member_error_and_the_next_question_is_answered(subject):
    backend = subject.backend()
    failed = draw(backend, 2, asking(TOO_LONG))
    assert isinstance(failed.error, MemberError) and not failed.error.permanent and not failed.samples
    assert "\n" not in str(failed.error)
    assert len(draw(backend, 2, asking(QUESTION)).samples) == 2


def test_a_cancelled_draw_keeps_nothing_and_the_next_question_is_answered(subject):
    backend, kept = subject.backend(), []
    if isinstance(backend, RecordingBackend):
        pytest.skip("a recording never waits, so there is nothing to cancel")

    async def cancel_while_it_works():
        drawing = asyncio.create_task(backend.draw(asking(SLOW), [0], lambda slot, _: kept.append(slot)))
        assert await asyncio.to_thread(subject.is_holding.wait, PATIENCE)
        drawing.cancel()
        with pytest.raises(asyncio.CancelledError):
            await drawing
        subject.release.set()
        return await adraw(backend, 2, asking(QUESTION))

    assert len(background.run(cancel_while_it_works()).samples) == 2
    assert not kept


def test_only_a_model_in_this_process_cannot_use_tools(subject):
    backend, offer = subject.backend(), ToolOffer([TOOL])
    drawn = draw(backend, 1, asking(QUESTION, tools=offer))
    if subject.member.abilities.in_process:
        assert isinstance(drawn.error, NoToolsError)
        drawn = draw(backend, 1, asking(QUESTION, tools=replace(offer, otherwise=asking(QUESTION))))
    elif not isinstance(backend, RecordingBackend):
        assert [call.name for call in drawn.samples[0].tool_calls] == ["sell"]
    assert (len(drawn.samples), drawn.error) == (1, None)


def test_takes_sampling_is_true(subject):
    def texts(seed, temperature):
        return draw(subject.backend(seed=seed, temperature=temperature), 2, asking(QUESTION)).texts

    assert texts(1, 2.0) == texts(1, 2.0) and texts(1, 0) == texts(5, 0)
    assert (texts(1, 2.0) != texts(5, 2.0)) == subject.member.abilities.takes_sampling


@pytest.mark.filterwarnings("ignore:.*does not take `logprobs`")
def test_scores_options_is_true(subject):
    messages = [HumanMessage(QUESTION)]
    drawn = draw(
        subject.backend(), 4, asking(QUESTION, one_pass=OnePass(("loaves", "seals"), ("A", "B"), messages, messages))
    )
    totals = [sample.probs and sum(sample.probs) for sample in drawn.samples.values()]
    assert totals == ([pytest.approx(1)] if subject.member.scores_options else [None] * 4)


def test_in_process_and_has_address_are_true(subject, server):
    draw(subject.backend(api_base=server.api_base), 1, asking(QUESTION))
    abilities = subject.member.abilities
    assert (bool(subject.passes), bool(server.calls)) == (abilities.in_process, abilities.has_address)
