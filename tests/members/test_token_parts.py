"""Reasoning and cached tokens, from the provider to every place that shows usage."""

import json

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler

from tests.servers import Fault, ScriptedServer
from tests.support import read_jsonl, says
from topla_lc import ChatEnsemble, Member, UsageError, decision_of

PRICE = (2, 10, 0.2)
COST = 0.004 + 0.0196 + 0.01  # 2,000 new tokens at $2, 98,000 cached ones at $0.20, and 1,000 written at $10.
COUNTS = {"input_tokens": 100_000, "output_tokens": 1000, "reasoning_tokens": 900, "cached_tokens": 98_000}
METADATA = {
    "input_tokens": 100_000,
    "output_tokens": 1000,
    "total_tokens": 101_000,
    "input_token_details": {"cache_read": 98_000},
    "output_token_details": {"reasoning": 900},
}
CHOICES = [{"index": 0, "message": {"role": "assistant", "content": "4"}, "finish_reason": "stop"}]
CACHED = {"prompt_tokens": 100_000, "prompt_tokens_details": {"cached_tokens": 98_000}, "total_tokens": 101_000}
BODIES = {
    "openai": {
        "choices": CHOICES,
        "usage": CACHED | {"completion_tokens": 1000, "completion_tokens_details": {"reasoning_tokens": 900}},
    },
    "openai, thinking only in the total": {"choices": CHOICES, "usage": CACHED | {"completion_tokens": 100}},
    "responses": {
        "id": "resp_1",
        "object": "response",
        "created_at": 1,
        "model": "m",
        "status": "completed",
        "output": [
            {
                "type": "message",
                "id": "msg_1",
                "role": "assistant",
                "status": "completed",
                "content": [{"type": "output_text", "text": "4", "annotations": []}],
            }
        ],
        "usage": {
            "input_tokens": 100_000,
            "output_tokens": 1000,
            "total_tokens": 101_000,
            "input_tokens_details": {"cached_tokens": 98_000},
            "output_tokens_details": {"reasoning_tokens": 900},
        },
    },
    "gemini": {
        "candidates": [{"content": {"role": "model", "parts": [{"text": "4"}]}, "finishReason": "STOP"}],
        "usageMetadata": {
            "promptTokenCount": 100_000,
            "cachedContentTokenCount": 98_000,
            "candidatesTokenCount": 100,
            "thoughtsTokenCount": 900,
            "totalTokenCount": 101_000,
        },
    },
}


def serving(body):
    return ScriptedServer(Fault(200, body=json.dumps(body).encode()))


def counts_in(entry):
    return {key: entry[key] for key in COUNTS}


@pytest.mark.parametrize("way", BODIES)
def test_they_reach_the_decision_the_reply_and_the_trace(way):
    collector = RunCollectorCallbackHandler()
    with serving(BODIES[way]) as server:
        member = server.member("m", way.partition(",")[0], price=PRICE, api_key="none")
        reply = ChatEnsemble(models=[member], task="number").invoke("2 + 2?", {"callbacks": [collector]})
    assert counts_in(decision_of(reply)["members"]["m"]) == COUNTS
    assert decision_of(reply)["cost"] == pytest.approx(COST)
    assert reply.usage_metadata == METADATA
    (run,) = collector.traced_runs[0].child_runs
    assert run.outputs["generations"][0][0]["message"]["kwargs"]["usage_metadata"] == METADATA


def test_anthropic_counts_cached_input_apart():
    usage = {"input_tokens": 2000, "cache_read_input_tokens": 98_000, "output_tokens": 1000}
    body = {"id": "1", "type": "message", "role": "assistant", "model": "m", "stop_reason": "end_turn", "usage": usage}
    with serving(body | {"content": [{"type": "text", "text": "4"}]}) as server:
        member = server.member("m", "anthropic", price=PRICE, api_key="none")
        decision = decision_of(ChatEnsemble(models=[member], task="number").invoke("2 + 2?"))
    assert counts_in(decision["members"]["m"]) == COUNTS | {"reasoning_tokens": 0}
    assert decision["cost"] == pytest.approx(COST)


@pytest.mark.parametrize(("price", "cost"), [(PRICE, COST), (PRICE[:2], 0.21)])
def test_a_langchain_model_is_priced_alike(price, cost):
    member = Member(says(AIMessage("4", usage_metadata=METADATA)), price=price)
    inner = ChatEnsemble(models=[member], task="number")
    for llm in (inner, ChatEnsemble(models=[inner], task="number")):
        reply = llm.invoke("2 + 2?")
        assert reply.usage_metadata == METADATA and decision_of(reply)["cost"] == pytest.approx(cost)


def test_they_are_kept_recorded_logged_and_saved(tmp_path):
    rows, out, kept = [{"question": "2 + 2?"}], tmp_path / "out.jsonl", {"samples": tmp_path / "kept.db"}
    with serving(BODIES["openai"]) as server:
        llm = ChatEnsemble(models=[server.member("m", price=PRICE)], task="number", log=tmp_path / "log.jsonl")
        list(llm.predict(rows, progress=False, **kept))
        llm.collect(rows, out, progress=False, **kept)
        assert len(server.calls) == 1
    for file in (out, tmp_path / "log.jsonl"):
        assert counts_in(read_jsonl(file.read_text())[0]["outputs"]["m"]) == COUNTS
    llm.save(tmp_path / "saved")
    (replayed,) = ChatEnsemble.load(tmp_path / "saved", allow=[server.url]).predict(out, progress=False)
    assert counts_in(replayed["members"]["m"]) == COUNTS and replayed["cost"] == pytest.approx(COST)


def test_a_records_part_is_a_number_and_no_more_than_its_whole():
    def replayed(**usage):
        llm = ChatEnsemble(models=[Member("openai/m", name="m", price=PRICE)], task="number")
        (decision,) = llm.predict([{"outputs": {"m": {"samples": ["4"], **usage}}}], progress=False)
        return decision

    assert replayed(input_tokens=1_000_000, cached_tokens=3_000_000)["cost"] == pytest.approx(0.2)
    with pytest.raises(UsageError, match="`cached_tokens` must be a number"):
        replayed(input_tokens=10, cached_tokens="many")
