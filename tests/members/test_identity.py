"""Which requests share their stored samples."""

from dataclasses import replace

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from topla_lc._util import digest
from topla_lc.data import Request, ToolOffer
from topla_lc.members.identity import request_digest

ASKED = HumanMessage("What time is it?")


def tool(name, **more):
    return {"type": "function", "function": {"name": name, **more}}


def test_a_request_without_tools_keeps_its_released_digest():
    request = Request([ASKED, AIMessage("Where?"), HumanMessage("Here.")], stop=("END",))
    turns = [("human", "What time is it?"), ("ai", "Where?"), ("human", "Here.")]
    assert request_digest(request) == digest([turns], ["END"], None)


def test_the_tools_and_how_they_are_offered_count():
    offer = ToolOffer([tool("clock")])
    offers = [
        None,
        offer,
        ToolOffer([tool("watch")]),
        ToolOffer([tool("clock", description="UTC")]),
        replace(offer, mode="required"),
        replace(offer, parallel=False),
        replace(offer, otherwise=Request([ASKED])),
        replace(offer, otherwise=Request([ASKED], schema={"type": "object"})),
    ]
    assert len({request_digest(Request([ASKED], tools=one)) for one in offers}) == len(offers)
    assert request_digest(Request([ASKED], tools=ToolOffer((tool("clock"),)))) == request_digest(
        Request([ASKED], tools=offer)
    )


def test_earlier_calls_and_which_of_them_a_result_answers_count():
    def history(name="clock", zone="UTC", results="ab"):
        calls = [{"id": "a", "name": name, "args": {"zone": zone}}, {"id": "b", "name": "clock", "args": {}}]
        answers = [ToolMessage(text, tool_call_id=call) for text, call in zip(("noon", "one"), results, strict=True)]
        return request_digest(Request([ASKED, AIMessage("", tool_calls=calls), *answers]))

    assert len({history(), history(), history(name="watch"), history(zone="CET"), history(results="ba")}) == 4
