import asyncio
import json
import math
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler, get_usage_metadata_callback
from langchain_core.globals import set_llm_cache
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda

from tests.servers import HANG, PATIENCE, Fault, Reply, ScriptedServer
from tests.support import Scripted, decision, number_records, says, write_jsonl
from topla_lc import ChatEnsemble, EnsembleError, Member, Task, ToplaWarning, UsageError

FRUIT = ["apple", "pear", "plum"]


def two_against_one(**settings):
    models = [says("Final answer: 7"), says("Three fours.\nFinal answer: 12.0"), says(r"\boxed{12}")]
    return ChatEnsemble(models=models, task="number", **settings)


@pytest.fixture
def global_cache():
    set_llm_cache(InMemoryCache())
    yield
    set_llm_cache(None)


def test_the_majority_wins_and_a_real_reply_speaks_for_it():
    reply = two_against_one().invoke("3 * 4?")
    result = decision(reply)
    assert reply.content == "Three fours.\nFinal answer: 12.0"
    assert (result["status"], result["answer"], result["calls"], result["cost"]) == ("answered", "12", 3, None)
    assert result["confidence"] == pytest.approx(2 / 3)
    assert result["distribution"] == pytest.approx({"12": 2 / 3, "7": 1 / 3})
    assert result["entropy"] == pytest.approx(math.log(3) - 2 / 3 * math.log(2))
    assert list(result["members"]) == ["Scripted", "Scripted#2", "Scripted#3"]
    assert json.loads(json.dumps(result, allow_nan=False)) == result


async def test_every_way_of_calling_gives_the_same_decision():
    llm = two_against_one()
    streamed, astreamed = list(llm.stream("q")), [chunk async for chunk in llm.astream("q")]
    replies = [
        llm.invoke("q"),
        await llm.ainvoke("q"),
        *llm.batch(["q", "q"]),
        *await llm.abatch(["q", "q"]),
        sum(streamed[1:], streamed[0]),
        sum(astreamed[1:], astreamed[0]),
    ]
    seen = {(r.text, decision(r)["answer"], decision(r)["calls"], r.usage_metadata["total_tokens"]) for r in replies}
    assert seen == {("Three fours.\nFinal answer: 12.0", "12", 3, 30)}


def test_members_count_equally_whatever_their_k():
    llm = ChatEnsemble(models=[Member(says("1"), k=9), says("2"), says("2")], task="number")
    assert decision(llm.invoke("q"))["distribution"] == pytest.approx({"2": 2 / 3, "1": 1 / 3})


def test_unreadable_replies_lower_a_members_mass_and_are_counted():
    cut = AIMessage("First take 4", response_metadata={"finish_reason": "length"})
    llm = ChatEnsemble(models=[says("5", "", cut, "no idea", name="a"), says("6", name="b")], task="number", k=4)
    result = decision(llm.invoke("q"))
    assert result["distribution"] == pytest.approx({"6": 0.8, "5": 0.2})
    assert result["members"]["a"]["unreadable"] == 3
    assert result["members"]["a"]["unreadable_because"] == {"empty": 1, "cut_off": 1, "unreadable": 1}


def test_with_no_readable_reply_it_is_undecided():
    reply = ChatEnsemble(models=[says("hmm"), says("")], task="number").invoke("q")
    assert (decision(reply)["status"], decision(reply)["answer"]) == ("undecided", None)
    assert reply.content.startswith("Undecided")


def test_a_tie_goes_to_the_earlier_member_and_not_to_option_a():
    result = decision(ChatEnsemble(models=[says("C"), says("A")], task="choice", choices=FRUIT).invoke("q"))
    assert (result["answer"], result["letter"], result["confidence"]) == ("plum", "C", 0.5)


def test_choices_can_come_with_the_call_and_reach_the_prompt():
    member = says("Answer: B")
    llm = ChatEnsemble(models=[member], task="choice")
    messages = [SystemMessage("Be brief."), HumanMessage("Which is green?")]
    assert decision(llm.invoke(messages, choices=FRUIT, stop=["END"]))["answer"] == "pear"
    (system, user), stop, _ = member.prompts[0]
    assert (system.text, stop, messages[1].text) == ("Be brief.", ["END"], "Which is green?")
    assert user.text.startswith("Which is green?") and "B. pear" in user.text and "step by step" in user.text
    with pytest.raises(UsageError, match="needs its options"):
        llm.invoke("q")


def test_text_returns_the_most_central_reply_and_leaves_the_prompt_alone():
    replies = ["bananas are yellow", "the cat sat down", "the cat sat on the mat", "a dog lay on the mat"]
    members = [says(reply) for reply in replies]
    assert ChatEnsemble(models=members).invoke("q").content == "the cat sat on the mat"
    assert members[0].prompts[0][0][0].content == "q"


def test_cut_text_is_used_only_when_no_reply_is_whole():
    cut = AIMessage("It all began", response_metadata={"finish_reason": "length"})
    assert ChatEnsemble(models=[says(cut), says(cut), says("Done.")]).invoke("q").content == "Done."
    reply = ChatEnsemble(models=[says(cut)]).invoke("q")
    assert (reply.content, reply.response_metadata["finish_reason"]) == ("It all began", "length")


def test_a_users_own_task():
    class Parity(Task):
        def read(self, reply):
            return ("even", "odd")[int(reply) % 2] if reply.isdigit() else None

    result = decision(ChatEnsemble(models=[says("3"), says("4"), says("5")], task=Parity()).invoke("q"))
    assert result["answer"] == "odd"


@pytest.mark.parametrize("asynchronous", [False, True])
def test_all_calls_of_a_question_are_in_flight_together(asynchronous):
    barrier = threading.Barrier(15, timeout=PATIENCE)
    llm = ChatEnsemble(models=[Scripted(reply=lambda _: str(barrier.wait() * 0)) for _ in range(3)], task="number", k=5)
    assert decision(asyncio.run(llm.ainvoke("q")) if asynchronous else llm.invoke("q"))["calls"] == 15


async def test_an_async_member_runs_on_its_callers_loop():
    loop = asyncio.get_running_loop()

    async def answer(_):
        return "1" if asyncio.get_running_loop() is loop else "0"

    assert decision(await ChatEnsemble(models=[RunnableLambda(answer)], task="number").ainvoke("q"))["answer"] == "1"


def test_it_works_in_a_chain_and_from_threads():
    echo = Scripted(reply=lambda prompt: prompt.split()[1])
    chain = ChatPromptTemplate([("user", "Repeat {n}")]) | ChatEnsemble(models=[echo], task="number", k=2)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map((chain | StrOutputParser()).invoke, [{"n": n} for n in range(40)])) == list(
            map(str, range(40))
        )


@pytest.mark.usefixtures("no_garbage")
def test_the_others_decide_without_a_failed_member_and_it_is_named_once():
    llm = ChatEnsemble(models=[says(RuntimeError("down"), name="a"), says("4", name="b")], task="number")
    with pytest.warns(ToplaWarning, match="a failed") as warned:
        results = [decision(llm.invoke("q")) for _ in range(3)]
    assert len(warned) == 1
    assert (results[2]["answer"], results[2]["missing"]) == ("4", ["a"])
    assert results[2]["members"]["a"]["errors"] == ["RuntimeError: down"]


def test_total_failure_holds_every_cause():
    llm = ChatEnsemble(models=[says(RuntimeError("down"), name="a"), says(KeyError("gone"), name="b")])
    with pytest.raises(EnsembleError, match=r"a: RuntimeError: down; b: KeyError") as caught:
        llm.invoke("q")
    assert isinstance(caught.value.causes["b"][0].__cause__, KeyError)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_a_quorum_counts_replies_and_votes():
    with pytest.raises(EnsembleError, match="quorum is 2"):
        ChatEnsemble(models=[says("4"), says(RuntimeError())], task="number", quorum=2).invoke("q")
    too_few_votes = ChatEnsemble(models=[says("4"), says("no idea")], task="number", quorum=2).invoke("q")
    assert decision(too_few_votes)["status"] == "undecided"


@pytest.mark.parametrize(("settings", "cause"), [({"deadline": 3}, "deadline"), ({"timeout": 3}, "timeout")])
def test_a_hanging_member_is_given_up_and_its_call_is_closed(settings, cause):
    with ScriptedServer(lambda call: HANG if call.model == "stuck" else "4") as server, pytest.warns(ToplaWarning):
        llm = ChatEnsemble(models=[server.member("stuck"), server.member("fine")], task="number", **settings)
        result = decision(llm.invoke("q"))
        server.wait_until(lambda: server.in_flight == 0)
    assert (result["answer"], result["missing"]) == ("4", ["stuck"])
    assert cause in result["members"]["stuck"]["errors"][0]


async def test_cancelling_stops_the_calls():
    with ScriptedServer(HANG, n="ignored") as server:
        llm = ChatEnsemble(models=[server.member(dialect="anthropic", max_concurrency=2)], k=6)
        call = asyncio.create_task(llm.ainvoke("q"))
        await asyncio.to_thread(server.wait_until, lambda: server.in_flight == 2)
        call.cancel()
        await asyncio.to_thread(server.wait_until, lambda: server.in_flight == 0)
        server.reply = "4"
        await llm.ainvoke("q")
    assert len(server.calls) == 2 + 6


async def test_a_members_limit_holds_across_a_batch():
    with ScriptedServer("4", delay=0.02) as server:
        llm = ChatEnsemble(models=[server.member(max_concurrency=3)], task="number")
        await llm.abatch([f"q{n}" for n in range(30)])
    assert (len(server.calls), server.peak_concurrency <= 3) == (30, True)


def test_a_wrong_name_fails_before_anything_is_bought():
    with ScriptedServer() as server, pytest.raises(UsageError, match="no-such-model"):
        ChatEnsemble(models=[server.member(), "no-such-model"]).invoke("q")
    assert not server.calls


def test_letter_logprobs_are_one_call_and_meet_samples_in_one_ballot():
    with ScriptedServer(Reply("A", logprobs=[{"A": 0.6, "B": 0.4}])) as server:
        llm = ChatEnsemble(models=[server.member(), says("B", "B", "B", "C")], task="choice", choices=FRUIT, k=4)
        result = decision(llm.invoke("q"))
    assert result["distribution"] == pytest.approx({"pear": 0.575, "apple": 0.3, "plum": 0.125}, abs=1e-3)
    assert (len(server.calls), result["calls"]) == (1, 5)


def test_tokens_and_cost_are_counted_once():
    with ScriptedServer("4", faults=[Fault(500)]) as server, get_usage_metadata_callback() as counted:
        models = [server.member(price=(1e6, 2e6)), Member(says("4"), price=(1e6, 0))]
        chain = RunnableLambda(str) | ChatEnsemble(models=models, task="number", k=3)
        result = decision(chain.invoke("q"))
    totals = [sum(usage[key] for usage in counted.usage_metadata.values()) for key in ("input_tokens", "output_tokens")]
    assert totals == [10 + 3 * 7, 3 * 5 + 3 * 3]
    assert result["cost"] == pytest.approx(10 + 2 * 15 + 21)


@pytest.mark.parametrize(
    "wrap", [lambda m: m, lambda m: m.bind(), lambda m: m | StrOutputParser(), lambda m: m.with_retry()]
)
def test_langchains_cache_does_not_make_samples_copies(global_cache, wrap):
    llm = ChatEnsemble(models=[Member(wrap(says("1", "2", "3")), max_concurrency=1)], task="number", k=3)
    assert set(decision(llm.invoke("q"))["distribution"]) == {"1", "2", "3"}


def test_a_members_fixed_seed_does_not_make_samples_copies():
    member = Scripted(reply=lambda _: "1", seed=40)
    ChatEnsemble(models=[member], k=3).invoke("q")
    assert (sorted(seed for *_, seed in member.prompts), member.seed) == ([40, 41, 42], 40)


def test_ensembles_share_no_cache_entry(global_cache):
    with ScriptedServer(lambda call: call.model) as server:
        ensembles = [ChatEnsemble(models=[server.member(model, name="m")]) for model in ("one", "two", "one")]
        assert [llm.invoke("q").content for llm in ensembles] == ["one", "two", "one"]
    assert len(server.calls) == 2


def test_a_recording_is_a_member(tmp_path):
    path = write_jsonl(tmp_path / "r.jsonl", number_records(3, {"a": 1.0}, k=2))
    llm = ChatEnsemble(models=[f"recording:{path}#a"], task="number", k=2)
    assert decision(llm.invoke("What is 2 plus 1?"))["members"]["a"]["answers"] == ["3", "3"]
    with pytest.raises(EnsembleError, match="not in its recording"):
        llm.invoke("Something else?")


def test_no_key_is_shown():
    llm = ChatEnsemble(models=[Member("openai/m", api_key="sk-very-secret", params={"extra_headers": {"x": "sk-too"}})])
    assert "sk-" not in f"{llm!r} {llm.models} {llm.asdict()} {llm.model_dump()} {llm.to_json()}"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"models": []}, "one or more"),
        ({"models": "openai/m"}, "models"),
        ({"models": [3]}, "name or a LangChain runnable"),
        ({"tsak": "number"}, "no option 'tsak'"),
        ({"task": "numbr"}, "unknown task 'numbr'"),
        ({"k": 0}, "k must be"),
        ({"k": 1001}, "1000"),
        ({"models": ["openai/m"] * 257}, "limit is 256"),
        ({"quorum": 2}, "quorum"),
        ({"choices": FRUIT}, "belong to the choice"),
        ({"models": [Member("openai/a", name="x"), Member("openai/b", name="x")]}, "two members"),
        ({"models": [Member(says("1"), temperature=1.0)]}, "on the object itself"),
    ],
)
def test_a_mistake_gets_one_clear_line(settings, message):
    with pytest.raises(UsageError, match=message) as caught:
        ChatEnsemble(**{"models": ["openai/m"], **settings})
    assert "\n" not in str(caught.value)


def test_an_unknown_call_option_is_refused():
    with pytest.raises(UsageError, match="top_q"):
        two_against_one().invoke("q", top_q=1)


async def test_events_stream_the_reply_once_also_from_the_cache(global_cache):
    llm = two_against_one()
    for runnable in (llm, llm, llm.bind(stop=["END"]), two_against_one() | StrOutputParser()):
        events = [event async for event in runnable.astream_events("q") if "chat_model" in event["event"]]
        assert [event["event"].rpartition("_")[2] for event in events] == ["start", "stream", "end"]
        chunk = events[1]["data"]["chunk"]
        assert (chunk.content, decision(chunk)["answer"]) == ("Three fours.\nFinal answer: 12.0", "12")


async def test_a_stream_that_is_left_after_its_chunk_still_reports_its_usage():
    with get_usage_metadata_callback() as counted:
        stream = two_against_one().astream("q")
        await anext(stream)
    assert counted.usage_metadata["topla-ensemble"]["total_tokens"] == 30


async def test_a_handler_that_rejects_the_reply_stops_a_stream_before_its_chunk():
    class Guard(BaseCallbackHandler):
        raise_error = True

        def on_llm_end(self, *_, **__):
            raise PermissionError

    with pytest.raises(PermissionError):
        await anext(two_against_one().astream("q", {"callbacks": [Guard()]}))
