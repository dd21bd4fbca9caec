import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.caches import InMemoryCache
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableLambda

from tests.chat.agents.doubles import TOOLS, ToolUser, calls, clock, does, pay, search, team
from tests.servers import Fault, Reply
from tests.support import decision, number_records, says
from topla_lc import ChatEnsemble, EnsembleError, Member, ToplaWarning, UndecidedError, UsageError

ANN, BOB = ("pay", {"to": "ann", "amount": 2}), ("pay", {"to": "bob", "amount": 2})
TIME = ("clock", {})


def vote(*actions, tools=TOOLS, choice=None, **settings):
    return team(*actions, **settings).bind_tools(tools, tool_choice=choice).invoke("Go.")


def served(server, *replies, **settings):
    server.reply = lambda call: replies[int(call.model[1:])]
    return ChatEnsemble(models=[server.member(f"m{index}") for index in range(len(replies))], **settings)


def test_the_majoritys_call_is_made_once():
    reply = vote([BOB], [ANN], [ANN])
    result = decision(reply)
    assert (calls(reply), reply.response_metadata["finish_reason"], result["calls"]) == ([ANN], "tool_calls", 3)
    assert result["confidence"] == pytest.approx(2 / 3)
    assert result["agreement"] == pytest.approx({"pay": 1, "pay.to": 2 / 3, "pay.amount": 1})
    assert json.loads(json.dumps(result, allow_nan=False)) == result


def test_tools_are_voted_on_before_arguments():
    assert calls(vote([TIME], [TIME], [ANN], [BOB], [("pay", {"to": "ann", "amount": 3})])) == [ANN]


@pytest.mark.parametrize(
    "spellings",
    [
        [[("pay", '{"to":"ann","amount":2}')], [("pay", '{ "amount": 2.0,\n "to": "\\u0061nn" }')]],
        [[ANN], [("pay", ANN[1] | {"note": None})], [("pay", ANN[1] | {"note": "", "currency": "EUR"})]],
        [[("clock", "")], [("clock", "{}")], [("clock", "null")], [("clock", " ")]],
        [[ANN], [("pay", ANN[1] | {"undeclared": 0})], [("pay", {"to": "ann", "amount": "2"})]],
        [[ANN, BOB, TIME], [TIME, BOB, ANN]],
    ],
)
def test_spelling_does_not_split_a_vote(server, spellings):
    reply = served(server, *(Reply(calls=made) for made in spellings)).bind_tools(TOOLS).invoke("Go.")
    assert decision(reply)["confidence"] == pytest.approx(1)
    assert len({call["id"] for call in reply.tool_calls}) == len(spellings[0])


@pytest.mark.parametrize(
    "other",
    [[("pay", ANN[1] | {"currency": ""})], [("pay", ANN[1] | {"to": "Ann"})], [ANN, ANN]],
)
def test_a_real_difference_does(other):
    assert decision(vote([ANN], other))["confidence"] == pytest.approx(0.5)


_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | st.text("ab ", max_size=2),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("xyz"), inner),
    max_leaves=8,
)


def are_one_vote(*arguments):
    reply = vote(*([("f", one)] for one in arguments), tools=[function({"type": "object"})])
    return decision(reply)["confidence"] == pytest.approx(1)


def respelt(value, rng):
    if isinstance(value, dict):
        return {key: respelt(value[key], rng) for key in rng.sample(list(value), len(value))}
    if isinstance(value, list):
        return [respelt(item, rng) for item in value]
    return float(value) if type(value) is int and rng.random() < 0.5 else value


@given(st.dictionaries(st.sampled_from("xyz"), _VALUES), st.integers(0, 99))
def test_no_spelling_of_any_arguments_splits_a_vote(arguments, seed):
    assert are_one_vote(arguments, respelt(arguments | {"w": None}, random.Random(seed)))


@given(_VALUES, _VALUES)
def test_any_different_values_split_a_vote(one, other):
    is_same = json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)
    assert are_one_vote({"x": [one]}, {"x": [other]}) == is_same


_CALL = st.one_of(
    st.builds(lambda to, amount: ("pay", {"to": to, "amount": amount}), st.sampled_from("ab"), st.integers(1, 2)),
    st.builds(lambda query: ("search", {"query": query}), st.text("ab ", max_size=5)),
    st.just(TIME),
)


@given(st.lists(st.lists(_CALL, min_size=1, max_size=2), min_size=1, max_size=5))
def test_the_winner_is_what_a_member_made_and_a_majority_always_wins(replies):
    made = calls(vote(*replies))
    assert made in replies
    assert all(
        reply == made or sorted(reply, key=str) == sorted(made, key=str)
        for reply in replies
        if replies.count(reply) > len(replies) / 2
    )


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (Reply(calls=[("pay", '{"to": "bob", "amount": 2')]), "broken_json"),
        (Reply(calls=[("pay", '{"to": "bob", "amount": NaN}')]), "broken_json"),
        (Reply(calls=[("clock", "[]")]), "broken_json"),
        (Reply(calls=[("clock", '{"a":' * 500 + "1" + "}" * 500)]), "broken_json"),
        (Reply(calls=[("steal", {})]), "unknown_tool"),
        (Reply(calls=[BOB, ("steal", {})]), "unknown_tool"),
        (Reply(calls=[("pay", {"to": "bob"})]), "fails_schema"),
        (Reply(calls=[("pay", {"to": "bob", "amount": "lots"})]), "fails_schema"),
        (Reply("First I will", finish="length"), "cut_off"),
        (Reply(""), "empty"),
    ],
)
def test_a_bad_call_casts_no_vote(server, bad, reason):
    reply = served(server, bad, bad, Reply(calls=[ANN])).bind_tools(TOOLS).invoke("Go.")
    assert (calls(reply), decision(reply)["members"]["m0"]["unreadable_because"]) == ([ANN], {reason: 1})


def test_with_only_bad_calls_nothing_is_called():
    reply = vote([("pay", "{broken")], [("steal", {})])
    assert (reply.tool_calls, reply.invalid_tool_calls, decision(reply)["status"]) == ([], [], "undecided")


QUERIES = ["cheap flights", "weather in Paris", "weather in Paris today", "Paris forecast today"]


def test_free_text_goes_to_the_most_central():
    reply = vote(*([("search", {"query": query})] for query in QUERIES))
    assert (calls(reply), decision(reply)["confidence"]) == ([("search", {"query": QUERIES[2]})], 0.25)


def test_the_other_arguments_count_before_free_text():
    searches = [
        ("search", {"query": query, "limit": limit}) for query, limit in zip(QUERIES, (9, 1, 2, 9), strict=True)
    ]
    assert calls(vote(*([call] for call in searches)))[0][1]["limit"] == 9


def test_alike_is_not_agreed_unless_the_tool_says_so():
    searches = [[("search", {"query": query})] for query in QUERIES]
    assert not vote(*searches, min_confidence=0.6).tool_calls
    lenient = search.model_copy(update={"metadata": {"free_text": ["query"]}})
    reply = vote(*searches, [TIME], tools=[lenient, clock], min_confidence=0.6, max_support=2)
    assert (calls(reply), decision(reply)["confidence"]) == ([("search", {"query": QUERIES[2]})], pytest.approx(0.8))


@pytest.mark.parametrize(
    "rule", [{"min_confidence": 0.7}, {"min_margin": 0.5}, {"max_support": 1}, {"max_entropy": 0.1}]
)
def test_a_threshold_holds_back_a_disputed_call(rule):
    reply = vote([ANN], [ANN], [BOB], **rule)
    assert (reply.tool_calls, decision(reply)["status"]) == ([], "undecided")
    assert decision(reply)["tool_calls"] == [{"name": "pay", "args": ANN[1]}]
    assert calls(vote([ANN], [ANN], **rule)) == [ANN]


def test_the_quorum_and_raise_undecided_hold():
    with pytest.raises(UndecidedError, match="quorum is 2"):
        vote([ANN], [("steal", {})], quorum=2, raise_undecided=True)


def test_a_vote_for_no_tool_is_decided_by_the_task():
    reply = vote([ANN], "It is 5.", "It is 4.", "Final answer: 4.0", task="number", quorum=4)
    result = decision(reply)
    assert (reply.tool_calls, result["answer"], result["calls"], result["missing"]) == ([], "4", 4, [])
    assert (result["confidence"], result["tool_vote"]["confidence"]) == pytest.approx((2 / 3, 3 / 4))
    assert reply.usage_metadata["total_tokens"] == 40


def test_members_that_wanted_a_tool_lower_the_confidence_in_an_answer():
    assert decision(vote([ANN], "4", "4", task="number"))["confidence"] == pytest.approx(2 / 3)
    assert decision(vote([ANN], "4", "4", task="number", min_confidence=0.9))["status"] == "undecided"


def test_a_cut_reply_is_returned_when_there_is_no_other(server):
    reply = served(server, Reply("It all began", finish="length")).bind_tools(TOOLS).invoke("Go.")
    assert (reply.content, reply.response_metadata["finish_reason"]) == ("It all began", "length")


def test_the_tasks_instruction_does_not_follow_a_tools_result():
    member = does("4")
    history = [
        HumanMessage("When?"),
        AIMessage("", tool_calls=[{"name": "clock", "args": {}, "id": "abcdefghi"}]),
        ToolMessage("noon", tool_call_id="abcdefghi"),
    ]
    ChatEnsemble(models=[member], task="number").bind_tools(TOOLS).invoke(history)
    asked, *steps = member.seen[0]["messages"]
    assert asked.text.startswith("When?\n") and [step.type for step in steps] == ["ai", "tool"]


def test_fitted_and_adaptive_ensembles_ask_everyone_and_count_plain_shares():
    records = number_records(200, {"a": 0.9, "b": 0.7, "c": 0.7})
    fitted = team([BOB], [ANN], [ANN], task="number").fit(records, method="vote", adaptive=True, progress=False)
    for llm in (fitted, team([BOB], [ANN], [ANN], task="number", adaptive=True)):
        reply = llm.bind_tools(TOOLS).invoke("Go.")
        assert (calls(reply), decision(reply)["calls"]) == ([ANN], 3)
        assert decision(reply)["confidence"] == pytest.approx(2 / 3)
    assert decision(vote("4", "4", "5", task="number", adaptive=True))["answer"] == "4"


@pytest.mark.parametrize(
    ("choice", "made", "sent", "offered"),
    [
        *((choice, [], None, 3) for choice in (None, "auto", False, {"type": "auto"})),
        *((choice, [ANN], "required", 3) for choice in ("any", "required", True, {"type": "any"})),
        ("none", [], "none", 3),
        ("clock", [TIME], "required", 1),
        ({"type": "function", "function": {"name": "clock"}}, [TIME], "required", 1),
        ({"type": "tool", "name": "clock"}, [TIME], "required", 1),
        (
            {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [{"name": "clock"}]}},
            [TIME],
            "required",
            1,
        ),
    ],
)
def test_every_tool_choice_is_sent_and_enforced(server, choice, made, sent, offered):
    replies = [Reply(calls=[ANN])] * 2 + [Reply(calls=[TIME])] + ["Hello."] * 3
    assert calls(served(server, *replies).bind_tools(TOOLS, tool_choice=choice).invoke("Go.")) == made
    assert {(call.param("tool_choice"), len(call.param("tools"))) for call in server.calls} == {(sent, offered)}


def test_none_overrules_a_majority_of_calls():
    assert vote([ANN], [ANN], "Hello.", choice="none").content == "Hello."


def test_without_parallel_calls_only_the_first_counts(server):
    llm = served(server, Reply(calls=[ANN, BOB])).bind_tools(TOOLS, parallel_tool_calls=False)
    assert (calls(llm.invoke("Go.")), server.calls[0].param("parallel_tool_calls")) == ([ANN], False)


@pytest.mark.parametrize("refused", ["tool_choice", "parallel_tool_calls"])
def test_a_refused_tool_setting_is_left_out(server, refused):
    server.refuses = [refused]
    llm = served(server, Reply(calls=[ANN])).bind_tools(TOOLS, tool_choice="any", parallel_tool_calls=False)
    assert [calls(llm.invoke("Go.")) for _ in range(2)] == [[ANN]] * 2
    assert len(server.calls) == 3


@pytest.mark.parametrize(
    "refusal",
    [
        Fault(400, "registry.ollama.ai/library/gemma:2b does not support tools"),
        Fault(400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'),
        Fault(500, "tools param requires --jinja flag"),
        Fault(404, "No endpoints found that support tool use."),
        Fault(400, "Unsupported parameter: 'tools' is not supported with this model."),
    ],
)
def test_a_server_without_tools_is_named_once_and_sits_out(server, refusal):
    llm = served(server, "4", Reply("4", calls=[ANN]))
    server.faults = lambda call: refusal if call.model == "m0" and call.param("tools") else None
    with pytest.warns(ToplaWarning, match="m0 sits out") as warned:
        replies = [llm.bind_tools(TOOLS).invoke("Go.") for _ in range(3)]
    assert [one.category for one in warned].count(ToplaWarning) == 1
    assert (calls(replies[2]), decision(replies[2])["missing"]) == ([ANN], ["m0"])
    assert [call.model for call in server.calls].count("m0") == 1
    assert decision(llm.invoke("Go."))["missing"] == []


def test_one_bad_schema_does_not_bench_a_member(server):
    server.faults = [Fault(400, "Invalid 'tools[0].function.name': unsupported characters.")]
    llm = served(server, Reply(calls=[ANN])).bind_tools(TOOLS)
    with pytest.raises(EnsembleError, match="refused"):
        llm.invoke("Go.")
    assert calls(llm.invoke("Go.")) == [ANN]


def test_other_members_without_tools_sit_out_too(server):
    models = [says("No."), RunnableLambda(str), server.member("old", dialect="ollama"), does([ANN]).with_retry()]
    with pytest.warns(ToplaWarning, match="sits out") as warned:
        assert calls(ChatEnsemble(models=models).bind_tools(TOOLS).invoke("Go.")) == [ANN]
    assert ([one.category for one in warned].count(ToplaWarning), server.calls) == (3, [])
    with pytest.raises(EnsembleError, match="cannot use tools"):
        ChatEnsemble(models=models[:1]).bind_tools(TOOLS).invoke("Go.")
    assert ChatEnsemble(models=models[:1]).bind_tools(TOOLS, tool_choice="none").invoke("Go.").content == "No."


def test_a_members_samples_share_its_vote():
    turns = iter([[BOB]] * 5)
    llm = ChatEnsemble(models=[Member(ToolUser(act=lambda _: next(turns)), k=5), does([ANN]), does([ANN])])
    assert calls(llm.bind_tools(TOOLS).invoke("Go.")) == [ANN]


def test_the_cache_tells_tool_sets_apart():
    llm = team([ANN], [TIME], cache=InMemoryCache())
    assert [calls(llm.bind_tools([tool]).invoke("Go.")) for tool in (pay, clock, pay)] == [[ANN], [TIME], [ANN]]


def function(parameters):
    return {"name": "f", "parameters": parameters}


def test_local_references_are_followed():
    point = {"type": "object", "properties": {"x": {"type": "string", "pattern": r"\p{L}"}, "y": {"default": 1}}}
    tool = function({"properties": {"at": {"$ref": "#/$defs/point"}}, "$defs": {"point": point}})
    result = decision(vote(*([("f", {"at": at})] for at in ({"x": "a"}, {"x": "a", "y": 1.0}, {"x": 3})), tools=[tool]))
    assert (len(result["distribution"]), result["members"]["c"]["unreadable"]) == (1, 1)


def test_a_remote_reference_is_refused_and_not_fetched(server):
    with pytest.raises(UsageError, match="not fetched"):
        team("4").bind_tools([function({"properties": {"a": {"$ref": f"{server.url}/schema.json"}}})])
    assert not server.other_paths


@pytest.mark.parametrize(
    ("tools", "options", "message"),
    [
        (pay, {}, "must be a list"),
        ([3], {}, "cannot use 3 as a tool"),
        ([{"type": "web_search_preview"}], {}, "only function tools"),
        ([function({"type": "thing"})], {}, "not valid JSON Schema"),
        (TOOLS, {"tool_choice": "steal"}, r"\(pay, search, clock\), not 'steal'"),
        (TOOLS, {"tool_choice": ["pay"]}, "tool_choice"),
        ([], {"tool_choice": "any"}, "no tool"),
        (TOOLS, {"top_q": 1}, "top_q"),
        ([search.model_copy(update={"metadata": {"free_text": ["qeury"]}})], {}, "qeury"),
    ],
)
def test_a_mistake_gets_one_line_when_binding(tools, options, message):
    with pytest.raises(UsageError, match=message) as caught:
        team("4").bind_tools(tools, **options)
    assert "\n" not in str(caught.value)
