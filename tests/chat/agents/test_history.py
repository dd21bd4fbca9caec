"""What one provider wrote, as the others receive it."""

import json
import re
from copy import deepcopy

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from tests.chat.agents.doubles import TOOLS, ToolUser, does
from topla_lc import ChatEnsemble

PIXELS = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def step(call_id, content="", **more):
    call = {"name": "clock", "args": {}, "id": call_id}
    return [AIMessage(content, tool_calls=[call], **more), ToolMessage("noon", tool_call_id=call_id)]


MIXED = [
    HumanMessage("When?"),
    *step(
        "toolu_01A",
        [
            {"type": "thinking", "thinking": "hm", "signature": "SIGNED"},
            {"type": "redacted_thinking", "data": "SIGNED"},
            {"type": "text", "text": "Checking."},
            {"type": "tool_use", "id": "toolu_01A", "name": "clock", "input": {}},
        ],
    ),
    *step("call_" + "x" * 40 + "__thought__SIGNED", additional_kwargs={"thought_signatures": "SIGNED"}),
    *step(
        "functions.clock:0",
        [
            {"type": "reasoning", "id": "rs_1", "encrypted_content": "SIGNED"},
            {"type": "function_call", "call_id": "functions.clock:0", "name": "clock", "arguments": "{}"},
        ],
    ),
    *step("functions.clock:0"),
    AIMessage("", invalid_tool_calls=[{"name": "clock", "args": "{", "id": "call_9", "error": None}]),
    ToolMessage("broken", tool_call_id="call_9"),
]


def test_every_member_gets_paired_portable_ids_and_no_signature(server):
    member, before = does("Noon."), deepcopy(MIXED)
    models = [member, *(server.member(name, name) for name in ("openai", "anthropic", "ollama_chat"))]
    ChatEnsemble(models=models).bind_tools(TOOLS).invoke(MIXED)
    sent = {call.dialect: call.body["messages"] for call in server.calls}
    assert "SIGNED" not in f"{sent} {member.seen}" and "Checking." in str(sent["anthropic"])
    ids = [call["id"] for turn in sent["openai"] for call in turn.get("tool_calls", ())]
    assert len(set(ids)) == 5 and all(re.fullmatch("[A-Za-z0-9]{9}", one) for one in ids)
    assert [turn["tool_call_id"] for turn in sent["openai"] if turn["role"] == "tool"] == ids
    blocks = [block for turn in sent["anthropic"] for block in turn["content"]]
    assert [block["id"] for block in blocks if block["type"] == "tool_use"] == ids
    assert [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"] == ids
    assert before == MIXED


def test_a_longer_history_keeps_its_start():
    member = does("Noon.")
    for history in (MIXED, MIXED[:5]):
        ChatEnsemble(models=[member]).bind_tools(TOOLS).invoke(history)
    longer, shorter = (seen["messages"] for seen in member.seen)
    assert longer[:5] == shorter


def test_litellm_gives_gemini_its_placeholder_signature(server):
    ChatEnsemble(models=[server.member("gemini-3-pro-preview", "gemini", api_key="x")]).bind_tools(TOOLS).invoke(MIXED)
    [call] = server.calls
    parts = [part for turn in call.body["contents"] for part in turn["parts"]]
    signatures = [part["thoughtSignature"] for part in parts if {"function_call", "functionCall"} & part.keys()]
    assert len(signatures) == 5 and all(signatures) and "SIGNED" not in str(call.body)


def test_claudes_thinking_budget_is_off_while_a_tool_result_is_pending(server):
    thinking = {"type": "enabled", "budget_tokens": 1024}
    member = ToolUser(act=lambda _: "Noon.", thinking=thinking)
    hosted = server.member("claude-sonnet-4-5", "anthropic", temperature=1, params={"thinking": thinking})
    llm = ChatEnsemble(models=[member, hosted]).bind_tools(TOOLS)
    llm.invoke(MIXED[:1])
    llm.invoke(MIXED[:3])
    assert [call.param("thinking") for call in server.calls] == [thinking, None]
    assert [seen["thinking"] for seen in member.seen] == [thinking, None]


@pytest.mark.parametrize("tools", [[], TOOLS])
def test_content_blocks_reach_the_members_untouched(server, tools):
    blocks = [
        {"type": "text", "text": "How many dots?"},
        {"type": "image", "base64": PIXELS, "mime_type": "image/png"},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXELS}", "detail": "low"}},
        {"type": "file", "base64": "JVBERi0=", "mime_type": "application/pdf"},
    ]
    member, system = (
        does("1"),
        SystemMessage([{"type": "text", "text": "Count.", "cache_control": {"type": "ephemeral"}}]),
    )
    models = [member, server.member("a"), server.member("b", "anthropic")]
    ChatEnsemble(models=models, task="number").bind_tools(tools).invoke([system, HumanMessage(blocks)])
    assert member.seen[0]["messages"][1].content[:4] == blocks
    sent = {call.dialect: call.body for call in server.calls}
    assert sent["openai"]["messages"][1]["content"][2] == blocks[2]
    assert [(json.dumps(body).count(PIXELS), "JVBERi0=" in json.dumps(body)) for body in sent.values()] == [
        (2, True)
    ] * 2
    assert sent["anthropic"]["system"] == system.content
