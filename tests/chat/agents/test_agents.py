"""Whole agents, their streams and their traces."""

import json
from unittest.mock import MagicMock

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy
from langchain_core.callbacks import BaseCallbackHandler, get_usage_metadata_callback
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langsmith import tracing_context
from pydantic import BaseModel

from tests.chat.agents.doubles import TOOLS, ToolUser, calls, does, team, traced_tokens
from tests.servers import INPUT_TOKENS, OUTPUT_TOKENS, Reply
from tests.support import decision, says
from topla_lc import ChatEnsemble, ToplaWarning

ASKED = {"messages": [("user", "What do three lamps cost? Order them.")]}
RIGHT = [[("price", {"item": "lamp"})], [("order", {"item": "lamp", "count": 3})], [("receipt", {})], "They cost 36."]
WRONG = [[("price", {"item": "WRONG"})], "WRONG, it is 1.", [("order", {"item": "WRONG", "count": 3})], "WRONG: 99."]


@pytest.fixture
def shop(server):
    """An agent with members in three dialects, of which another is wrong at each step, and the tools that it ran."""
    ran = []

    @tool
    def price(item: str) -> int:
        """An item's price."""
        ran.append(("price", item))
        return 12

    @tool
    def order(item: str, count: int) -> str:
        """Order items."""
        ran.append(("order", item, count))
        return "ordered"

    @tool
    def receipt() -> str:
        """The last order's receipt."""
        ran.append(("receipt",))
        return "36"

    def action(member, step):
        return (WRONG if step % 3 == member else RIGHT)[step]

    def reply(call):
        made = action(int(call.model), sum(turn["role"] == "assistant" for turn in call.body["messages"]))
        return made if isinstance(made, str) else Reply(calls=made)

    def agent(third="langchain", **settings):
        last = ToolUser(act=lambda turns: action(2, sum(turn.type == "ai" for turn in turns)), name="2")
        models = [server.member("0"), server.member("1", "anthropic")]
        models.append(last if third == "langchain" else server.member("2", third))
        return create_agent(ChatEnsemble(models=models, task="number", **settings), [price, order, receipt])

    server.reply = reply
    return agent, ran


DONE = [("price", "lamp"), ("order", "lamp", 3), ("receipt",)]


@pytest.mark.parametrize("third", ["langchain", "ollama_chat"])
@pytest.mark.parametrize("asynchronous", [False, True])
async def test_an_agent_finishes_with_one_member_wrong_at_each_step(shop, third, asynchronous):
    agent, ran = shop
    state = await agent(third).ainvoke(ASKED) if asynchronous else agent(third).invoke(ASKED)
    assert (ran, state["messages"][-1].content) == (DONE, "They cost 36.")
    assert [decision(turn)["confidence"] for turn in state["messages"][1::2]] == pytest.approx([2 / 3] * 4)


@pytest.mark.parametrize("asynchronous", [False, True])
async def test_a_stream_holds_only_the_winners_and_usage_counts_once(shop, asynchronous):
    agent, ran = shop
    with get_usage_metadata_callback() as counted:
        if asynchronous:
            streamed = [message async for message, _ in agent().astream(ASKED, stream_mode="messages")]
        else:
            streamed = [message for message, _ in agent().stream(ASKED, stream_mode="messages")]
    replies = [message for message in streamed if isinstance(message, AIMessage)]
    assert (ran, [calls(reply) or reply.content for reply in replies]) == (DONE, RIGHT)
    assert [usage["input_tokens"] for usage in counted.usage_metadata.values()] == [4 * (2 * INPUT_TOKENS + 7)]


async def test_events_hold_no_members_tokens(shop):
    agent, _ = shop
    events = [event async for event in agent().astream_events(ASKED) if event["event"].startswith("on_chat_model")]
    assert {event["name"] for event in events} == {"ChatEnsemble"}
    chunks = [event["data"]["chunk"] for event in events if event["event"] == "on_chat_model_stream"]
    assert [calls(chunk) or chunk.content for chunk in chunks] == RIGHT


def test_with_a_threshold_it_does_not_act(shop):
    agent, ran = shop
    assert (agent(min_confidence=0.9).invoke(ASKED)["messages"][-1].text[:9], ran) == ("Undecided", [])


def runs_named(name, runs):
    return [found for run in runs for found in ([run] if run.name == name else runs_named(name, run.child_runs))]


@pytest.mark.parametrize("way", ["invoke", "ainvoke", "stream", "astream", "agent", "streamed agent"])
async def test_members_are_child_runs_that_hold_their_own_usage(server, way):
    models = [server.member("hosted", k=2), does([("clock", {})], "own"), ToolUser(act=lambda _: 1 / 0, name="down")]
    server.reply, tracer = "Noon.", RunCollectorCallbackHandler()
    llm, config = ChatEnsemble(models=models), {"callbacks": [tracer]}
    with pytest.warns(ToplaWarning, match="down failed"):
        match way:
            case "invoke":
                llm.bind_tools(TOOLS).invoke("When?", config)
            case "ainvoke":
                await llm.bind_tools(TOOLS).ainvoke("When?", config)
            case "stream":
                list(llm.bind_tools(TOOLS).stream("When?", config))
            case "astream":
                [chunk async for chunk in llm.bind_tools(TOOLS).astream("When?", config)]
            case "agent":
                create_agent(llm, TOOLS).invoke(ASKED, config)
            case "streamed agent":
                [part async for part in create_agent(llm, TOOLS).astream(ASKED, config, stream_mode="messages")]
    [parent] = runs_named("ChatEnsemble", tracer.traced_runs)
    hosted, own, down = parent.child_runs
    assert [run.name for run in parent.child_runs] == ["hosted", "own", "down"]
    assert [generation["text"] for generation in hosted.outputs["generations"][0]] == ["Noon."] * 2
    assert "clock" in str(own.outputs) and "ZeroDivisionError" in down.error
    assert [traced_tokens(run) for run in (parent, hosted, own)] == [0, INPUT_TOKENS + 2 * OUTPUT_TOKENS, 10]


def test_langsmith_gets_one_trace_with_each_token_once(monkeypatch):
    client = MagicMock()
    monkeypatch.setattr("langchain_core.tracers.langchain.get_client", lambda: client)
    monkeypatch.setattr(
        "langsmith.utils.get_env_var", lambda name, default=None, **_: "true" if "TRACING" in name else default
    )
    with tracing_context(enabled=True, client=client):
        list(team("x", "y").stream("q"))
    parent, *children = [call.kwargs for call in client.create_run.call_args_list]
    assert [(run["name"], run["parent_run_id"]) for run in children] == [("a", parent["id"]), ("b", parent["id"])]
    ended = [call.kwargs["extra"]["metadata"].get("usage_metadata") for call in client.update_run.call_args_list]
    assert [usage and usage["total_tokens"] for usage in ended] == [10, 10, None]


def test_a_local_member_is_traced_and_sits_out_tools(local_member):
    tracer = RunCollectorCallbackHandler()
    reply = ChatEnsemble(models=[local_member]).invoke("When?", {"callbacks": [tracer]})
    [run] = runs_named("local", tracer.traced_runs)
    assert run.outputs["generations"][0][0]["text"].strip() == reply.content != ""
    llm = ChatEnsemble(models=[local_member, does([("clock", {})])])
    with pytest.warns(ToplaWarning, match="local sits out"):
        assert calls(llm.bind_tools(TOOLS).invoke("When?")) == [("clock", {})]


def test_other_handlers_see_members_as_chains_and_one_model_run():
    class Listener(BaseCallbackHandler):
        def on_chain_start(self, serialized, inputs, *, parent_run_id, name, **_):
            heard.append((name, parent_run_id))

        def on_chat_model_start(self, serialized, messages, *, run_id, **_):
            heard.append(("model", run_id))

    heard = []
    team("x", "y").invoke("q", {"callbacks": [Listener()]})
    assert heard == [(name, heard[0][1]) for name in ("model", "a", "b")]


class Answer(BaseModel):
    total: int


@pytest.mark.parametrize(
    ("wanted", "say"), [(Answer, lambda value: [("Answer", value)]), (ProviderStrategy(Answer), json.dumps)]
)
def test_an_agents_structured_response_is_voted_on(wanted, say):
    llm = team(*(say({"total": total}) for total in (9, 36, 36.0)))
    assert create_agent(llm, TOOLS, response_format=wanted).invoke(ASKED)["structured_response"] == Answer(total=36)


@pytest.mark.parametrize("asynchronous", [False, True])
async def test_an_ensemble_is_a_tool_of_another_agent(asynchronous):
    advisers = team("4", "4", "5", task="number").as_tool(name="advisers")
    boss = ToolUser(act=lambda turns: "Done." if len(turns) > 1 else [("advisers", {"question": "2 + 2?"})])
    agent = create_agent(boss, [advisers])
    if asynchronous:
        streamed = [message async for message, _ in agent.astream(ASKED, stream_mode="messages")]
    else:
        streamed = [message for message, _ in agent.stream(ASKED, stream_mode="messages")]
    [result] = [message for message in streamed if isinstance(message, ToolMessage)]
    assert json.loads(result.content) == {"status": "answered", "answer": "4", "confidence": 0.667}
    assert result.artifact["calls"] == 3
    assert "".join(message.text for message in streamed if message is not result) == "Done."


def test_as_a_tool_it_reports_an_undecided_vote():
    advisers = team("4", "5", task="number", min_confidence=0.9, raise_undecided=True).as_tool()
    assert json.loads(advisers.invoke({"question": "?"})) == {"status": "undecided", "answer": None, "confidence": 0.5}


@pytest.mark.parametrize("asynchronous", [False, True])
async def test_an_ensemble_is_a_member_of_another(asynchronous):
    time, query = [("clock", {})], [("search", {"query": "time"})]
    llm = ChatEnsemble(models=[does(query), team(query, time, time), does(time)]).bind_tools(TOOLS)
    with get_usage_metadata_callback() as counted:
        reply = await llm.ainvoke("When?") if asynchronous else llm.invoke("When?")
    assert (calls(reply), [usage["total_tokens"] for usage in counted.usage_metadata.values()]) == (time, [50])


def test_an_undecided_member_casts_no_vote():
    split = team("1", "2", task="number", min_confidence=0.9)
    for task in ("number", "text"):
        assert decision(ChatEnsemble(models=[split, says("7")], task=task).invoke("q"))["distribution"] == {"7": 1}
