"""A reply that is not whole casts no vote, however its provider says so."""

from enum import Enum, IntEnum

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage

from tests.members.drawing import draw, prepared
from tests.servers import Fault, Reply
from tests.support import says
from topla_lc import ChatEnsemble, ToplaWarning
from topla_lc.members.replies import ending_of

pytestmark = pytest.mark.filterwarnings("error::topla_lc.errors.ToplaWarning")

Numbered = IntEnum("Numbered", ["STOP", "MAX_TOKENS"])
Named = Enum("Named", {"STOPPED": "stop", "TOKEN_LIMIT_REACHED": "length"})
REASONS = {
    "stop": "stop STOP end_turn stop_sequence tool_use tool_calls TOOL_CALL function_call COMPLETE completed eos "
    "eos_token FINISH STOP_CRITERIA_MET REASON_STOP normal stopstop tool_callsstop null",
    "length": "length MAX_TOKENS max_output_tokens model_length model_context_window_exceeded token_limit pause_turn "
    "REASON_MAX_LEN stoplength",
    "refusal": "refusal content_filter CONTENT_FILTERED SAFETY RECITATION PROHIBITED_CONTENT BLOCKLIST SPII LANGUAGE "
    "guardrail_intervened ERROR_TOXIC sensitive",
    None: "error ERROR abort insufficient_system_resource network_error MALFORMED_FUNCTION_CALL malformed_tool_use "
    "TIMEOUT time_limit cancelled USER_CANCEL UNEXPECTED_TOOL_CALL",
}


@pytest.mark.parametrize("key", ["finish_reason", "stop_reason", "stopReason", "done_reason"])
def test_providers_reasons(key):
    expected = {reason: finish for finish, reasons in REASONS.items() for reason in reasons.split()}
    assert {reason: ending_of("m", {key: reason}).finish for reason in expected} == expected


@pytest.mark.parametrize(
    ("account", "finish"),
    [
        ({}, "stop"),
        ({"finish_reason": Numbered.STOP}, "stop"),
        ({"finish_reason": Named.TOKEN_LIMIT_REACHED}, "length"),
        ({"finish_reason": "stop", "stop_reason": "Error:"}, "stop"),
        ({"finish_reason": "stop", "native_finish_reason": "own_word"}, "stop"),
        ({"finish_reason": "stop", "native_finish_reason": "abort"}, None),
        ({"status": "completed", "incomplete_details": None}, "stop"),
        ({"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}, "length"),
        ({"status": "failed"}, None),
        ({"done": False}, None),
    ],
)
def test_other_ways_to_tell(account, finish):
    assert ending_of("m", account).finish == finish


@given(st.text("xyz _-1", max_size=5), st.sampled_from(["", *REASONS["stop"].split()]))
def test_a_reason_that_is_not_known_is_not_whole(noise, whole):
    with pytest.warns(ToplaWarning, match="unknown finish reason"):
        assert ending_of("m", {"finish_reason": f"{whole}q{noise}"}).finish == "length"


@pytest.mark.parametrize(
    ("reason", "why"),
    [("model_length", "cut_off"), ("RECITATION", "refusal"), ("guardrail_intervened", "refusal"), ("error", "cut_off")],
)
def test_a_langchain_members_broken_reply_is_paid_for_and_casts_no_vote(reason, why):
    usage = {"input_tokens": 70, "output_tokens": 30, "total_tokens": 100}
    cut = AIMessage("Final answer: 12", response_metadata={"finish_reason": reason}, usage_metadata=usage)
    reply = ChatEnsemble(models=[says(cut, name="a"), says("Final answer: 125")], task="number").invoke("q")
    result = reply.response_metadata["ensemble"]
    assert (result["answer"], result["members"]["a"]["unreadable_because"]) == ("125", {why: 1})
    assert reply.usage_metadata["total_tokens"] >= 100


@pytest.mark.usefixtures("no_backoff")
@pytest.mark.parametrize(
    ("dialect", "reason"),
    [
        ("hosted_vllm", "abort"),
        ("deepseek", "insufficient_system_resource"),
        ("openai", "network_error"),
        ("gemini", "MALFORMED_FUNCTION_CALL"),
        ("ollama_chat", "error"),
    ],
)
def test_a_reply_that_is_broken_off_is_drawn_again(server, dialect, reason):
    server.reply = lambda call: "125" if call.number == 1 else Reply("12", reason)
    backend = prepared(server.member(dialect=dialect, api_key="none", retries=1))
    assert draw(backend).texts == ["125"]
    assert f"broke the reply off: its finish reason is '{reason.lower()}'" in str(draw(backend).error)


def test_only_the_broken_reply_of_several_is_drawn_again(server):
    server.reply = lambda call: Reply("12", "abort") if call.choice == 1 else "125"
    assert draw(prepared(server.member()), 3).texts == ["125"] * 3
    assert [call.n for call in server.calls] == [3, 1]


@pytest.mark.parametrize(
    ("dialect", "reply", "finish"),
    [
        ("openai", Reply("12", "model_length"), "length"),
        ("anthropic", Reply("12", "model_context_window_exceeded"), "length"),
        ("ollama_chat", Reply("", "length", calls=[("clock", {})]), "length"),
        ("gemini", Reply("", "length", calls=[("clock", {})]), "length"),
        ("gemini", Reply("12", "RECITATION"), "refusal"),
        ("gemini", Reply("12"), "stop"),
        ("openai", Reply("12", "eos"), "stop"),
        ("ollama_chat", Fault(200, body=b'{"message": {"content": "12"}, "done": false}'), None),
    ],
)
def test_a_litellm_member_reads_the_providers_own_reason(server, dialect, reply, finish):
    server.reply = reply
    drawn = draw(prepared(server.member(dialect=dialect, api_key="none", retries=0)))
    assert [sample.finish for sample in drawn.samples.values()] == [finish] * bool(finish)


def test_an_unknown_reason_is_named_and_not_paid_for_again(server):
    server.reply = Reply("12", "repetition")
    with pytest.warns(ToplaWarning, match="scripted ended a reply with the unknown finish reason 'repetition'"):
        assert draw(prepared(server.member())).samples[0].finish == "length"
    assert len(server.calls) == 1
