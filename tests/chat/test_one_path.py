"""What holds alike for every kind of call, and for every helper."""

import asyncio

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler, UsageMetadataCallbackHandler
from langchain_core.load import dumps
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import BaseTool
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler

from tests.servers import ScriptedServer
from tests.support import read_jsonl, says
from topla_lc import ChatEnsemble, EnsembleError, Task, decision_of


def numbers(*replies, **settings):
    members = [says(reply, name=name) for name, reply in zip("abcdefg", replies, strict=False)]
    return ChatEnsemble(models=members, task="number", **settings)


class Events(BaseCallbackHandler):
    def __init__(self):
        self.heard = []

    def on_chat_model_start(self, *_, **__):
        self.heard.append("start")

    def on_custom_event(self, name, data, **_):
        self.heard.append(data["stage"])

    def on_llm_end(self, *_, **__):
        self.heard.append("end")

    def on_llm_error(self, *_, **__):
        self.heard.append("error")


@pytest.mark.parametrize("way", ["invoke", "check", "acheck", "check in a chain"])
def test_callbacks_hear_of_a_check_as_of_a_reply(way):
    llm, handlers = numbers("4", "4"), [Events(), UsageMetadataCallbackHandler(), RunCollectorCallbackHandler()]
    config = {"callbacks": handlers}
    {
        "invoke": lambda: llm.invoke("2 + 2?", config),
        "check": lambda: llm.check("2 + 2?", "5", config),
        "acheck": lambda: asyncio.run(llm.acheck("2 + 2?", "5", config)),
        "check in a chain": lambda: RunnableLambda(lambda reply: llm.check("2 + 2?", reply)).invoke("5", config),
    }[way]()
    events, usage, collector = handlers
    assert events.heard == ["start", "asking", "replied", "replied", "end"]
    assert usage.usage_metadata["topla-ensemble"]["total_tokens"] == 20
    (run,) = collector.traced_runs
    run = run.child_runs[0] if way == "check in a chain" else run
    assert sorted(child.name for child in run.child_runs) == ["a", "b"]


def test_a_check_that_no_member_answers_is_an_error_to_callbacks_and_in_the_log(tmp_path):
    llm, events = numbers(RuntimeError("down"), log=tmp_path / "log.jsonl"), Events()
    with pytest.raises(EnsembleError):
        llm.check("2 + 2?", "4", {"callbacks": [events]})
    assert events.heard[-1] == "error"
    assert [line["decision"]["status"] for line in read_jsonl((tmp_path / "log.jsonl").read_text())] == ["error"]


def test_a_check_is_neither_cached_nor_refused():
    llm = numbers("4", "5", cache=InMemoryCache(), min_confidence=0.9, raise_undecided=True)
    assert [llm.check("2 + 2?", reply)["confidence"] for reply in ("4", "7", "")] == [0.5, 0.0, 0.0]
    assert len(llm.models[0].prompts) == 3


async def test_the_ensembles_own_reply_to_a_check_stays_out_of_a_stream_of_events():
    llm = numbers("4", "4")

    async def checked(reply):
        return await llm.acheck("2 + 2?", reply)

    kinds = [event["event"] async for event in RunnableLambda(checked).astream_events("5")]
    assert "on_chat_model_end" in kinds and "on_chat_model_stream" not in kinds


def test_a_tools_key_stays_out_of_the_trace_of_a_check():
    class Search(BaseTool):
        name: str = "search"
        description: str = "Searches."
        api_key: str

        def _run(self, query: str):
            return ""

    collector = RunCollectorCallbackHandler()
    with ScriptedServer("Hello.") as server:
        llm = ChatEnsemble(models=[server.member()])
        llm.check("Greet me.", "Hello.", {"callbacks": [collector]}, tools=[Search(api_key="a-secret")])
    (run,) = collector.traced_runs
    assert "a-secret" not in repr(vars(run)) + dumps(run.extra)


def test_a_check_does_not_explore():
    llm = numbers(*["4"] * 7, adaptive=True, explore=1.0)
    assert (llm.check("2 + 2?", "4")["calls"], decision_of(llm.invoke("2 + 2?"))["calls"]) == (3, 7)


@pytest.mark.filterwarnings("ignore::topla_lc.ToplaWarning")
def test_a_tasks_error_is_listed_once_when_a_log_is_replayed(tmp_path):
    class Whole(Task):
        def read(self, reply):
            return str(int(reply))

    llm = ChatEnsemble(models=[says("four", name="a"), says("4", name="b")], task=Whole(), log=tmp_path / "log.jsonl")
    llm.invoke("2 + 2?")
    (replayed,) = llm.predict(tmp_path / "log.jsonl", progress=False)
    assert len(replayed["members"]["a"]["errors"]) == 1


def test_a_decision_lists_only_the_members_that_were_asked():
    llm = numbers(*["4"] * 7, adaptive=True)
    live = decision_of(llm.invoke("2 + 2?"))
    asked = [member.name for member in llm.models if member.prompts]
    assert list(live["members"]) == asked == ["a", "b", "c"]
    (replayed,) = llm.predict([{"outputs": {name: {"samples": ["4"]} for name in llm.team}}], progress=False)
    assert list(replayed["members"]) == asked and not replayed["missing"]


@pytest.mark.filterwarnings("ignore::topla_lc.ToplaWarning")
def test_a_member_that_was_asked_and_failed_is_listed():
    decision = decision_of(numbers(RuntimeError("down"), *["4"] * 6, adaptive=True).invoke("2 + 2?"))
    assert decision["members"]["a"]["errors"] and decision["missing"] == ["a"]


@pytest.mark.parametrize(("own", "sent"), [(None, 20), (90, 90)])
def test_a_copys_limit_holds_for_the_fuser_unless_it_has_its_own(own, sent):
    with ScriptedServer(lambda call: f"Words of {call.model}.") as server:
        fuser = server.member("f", max_tokens=own)
        llm = ChatEnsemble(models=[server.member("a"), server.member("b")], fuser=fuser, max_tokens=50)
        assert llm.model_copy(update={"max_tokens": 20}).invoke("Say something.").content == "Words of f."
        (body,) = (call.body for call in server.calls if call.model == "f")
    assert body.get("max_tokens", body.get("max_completion_tokens")) == sent


def test_a_users_task_may_use_any_plain_word_as_an_attribute():
    class Verdict(Task):
        def __init__(self):
            for word in ("request", "split", "join", "grade", "grader", "show", "features", "verifying", "counting"):
                setattr(self, word, word)

        def read(self, reply):
            return reply

    llm = ChatEnsemble(
        models=[says("no"), says("no"), says("yes")], task=Verdict(), verifier=lambda _, one: one != "no"
    )
    assert llm.invoke("Is it safe?").content == "yes"
