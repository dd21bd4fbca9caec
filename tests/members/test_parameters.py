"""Settings that are wrong, and parameters that a server refuses."""

import warnings
from dataclasses import replace

import pytest

from tests.members.drawing import QUESTION, draw, prepared
from tests.servers import DIALECTS, Fault, Reply
from topla_lc.errors import ToplaWarning, UsageError
from topla_lc.members.api.library import load_litellm
from topla_lc.members.spec import Member

STOPPED = replace(QUESTION, stop=("END",))


def ours(caught):
    return [str(warning.message) for warning in caught if warning.category is ToplaWarning]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_refused_temperature_is_dropped_with_one_warning(server, dialect):
    def refuse_together(call):
        server.wait_until(lambda: len(server.calls) >= 6)

    server.refuses, server.faults = ["temperature"], refuse_together
    backend = prepared(server.member(dialect=dialect, retries=0, params={"additional_drop_params": ["n"]}))
    with pytest.warns(ToplaWarning) as caught:
        assert [len(draw(backend, 6).samples) for _ in range(2)] == [6, 6]
    [message] = ours(caught)
    assert message.startswith("scripted does not take `temperature`")
    assert len(server.calls) == 18


def test_a_temperature_that_litellm_refuses_costs_no_request(server):
    with pytest.warns(ToplaWarning, match="temperature"):
        assert len(draw(prepared(server.member("gpt-5", requests_per_minute=1)), 3).samples) == 3
    assert [(call.n, call.param("temperature")) for call in server.calls] == [(3, None)]


@pytest.mark.parametrize(
    "message",
    [
        "Unsupported value: 'temperature' does not support 0.7 with this model. Only the default (1) is supported.",
        "`temperature` is deprecated for this model.",
        "`temperature` may only be set to 1 when thinking is enabled.",
        "temperature: Extra inputs are not permitted",
    ],
)
def test_refusals_of_temperature_as_servers_word_them(server, message):
    server.faults = [Fault(400, message)]
    with pytest.warns(ToplaWarning, match="temperature"):
        assert len(draw(prepared(server.member(max_tokens=9)), 3, STOPPED).samples) == 3
    assert server.calls[0].body.keys() - server.calls[1].body.keys() == {"temperature"}


def test_every_optional_parameter_can_go(server):
    server.refuses = ["temperature", "seed", "stop", "max_tokens", "max_completion_tokens"]
    server.reply = Reply("4 END and on and", "length")
    with pytest.warns(ToplaWarning) as caught:
        drawn = draw(prepared(server.member(seed=1, max_tokens=9, retries=0)), 2, STOPPED)
    assert [(sample.text, sample.finish) for sample in drawn.samples.values()] == [("4 ", "stop")] * 2
    assert sorted(message.split("`")[1] for message in ours(caught)) == ["max_tokens", "seed", "stop", "temperature"]
    assert server.calls[-1].body.keys() == {"model", "messages"}


def test_the_other_spelling_of_max_tokens_needs_no_warning(server):
    server.refuses = ["max_tokens"]
    with warnings.catch_warnings(action="error", category=ToplaWarning):
        assert draw(prepared(server.member(max_tokens=9))).error is None
    assert server.calls[-1].param("max_completion_tokens") == 9


def test_a_seed_that_the_provider_lacks_is_never_sent(server):
    with pytest.warns(ToplaWarning, match="seed"):
        assert len(draw(prepared(server.member(dialect="anthropic", seed=1)), 2).samples) == 2
    assert [call.param("seed") for call in server.calls] == [None, None]


def test_the_users_own_parameter_is_never_dropped(server):
    error = draw(prepared(server.member(dialect="anthropic", params={"presence_penalty": 1}))).error
    assert error.permanent
    assert "presence_penalty" in str(error)


def test_stop_texts_of_the_call_and_the_member_are_joined(server):
    draw(prepared(server.member(params={"stop": "Q:"})), 1, STOPPED)
    assert server.calls[0].param("stop") == ["END", "Q:"]


@pytest.mark.parametrize("dialect", [*DIALECTS, "hosted_vllm", "lm_studio", "custom_openai", "litellm_proxy"])
def test_a_local_server_needs_no_key(server, dialect):
    assert len(draw(prepared(server.member(dialect=dialect)), 2).samples) == 2


@pytest.mark.parametrize("dialect", [*DIALECTS, "hosted_vllm"])
def test_no_tokenizer_or_model_card_is_fetched(server, dialect):
    backend = prepared(server.member("meta-llama/Llama-3-8b", dialect, max_tokens=9))
    assert [len(draw(backend).samples) for _ in range(2)] == [1, 1]
    assert not server.other_paths


def test_a_users_own_provider_is_a_member(server, monkeypatch):
    litellm = load_litellm()

    class Forwarder(litellm.CustomLLM):
        async def acompletion(self, messages, **_):
            return await litellm.acompletion("openai/inner", messages, api_base=server.api_base, api_key="x")

    monkeypatch.setattr(litellm, "custom_provider_map", [{"provider": "forwarder", "custom_handler": Forwarder()}])
    assert len(set(draw(prepared(Member("forwarder/model")), 3).texts)) == 3


@pytest.mark.parametrize(
    ("member", "words"),
    [
        (Member("no-such-model"), "'openai/no-such-model'"),
        (Member("HuggingFaceTB/SmolLM2-135M-Instruct"), "'hf:HuggingFaceTB/SmolLM2-135M-Instruct'"),
        (Member("openai/"), "no model"),
        (Member("openai/x", api_base="http://127.0.0.1:port"), "api_base"),
        (Member("openai/x", api_key_env="TOPLA_UNSET_KEY"), "TOPLA_UNSET_KEY is not set"),
        (Member("openai/x", api_key_env="sk-the-key-itself"), "named by api_key_env is not set"),
        (Member("openai/x", params={"n": 3}), "`k`"),
        (Member("openai/x", params={"extra_body": {"n": 3}}), "`k`"),
        (Member("openai/x", params={"stream": True}), "'stream'"),
        (Member("openai/x", params={"messages": []}), "'messages'"),
        (Member("openai/x", params={"num_retries": 3}), "`retries`"),
        (Member("openai/x", params={"temperature": 1}), "'temperature'"),
        (Member("openai/x", params={"seed": "one"}), "whole number"),
        (Member("openai/x", params={"stop": 3}), "'stop'"),
        (Member("openai/x", max_tokens=9, params={"max_completion_tokens": 9}), "not both"),
    ],
)
def test_wrong_settings_get_one_line(server, capfd, member, words):
    with pytest.raises(UsageError, match=words) as raised:
        prepared(member)
    assert "\n" not in str(raised.value)
    assert capfd.readouterr().out == ""
