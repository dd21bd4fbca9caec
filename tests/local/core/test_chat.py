import asyncio
import copy
import json
import pickle
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest
import torch
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import HumanMessage
from langchain_core.prompts import ChatPromptTemplate

from tests.local.core import tiny
from tests.local.core.conftest import Folders
from topla_lc import ChatCoRE
from topla_lc.errors import UsageError
from topla_lc.local.core.engine import FusionEngine
from topla_lc.local.loaded import LoadedModel
from topla_lc.local.loading import load_model
from topla_lc.local.prompts import encode, prompt_text

QUESTIONS = [f"How many {'whales and ' * number}loaves?" for number in range(8)]


@pytest.fixture
def llm(folders: Folders, device: str, models: list[LoadedModel]) -> ChatCoRE:
    return ChatCoRE(main=f"hf:{folders.chat}", assistants=folders[1:], max_tokens=12, device=device, dtype="float32")


@pytest.fixture
def batch_sizes(monkeypatch: pytest.MonkeyPatch) -> list[int]:
    sizes, run = [], FusionEngine.run
    monkeypatch.setattr(FusionEngine, "run", lambda self, jobs: sizes.append(len(jobs)) or run(self, jobs))
    return sizes


def test_a_reply_has_usage_and_a_finish_reason(
    llm: ChatCoRE, models: list[LoadedModel], folders: Folders, capsys: pytest.CaptureFixture[str]
) -> None:
    reply, read = llm.invoke("Why?"), len(encode(models[0], prompt_text(models[0], [HumanMessage("Why?")])))
    assert reply.usage_metadata == {"input_tokens": read, "output_tokens": 12, "total_tokens": read + 12}
    assert reply.response_metadata == {"model_name": "core:" + "+".join(folders), "finish_reason": "length"}
    assert capsys.readouterr().out == ""


async def test_every_way_of_calling_gives_one_reply(llm: ChatCoRE) -> None:
    reply = llm.invoke(QUESTIONS[0], trace=True)
    chunks = list(llm.stream(QUESTIONS[0], trace=True))
    whole = sum(chunks[1:], chunks[0])
    assert len(chunks) > 2
    assert (whole.content, whole.usage_metadata) == (reply.content, reply.usage_metadata)
    assert whole.response_metadata == json.loads(json.dumps(reply.response_metadata))
    assert (await llm.ainvoke(QUESTIONS[0])).content == reply.content
    assert "".join([chunk.content async for chunk in llm.astream(QUESTIONS[0])]) == reply.content


async def test_batches_are_decoded_together(llm: ChatCoRE, batch_sizes: list[int]) -> None:
    expected = [llm.invoke(question).content for question in QUESTIONS]
    chain = ChatPromptTemplate([("user", "{question}")]) | llm
    assert [reply.content for reply in chain.batch([{"question": question} for question in QUESTIONS])] == expected
    assert [reply.content for reply in await llm.abatch(QUESTIONS)] == expected
    assert sum(batch_sizes[8:]) == 16
    assert len(batch_sizes[8:]) < 8
    assert llm.batch([]) == []


async def test_no_batch_is_larger_than_batch_size(llm: ChatCoRE, batch_sizes: list[int]) -> None:
    await llm.model_copy(update={"batch_size": 3}).abatch(QUESTIONS, max_tokens=2)
    assert (sum(batch_sizes), max(batch_sizes)) == (8, 3)


def test_a_bad_prompt_fails_alone_in_its_batch(llm: ChatCoRE, folders: Folders) -> None:
    good, long, empty = llm.batch(["Why?", "x" * 1100, ""], return_exceptions=True)
    assert good.content == llm.invoke("Why?").content
    assert isinstance(long, UsageError)
    assert str(long) == f"the prompt has 1100 tokens, too long for {folders.base}, whose context is 1024"
    assert str(empty) == "the prompt is empty"


def test_stop_strings(llm: ChatCoRE) -> None:
    text = llm.invoke(QUESTIONS[1]).content
    stop = text[len(text) // 2 :][:3]
    reply = llm.invoke(QUESTIONS[1], stop=["never", stop])
    assert (reply.content, reply.response_metadata["finish_reason"]) == (text.partition(stop)[0], "stop")
    assert reply.usage_metadata["output_tokens"] < 12
    stopping = llm.model_copy(update={"stop": [stop]})
    assert "".join(chunk.content for chunk in stopping.stream(QUESTIONS[1])) == reply.content


def test_sampling_repeats_with_a_seed_and_varies_without(llm: ChatCoRE) -> None:
    first, again, other = (llm.invoke("Why?", temperature=1, seed=seed).content for seed in (1, 1, 2))
    assert first == again != other
    assert len({reply.content for reply in llm.batch(["Why?"] * 4, temperature=2)}) > 1


def test_an_open_stream_does_not_hold_the_models(llm: ChatCoRE, models: list[LoadedModel]) -> None:
    stream = llm.stream("Why?")
    first = next(stream)
    assert not any(loaded.lock.locked() for loaded in models)
    assert llm.invoke("Why?").content == first.content + "".join(chunk.content for chunk in stream)


def test_teams_that_share_models_in_opposite_orders_both_finish(llm: ChatCoRE, folders: Folders) -> None:
    teams = [llm, llm.model_copy(update={"main": folders.pieces, "assistants": [folders.base, folders.chat]})]
    expected = [team.invoke("Why?").content for team in teams]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda team: team.invoke("Why?").content, teams * 2, timeout=120)) == expected * 2


async def test_a_cancelled_call_stops_decoding(llm: ChatCoRE, models: list[LoadedModel]) -> None:
    started, cancelled, passes = threading.Event(), threading.Event(), []

    def pause(*_: Any) -> None:
        passes.append(1)
        started.set()
        cancelled.wait(60)

    with models[0].model.register_forward_pre_hook(pause):
        call = asyncio.ensure_future(llm.ainvoke("Why?", max_tokens=500))
        await asyncio.to_thread(started.wait, 60)
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call
        cancelled.set()
        await llm.ainvoke("Why?", max_tokens=1)
    assert len(passes) == 2


def test_a_loaded_model_can_be_copied_and_pickled(llm: ChatCoRE) -> None:
    text = llm.invoke("Why?").content
    for twin in (copy.deepcopy(llm), pickle.loads(pickle.dumps(llm)), ChatCoRE(**llm.settings())):
        assert twin.settings() == llm.settings()
        assert twin.invoke("Why?").content == text


def test_weights_are_shared_and_placed_by_name(folders: Folders, models: list[LoadedModel], device: str) -> None:
    dtypes = {folders.chat: "float32", f"hf:{folders.base}": "bfloat16"}
    llm = ChatCoRE(
        main=folders.chat, assistants=[folders.base], device={folders.chat: device, folders.base: "cpu"}, dtype=dtypes
    )
    main, assistant = llm.engine().team.models
    assert main is models[0]
    assert (assistant.device.type, assistant.model.dtype) == ("cpu", torch.bfloat16)
    assert llm.invoke("Why?", max_tokens=4).usage_metadata["output_tokens"] == 4


def test_the_default_dtype_follows_the_device(folders: Folders, device: str) -> None:
    (main,) = ChatCoRE(main=folders.chat, device=device).engine().team.models
    assert main.model.dtype == (
        torch.bfloat16 if device == "cuda" and torch.cuda.is_bf16_supported() else torch.float32
    )


def test_too_little_memory(llm: ChatCoRE, models: list[LoadedModel], device: str) -> None:
    def allocate(*_: Any) -> None:
        torch.empty(2**58, device=device)

    with models[1].model.register_forward_pre_hook(allocate), pytest.raises(UsageError, match="not enough memory on"):
        llm.invoke("Why?")
    assert llm.invoke("Why?").content


@pytest.mark.parametrize("index", [0, 1])
def test_logits_that_overflow_are_an_error(llm: ChatCoRE, models: list[LoadedModel], index: int) -> None:
    with (
        models[index].model.lm_head.register_forward_hook(lambda _, __, logits: logits * torch.inf),
        pytest.raises(UsageError, match=f"{models[index].name} overflowed"),
    ):
        llm.invoke("Why?")


def test_models_that_cannot_be_fused(folders: Folders, tmp_path: Path) -> None:
    with pytest.raises(UsageError, match="encoder-decoder"):
        ChatCoRE(main=folders.chat, assistants=["google/flan-t5-small"]).invoke("Why?")
    with pytest.raises(UsageError, match=r"cannot load the local model .* no API models"):
        ChatCoRE(main=folders.chat, assistants=[str(tmp_path / "absent")]).invoke("Why?")
    damaged = shutil.copytree(folders.base, tmp_path / "damaged")
    (damaged / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(UsageError, match="cannot load the local model"):
        ChatCoRE(main=folders.chat, assistants=[str(damaged)]).invoke("Why?")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"assistants": ["openai/gpt-4o-mini"]}, "is an API model"),
        ({"assistants": [FakeListChatModel(responses=["a"])]}, "local models, not a FakeListChatModel"),
        ({"assistants": "gpt2"}, "assistants: should be a valid list"),
        ({"main": "hf:"}, "name is empty"),
        ({"alignment": "nearest"}, "alignment: should be 'unite', "),
        ({"sigma": 0}, "sigma: should be greater than 0, not 0"),
        ({"temperature": float("nan")}, "temperature"),
        ({"max_tokens": True}, "max_tokens"),
        ({"stop": [""]}, "stop"),
        ({"dtype": "int4"}, "dtype"),
        ({"device": {"b": "cpu"}}, "device names 'b'"),
        ({"top_p": 0.9}, "no option 'top_p'"),
    ],
)
def test_bad_settings_are_refused_in_one_line(settings: dict[str, Any], message: str) -> None:
    with pytest.raises(UsageError, match=message) as caught:
        ChatCoRE(**{"main": "a"} | settings)
    assert "\n" not in str(caught.value)


def test_bad_call_options_are_refused_before_any_loading() -> None:
    for options in ({"top_p": 0.9}, {"max_tokens": 0}, {"stop": "END"}):
        with pytest.raises(UsageError, match=next(iter(options))):
            ChatCoRE(main="a").invoke("Why?", **options)


def test_settings_are_those_that_differ_and_the_cache_key_has_all(folders: Folders) -> None:
    assert ChatCoRE(main="a", kernel="rbf", top_k=None).settings() == {"main": "a", "assistants": [], "top_k": None}
    cache = InMemoryCache()
    for sigma in (0.5, 0.4, 0.5):
        ChatCoRE(main=folders.chat, sigma=sigma, max_tokens=1, cache=cache).invoke("Why?")
    assert len(cache._cache) == 2


def test_making_one_imports_no_torch() -> None:
    code = "import sys, topla_lc; topla_lc.ChatCoRE(main='a').settings(); print('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "False\n"


@pytest.mark.parametrize("make", [tiny.byte_level, tiny.sentencepiece])
def test_a_character_of_several_tokens_is_streamed_whole(tmp_path: Path, make: Any) -> None:
    tokenizer = make(260)
    script = [*tokenizer.encode(" a日🙂"), tokenizer.eos_token_id]
    folder = tiny.save_model(tmp_path, "gpt2", tokenizer)
    loaded, prompt = load_model(folder, dtype="float32"), len(tokenizer.encode("x"))

    def recite(model: Any, arguments: Any, inputs: dict[str, Any], output: Any) -> None:
        places = inputs["position_ids"][inputs["logits_to_keep"]] - prompt + 1
        output.logits[range(len(places)), [script[min(place, len(script) - 1)] for place in places.tolist()]] = 1e4

    with loaded.model.register_forward_hook(recite, with_kwargs=True):
        chunks = list(ChatCoRE(main=folder, dtype="float32").stream("x"))
    assert "".join(chunk.content for chunk in chunks) == tokenizer.decode(script, skip_special_tokens=True)
    assert [chunk.content for chunk in chunks[-3:]] == ["日", "🙂", ""]
    assert chunks[-1].response_metadata["finish_reason"] == "stop"
