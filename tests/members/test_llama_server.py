"""Real LiteLLM against a real llama-server with two slots."""

import pytest
from langchain_core.messages import AIMessage, HumanMessage

from tests import llama
from tests.members.drawing import draw, prepared
from topla_lc.data.request import OnePass, Request
from topla_lc.members.api.library import load_litellm

pytestmark = [pytest.mark.llama_server, pytest.mark.filterwarnings("error::topla_lc.errors.ToplaWarning")]

STORY = Request([HumanMessage("Write some random words.")])
WILD = {"temperature": 3.0, "max_tokens": 5, "params": {"extra_body": {"min_p": 0, "cache_prompt": False}}}


@pytest.fixture(scope="module")
def real_server():
    llama.require_llama_server()
    with llama.llama_server(slots=2, context=256) as server:
        yield server


def test_the_converted_model_makes_sense(real_server):
    question = Request([HumanMessage("What is the capital of France?")])
    assert "Paris" in draw(prepared(real_server.member(temperature=0, max_tokens=8)), 1, question).texts[0]


def test_k_above_the_slot_count(real_server, monkeypatch):
    litellm, sizes = load_litellm(), []
    send = litellm.acompletion

    async def counted(**arguments):
        sizes.append(arguments.get("n", 1))
        return await send(**arguments)

    monkeypatch.setattr(litellm, "acompletion", counted)
    drawn = draw(prepared(real_server.member(**WILD)), 5, STORY)
    assert (drawn.error, len(set(drawn.texts))) == (None, 5)
    assert sizes == [5, 1, 1, 1, 1, 1]
    assert "length" in {sample.finish for sample in drawn.samples.values()}
    assert drawn.usage.input_tokens > 0
    assert drawn.usage.cost is None


def test_seeded_samples_differ_and_repeat(real_server):
    # One at a time, as the other requests in a batch can change a reply's rounding.
    backend = prepared(real_server.member(seed=3, max_concurrency=1, **WILD))
    texts = draw(backend, 3, STORY).texts
    assert len(set(texts)) == 3
    assert draw(backend, [2], STORY).texts == texts[2:]


def test_option_probabilities_come_from_logprobs(real_server):
    shots = [
        HumanMessage("Which is a fruit?\nA. car\nB. apple"),
        AIMessage("B"),
        HumanMessage("Which is a dog?\nA. poodle\nB. table"),
        AIMessage("A"),
        HumanMessage("Which is a colour?\nA. seven\nB. red"),
    ]
    request = Request(shots, one_pass=OnePass(("seven", "red"), ("A", "B"), shots, []))
    member = real_server.member(temperature=0, max_tokens=2, probabilities=True)
    [sample] = draw(prepared(member), 5, request).samples.values()
    assert sum(sample.probs) == pytest.approx(1)
    assert min(sample.probs) > 0
    assert sample.text[0] == "AB"[sample.probs.index(max(sample.probs))]


def test_an_overlong_prompt_fails_alone_and_leaves_the_server_running(real_server):
    backend = prepared(real_server.member(max_tokens=2, temperature=0))
    assert len(draw(backend, 2, STORY).samples) == 2
    error = draw(backend, 2, Request([HumanMessage("word " * 600)])).error
    assert str(error).startswith("the prompt is too long")
    assert not error.permanent
    assert draw(backend, 2, STORY).usage.output_tokens == 4
