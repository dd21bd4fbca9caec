"""When no sample is valid, the members are told the error and asked once more."""

import json
import threading

import pytest
from langchain_core.callbacks import get_usage_metadata_callback

from tests.chat.agents.test_tracing import Watcher
from tests.servers import PATIENCE, Fault, Reply
from tests.support import Scripted, decision, read_jsonl, says, write_jsonl
from topla_lc import BudgetError, ChatEnsemble, Member, Task, ToplaWarning

ROWS = [{"question": f"Order {n}"} for n in range(4)]
A_DOLLAR_A_REQUEST = (1e5, 0)


class Quantity(Task):
    def read(self, reply):
        return reply if reply.isdigit() else None

    def validation_error(self, sample):
        return f"qty: {sample.text!r} is not a whole number" if sample.finish == "stop" else None


def mending(first, second, **settings):
    return Scripted(reply=lambda last: second if "not valid" in last else first, **settings)


def served(call):
    return "4" if "qty: 'four'" in call.prompt else "four"


@pytest.mark.parametrize("way", ["invoke", "ainvoke", "stream", "astream"])
async def test_each_member_gets_its_own_reply_and_error_and_both_rounds_are_counted(server, way):
    server.reply, own = served, mending("many", "4", name="own")
    llm = ChatEnsemble(models=[server.member(k=2), Member(own, system="Count.")], task=Quantity())
    config = {"callbacks": [watcher := Watcher()]}
    with get_usage_metadata_callback() as counter:
        match way:
            case "invoke":
                reply = llm.invoke("How many?", config)
            case "ainvoke":
                reply = await llm.ainvoke("How many?", config)
            case "stream":
                [reply] = llm.stream("How many?", config)
            case "astream":
                [reply] = [chunk async for chunk in llm.astream("How many?", config)]
    made = decision(reply)
    assert (reply.content, made["calls"], made["rounds"], made["members"]["scripted"]["answers"]) == (
        "4",
        6,
        2,
        ["4"] * 2,
    )
    assert [call.n for call in server.calls] == [2, 2]
    assert [message.text.split("\n")[0] for message in own.prompts[1][0]] == [
        "Count.",
        "How many?",
        "many",
        "That reply is not valid: qty: 'many' is not a whole number",
    ]
    assert reply.usage_metadata["total_tokens"] == counter.usage_metadata["topla-ensemble"]["total_tokens"] == 2 * 30
    assert [one["stage"] for one in watcher.heard if "members" in one] == ["asking", "asking_again"]


def test_a_second_failure_is_the_last_and_the_reason_names_the_field():
    models = [mending("a", "b"), mending("a", "c"), mending("a", "c")]
    made = decision(ChatEnsemble(models=models, task=Quantity()).invoke("q"))
    assert (made["status"], [len(model.prompts) for model in models]) == ("undecided", [2] * 3)
    assert made["reason"].endswith("qty: 'c' is not a whole number")


def test_one_valid_sample_is_enough():
    made = decision(ChatEnsemble(models=[mending("a", "5"), says("4")], task=Quantity()).invoke("q"))
    assert (made["answer"], made["calls"], made["rounds"]) == ("4", 2, 1)


def test_a_task_without_validation_errors_is_not_asked_again():
    assert decision(ChatEnsemble(models=[says("Hm.")], task="number").invoke("q"))["calls"] == 1


@pytest.mark.filterwarnings("ignore::topla_lc.ToplaWarning")
def test_refusals_failures_and_recordings_are_not_asked_again(server, tmp_path):
    server.reply = lambda call: Fault(400) if call.model == "down" else Reply("No.", finish="content_filter")
    path = write_jsonl(tmp_path / "r.jsonl", [{"question": "q", "outputs": {"m": {"samples": ["four"]}}}])
    models = [server.member("down"), server.member("shy"), f"recording:{path}#m", mending("a", "4")]
    made = decision(ChatEnsemble(models=models, task=Quantity()).invoke("q"))
    assert (made["answer"], made["calls"], len(server.calls)) == ("4", 4, 2)
    [replayed] = ChatEnsemble.from_records(path, task=Quantity()).predict(path, progress=False)
    assert replayed["calls"] == 1 and "qty: 'four'" in replayed["reason"]


def test_both_tries_share_the_deadline_and_a_lost_second_try_leaves_the_first():
    release = threading.Event()
    slow = Scripted(reply=lambda last: release.wait(PATIENCE) and "" if "not valid" in last else "a", name="slow")
    with pytest.warns(ToplaWarning, match="slow failed.*deadline"):
        made = decision(ChatEnsemble(models=[slow, mending("a", "4")], task=Quantity(), deadline=1).invoke("q"))
    release.set()
    assert (made["answer"], made["calls"], made["members"]["slow"]["answers"]) == ("4", 3, [None])


def test_with_adaptive_asking_it_follows_the_last_round():
    models = [mending("a", "4") for _ in range(5)]
    made = decision(ChatEnsemble(models=models, task=Quantity(), adaptive=True).invoke("q"))
    assert (made["answer"], made["calls"], [len(model.prompts) for model in models]) == ("4", 10, [2] * 5)


def test_a_members_prompt_runs_once_and_does_not_rewrite_the_error():
    runs, model = [], mending("a", "4")
    member = Member(model, name="m", prompt=lambda messages: runs.append(1) or messages[-1].text.upper())
    assert ChatEnsemble(models=[member], task=Quantity()).invoke("q").content == "4"
    assert (len(runs), [message.text for message in model.prompts[1][0][:2]]) == (1, ["Q", "a"])


@pytest.mark.parametrize("adaptive", [False, True])
def test_a_long_run_keeps_both_tries_and_a_rerun_pays_nothing(server, tmp_path, adaptive):
    def predicted(**limit):
        llm = ChatEnsemble(models=[server.member(price=A_DOLLAR_A_REQUEST)], task=Quantity(), adaptive=adaptive)
        rows = llm.predict(ROWS, samples=tmp_path / "kept.db", progress=False, **limit)
        return [(row["answer"], row["calls"], row["cost"]) for row in rows]

    server.reply = served
    assert predicted() == predicted(max_cost=0) == [("4", 2, 2)] * 4
    assert len(server.calls) == 8


def test_second_tries_are_held_to_the_budget_and_resumed(server, tmp_path):
    server.reply, out = served, tmp_path / "records.jsonl"
    llm = ChatEnsemble(models=[server.member(price=A_DOLLAR_A_REQUEST)], task=Quantity())
    for limit, paid in ((1.5, 1), (3, 4)):
        with pytest.raises(BudgetError):
            llm.collect(ROWS, out, max_cost=limit, progress=False)
        assert len(server.calls) <= paid
    llm.collect(ROWS, out, progress=False)
    recorded = [row["outputs"]["scripted"] for row in read_jsonl(out.read_text())]
    assert ([(one["samples"], one["cost"]) for one in recorded], len(server.calls)) == ([(["4"], 2)] * 4, 8)


def test_another_error_is_another_request(server, tmp_path):
    class Stricter(Quantity):
        def validation_error(self, sample):
            return "qty: write digits"

    server.reply = served
    for task, answer, calls in ((Quantity(), "4", 2), (Stricter(), None, 3), (Quantity(), "4", 3)):
        llm = ChatEnsemble(models=[server.member()], task=task)
        [row] = llm.predict(ROWS[:1], samples=tmp_path / "kept.db", progress=False)
        assert (row["answer"], len(server.calls)) == (answer, calls)


def test_every_call_gets_the_error_as_its_result(server):
    amount = {"type": "object", "properties": {"amount": {"type": "number"}}, "required": ["amount"]}
    server.reply = Reply(calls=[("pay", {"amount": "x"}), ("", "{broken"), ("pay", "[1]")])
    ChatEnsemble(models=[server.member()]).bind_tools([{"name": "pay", "parameters": amount}]).invoke("q")
    _, turn, *results = server.calls[1].body["messages"]
    made = [(call["function"]["name"], json.loads(call["function"]["arguments"])) for call in turn["tool_calls"]]
    assert made == [("pay", {"amount": "x"}), ("unknown", {}), ("pay", {})]
    assert [result["tool_call_id"] for result in results] == [call["id"] for call in turn["tool_calls"]]
    assert all("not valid" in result["content"] and "amount" in result["content"] for result in results)
