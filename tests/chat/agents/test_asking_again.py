"""Objects and tool calls that fail validation get one second try."""

import json

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy
from pydantic import BaseModel, field_validator

from tests.chat.agents.doubles import TOOLS, ToolUser, calls, team
from tests.servers import INPUT_TOKENS, Reply
from tests.support import decision
from topla_lc import ChatEnsemble, UndecidedError


class Line(BaseModel):
    qty: int

    @field_validator("qty")
    @classmethod
    def positive(cls, qty):
        if qty < 1:
            raise ValueError("must be above zero")
        return qty


class Order(BaseModel):
    lines: list[Line]


def order(qty):
    return {"lines": [{"qty": qty}]}


def mending(call):
    value = order(4 if "must be above zero" in json.dumps(call.body) else 0)
    return Reply(calls=[("Order", value)]) if call.body.get("tools") else json.dumps(value)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("dialect", ["openai", "anthropic", "ollama_chat", "ollama"])
@pytest.mark.parametrize("method", ["function_calling", "json_mode"])
async def test_an_object_is_mended_from_its_validators_message(server, dialect, method):
    server.reply = mending
    llm = ChatEnsemble(models=[server.member(name, dialect) for name in "ab"])
    result = await llm.with_structured_output(Order, method=method, include_raw=True).ainvoke("Four lamps.")
    assert (result["parsed"], len(server.calls)) == (Order(**order(4)), 4)
    assert (result["raw"].usage_metadata["input_tokens"], decision(result["raw"])["calls"]) == (4 * INPUT_TOKENS, 4)


@pytest.mark.parametrize("schema", [Order, Order.model_json_schema()])
def test_an_object_that_fails_twice_raises_with_its_field(schema):
    llm = team(*[[("Order", order("many"))]] * 2)
    with pytest.raises(UndecidedError, match=r"lines\[0\]\.qty") as caught:
        llm.with_structured_output(schema).invoke("Some lamps.")
    assert caught.value.decision["calls"] == 4


def test_a_call_that_fails_twice_is_not_made_and_the_reason_names_its_argument():
    reply = team([("pay", {"to": "ann", "amount": "lots"})]).bind_tools(TOOLS).invoke("Pay Ann.")
    assert (calls(reply), decision(reply)["calls"]) == ([], 2) and "amount" in decision(reply)["reason"]


@pytest.mark.parametrize("wrong", [("pay", {"to": "ann"}), ("pay", '{"to": "ann", '), ("wire", {"to": "ann"})])
def test_an_agent_runs_only_the_mended_call_and_its_history_holds_no_other(wrong):
    def act(turns):
        if turns[-1].type != "tool":
            return [wrong]
        return [("pay", {"to": "ann", "amount": 5})] if turns[-1].status == "error" else "Done."

    agent = create_agent(ChatEnsemble(models=[ToolUser(act=act), ToolUser(act=act)]), TOOLS)
    messages = agent.invoke({"messages": [("user", "Pay Ann.")]})["messages"]
    assert [message.text for message in messages] == ["Pay Ann.", "", "paid 5 to ann", "Done."]


def test_an_agents_structured_response_beside_its_tools_is_mended():
    model = ToolUser(act=lambda turns: json.dumps(order(4 if "lines[0].qty" in turns[-1].text else "many")))
    agent = create_agent(ChatEnsemble(models=[model]), TOOLS, response_format=ProviderStrategy(Order))
    assert agent.invoke({"messages": [("user", "Four lamps.")]})["structured_response"] == Order(**order(4))


def test_a_reply_that_was_cut_off_is_not_asked_for_again(server):
    server.reply = Reply('{"lines": [', finish="length")
    with pytest.raises(UndecidedError):
        ChatEnsemble(models=[server.member()]).with_structured_output(Order).invoke("Four lamps.")
    assert len(server.calls) == 1


def test_a_fit_keeps_second_tries_and_a_rerun_pays_nothing(server, tmp_path):
    server.reply, rows = mending, [{"question": f"Order {n}: four lamps.", "gold": order(4)} for n in range(24)]
    for _ in range(2):
        llm = ChatEnsemble(models=[server.member(name) for name in "ab"])
        fitted = llm.fit(rows, schema=Order, samples=tmp_path / "kept.db", progress=False)
        assert len(server.calls) == 24 * 2 * 2
    assert fitted.with_structured_output(Order).invoke("Four lamps.") == Order(**order(4))
