import runpy

import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from tests.chat.agents.doubles import ToolUser
from tests.integrations.needs import INTEGRATIONS
from topla_lc import ChatEnsemble

approving_agent = runpy.run_path(str(INTEGRATIONS / "langgraph_approval" / "approval.py"))["approving_agent"]
THREAD = {"configurable": {"thread_id": "1"}}


def started(*amounts, **settings):
    """An agent after its first run, that run's state, its members and the refunds made."""
    made = []

    @tool
    def refund(amount: int) -> str:
        """Refund the order."""
        made.append(amount)
        return "Refunded."

    def member(amount):
        return ToolUser(act=lambda turns: turns[-1].text if len(turns) > 1 else [("refund", {"amount": amount})])

    members = list(map(member, amounts))
    agent = approving_agent(ChatEnsemble(models=members), [refund], InMemorySaver(), **settings)
    return agent, agent.invoke({"messages": [("user", "Refund it.")]}, THREAD), members, made


@pytest.mark.parametrize(("amounts", "settings"), [((20, 20, 20), {}), ((20, 200, 20), {"act_alone_from": 0.6})])
def test_it_acts_alone_on_enough_agreement(amounts, settings):
    _, state, _, made = started(*amounts, **settings)
    assert (made, state["messages"][-1].text, "__interrupt__" in state) == ([20], "Refunded.", False)


def test_it_stops_on_dissent_and_makes_the_approved_call_once():
    agent, state, members, made = started(200, 20, 20)
    shown = state["__interrupt__"][0].value
    assert (made, shown["tool_calls"]) == ([], [{"name": "refund", "args": {"amount": 20}}])
    assert shown["agreement"]["refund.amount"] == pytest.approx(2 / 3)
    assert agent.invoke(Command(resume=True), THREAD)["messages"][-1].text == "Refunded."
    assert (made, len(members[0].seen)) == ([20], 2)


@pytest.mark.parametrize(("answer", "told"), [(False, ""), ("Too much.", " Too much.")])
def test_a_declined_call_is_not_made(answer, told):
    agent, _, _, made = started(200, 20, 20)
    state = agent.invoke(Command(resume=answer), THREAD)
    assert (made, state["messages"][-1].text) == ([], f"A person declined this call.{told}")
