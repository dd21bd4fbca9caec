"""The types say what an ensemble really returns."""

import pytest
from langchain_core.messages import AIMessage
from pydantic import BaseModel, ConfigDict, TypeAdapter

from tests.chat.test_lost_votes import DOWN, Caller, calling, pay
from tests.support import says
from topla_lc import ChatEnsemble, Decision, Rating, UsageError, decision_of

pytestmark = pytest.mark.filterwarnings("ignore::topla_lc.ToplaWarning")


class Order(BaseModel):
    amount: int


def ensemble(*replies, **settings):
    return ChatEnsemble(models=list(map(says, replies)), **settings)


REPLIES = {
    "number": lambda: ensemble("5 kg", "5 kg", DOWN, task="number", verifier=lambda *_: True).invoke("?"),
    "undecided": lambda: ensemble("1", "?", task="number", reader=says("?"), min_confidence=1).invoke("?"),
    "choice": lambda: ensemble("A", "B", task="choice", choices=["x", "y"], permute=True, k=2).invoke("?"),
    "topics": lambda: ensemble("x, y", task="labels", choices=["x", "y"]).invoke("?"),
    "rating": lambda: ensemble("4", "5", task=Rating(1, 5)).invoke("?"),
    "judged": lambda: ensemble("Oslo", "Rome", task="short", judge=says("no")).invoke("?"),
    "fused": lambda: ensemble("one way", "another way", fuser=says("both ways")).invoke("?"),
    "calls": lambda: ChatEnsemble(models=[calling("pay", amount=1)]).bind_tools([pay]).invoke("?"),
    "no call": lambda: ChatEnsemble(models=[Caller(reply=str)]).bind_tools([pay]).invoke("?"),
    "object": lambda: (
        ChatEnsemble(models=[calling("Order", amount=1)]).with_structured_output(Order, include_raw=True).invoke("?")
    )["raw"],
}


@pytest.mark.parametrize("kind", REPLIES)
def test_a_decision_has_the_keys_and_types_that_it_declares(kind):
    reply, exact = REPLIES[kind](), TypeAdapter(list[Decision], config=ConfigDict(extra="forbid"))
    assert exact.validate_python([decision_of(reply)], strict=True) == [reply.response_metadata["ensemble"]]


@pytest.mark.parametrize(("reply", "hint"), [(AIMessage("Hello"), "no decision$"), (Order(amount=1), "include_raw")])
def test_anything_else_has_no_decision(reply, hint):
    with pytest.raises(UsageError, match=hint):
        decision_of(reply)
