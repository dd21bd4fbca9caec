"""What callbacks hear of a vote: its progress, its members' runs and its spend."""

import asyncio
import threading

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.callbacks import (
    AsyncCallbackHandler,
    BaseCallbackHandler,
    UsageMetadataCallbackHandler,
    get_usage_metadata_callback,
)
from langchain_core.tracers.base import AsyncBaseTracer
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel

from tests.chat.agents.doubles import TOOLS, ToolUser, team, traced_tokens
from tests.servers import HANG, PATIENCE
from tests.support import Scripted, says
from topla_lc import ChatEnsemble, EnsembleError, Member, RunnableEnsemble, ToplaWarning, UndecidedError

WAYS = ["invoke", "ainvoke", "stream", "astream", "events"]


class Total(BaseModel):
    total: int


class Watcher(BaseCallbackHandler):
    def __init__(self, on_event=lambda data: None):
        self.heard, self._on_event = [], on_event

    def on_custom_event(self, name, data, **_):
        assert name == "ensemble_progress"
        self.heard.append(data)
        self._on_event(data)


async def called(way, runnable, value="q", *handlers):
    config = {"callbacks": list(handlers)}
    match way:
        case "invoke":
            return runnable.invoke(value, config)
        case "ainvoke":
            return await runnable.ainvoke(value, config)
        case "stream":
            return list(runnable.stream(value, config))
        case "astream":
            return [chunk async for chunk in runnable.astream(value, config)]
    return [event async for event in runnable.astream_events(value, config)]


def total_of(counter):
    return {name: usage["total_tokens"] for name, usage in counter.usage_metadata.items()}


@pytest.mark.parametrize("way", WAYS)
async def test_a_fast_member_is_reported_and_its_run_ends_while_a_slow_one_works(way):
    heard = threading.Event()
    watcher, tracer = Watcher(lambda data: data.get("member") == "fast" and heard.set()), RunCollectorCallbackHandler()
    slow = Scripted(reply=lambda _: str(heard.wait(PATIENCE)), name="slow")
    await called(way, ChatEnsemble(models=[slow, says("True", name="fast")]), "q", watcher, tracer)
    assert watcher.heard[0] == {"stage": "asking", "round": 1, "done": 0, "total": 2, "members": ["slow", "fast"]}
    assert [(one["stage"], one["member"], one["done"]) for one in watcher.heard[1:]] == [
        ("replied", "fast", 1),
        ("replied", "slow", 2),
    ]
    slow_run, fast_run = tracer.traced_runs[0].child_runs
    assert fast_run.end_time < slow_run.end_time and slow_run.outputs["generations"][0][0]["text"] == "True"


@pytest.mark.parametrize("form", ["plain", "structured", "tools", "agent", "runnables"])
async def test_progress_is_in_the_stream_of_events_before_the_reply(form):
    llm = team(*[[("Total", {"total": 4})] if form == "structured" else "4"] * 2)
    runnable, value = {
        "plain": (llm, "q"),
        "structured": (llm.with_structured_output(Total), "q"),
        "tools": (llm.bind_tools(TOOLS), "q"),
        "agent": (create_agent(llm, TOOLS), {"messages": [("user", "q")]}),
        "runnables": (RunnableEnsemble([str.upper, str.lower]), "q"),
    }[form]
    own = ("ChatEnsemble", "RunnableEnsemble", "ensemble_progress")
    events = [event for event in await called("events", runnable, value) if event["name"] in own]
    assert [event["data"].get("stage") for event in events[:4]] == [None, "asking", "replied", "replied"]
    assert len({event["run_id"] for event in events}) == 1 and events[-1]["event"].endswith("_end")


async def test_a_failure_is_reported_to_an_async_handler_of_the_model_itself():
    class Listener(AsyncCallbackHandler):
        async def on_custom_event(self, name, data, **_):
            heard.append((data["stage"], data.get("error")))

    heard = []
    llm = ChatEnsemble(models=[says(ValueError("down"))], callbacks=[Listener()])
    for way in ("invoke", "ainvoke"):
        with pytest.raises(EnsembleError):
            await called(way, llm)
    assert heard == [("asking", None), ("failed", "ValueError: down")] * 2


def test_adaptive_asking_traces_only_the_calls_that_are_made():
    watcher, tracer = Watcher(), RunCollectorCallbackHandler()
    llm = ChatEnsemble(models=[says(answer) for answer in "4544444"], task="number", adaptive=True, k=2)
    reply = llm.invoke("q", {"callbacks": [watcher, tracer]})
    runs, made = tracer.traced_runs[0].child_runs, reply.response_metadata["ensemble"]
    assert sum(map(traced_tokens, runs)) == 10 * made["calls"] < 140
    assert max(run.metadata["ensemble_round"] for run in runs) == watcher.heard[-1]["round"] == made["rounds"]


class Named(Scripted):
    model: str


def test_each_back_ends_run_has_its_model_prompt_and_tokens(server, local_member):
    hosted = server.member("haiku", "anthropic", name="strict", system="Be strict.", price=(1e6, 0))
    own = Member(Named(reply=lambda _: "4", model="own-7b").with_retry(), name="own")
    tracer = RunCollectorCallbackHandler()
    reply = ChatEnsemble(models=[hosted, own, local_member]).invoke("q", {"callbacks": [tracer]})
    runs = tracer.traced_runs[0].child_runs
    assert [(run.name, run.metadata["ls_provider"], run.metadata["ls_model_name"]) for run in runs] == [
        ("strict", "anthropic", "haiku"),
        ("own", "named", "own-7b"),
        ("local", "hf", local_member.model.removeprefix("hf:")),
    ]
    local_tokens = reply.usage_metadata["total_tokens"] - 25
    assert [traced_tokens(run) for run in runs] == [15, 10, local_tokens] and local_tokens > 0
    assert runs[0].outputs["llm_output"]["cost"] == 10
    assert ["Be strict." in str(run.inputs) for run in runs] == [True, False, False]


class AsyncCollector(AsyncBaseTracer):
    def __init__(self):
        super().__init__()
        self.traced_runs = []

    async def _persist_run(self, run):
        self.traced_runs.append(run)


@pytest.mark.parametrize("collector", [RunCollectorCallbackHandler, AsyncCollector])
@pytest.mark.parametrize("way", ["invoke", "ainvoke", "astream"])
@pytest.mark.parametrize("helper", [{"fuser": says("Both.")}, {"task": "short", "judge": says("no")}])
async def test_a_trace_and_a_counter_each_add_up_to_the_replys_usage(way, helper, collector):
    tracer, counter = collector(), UsageMetadataCallbackHandler()
    reply = await called(way, team("Oslo", "Rome", **helper), way + collector.__name__, tracer, counter)
    spent = (reply[-1] if way == "astream" else reply).usage_metadata["total_tokens"]
    [parent] = tracer.traced_runs
    assert sum(map(traced_tokens, [parent, *parent.child_runs])) == total_of(counter)["topla-ensemble"] == spent > 20


def test_a_tracer_that_sees_no_members_gets_the_total():
    team("x", "y", callbacks=[tracer := RunCollectorCallbackHandler()]).invoke("q")
    assert [traced_tokens(run) for run in tracer.traced_runs] == [20]


def test_other_handlers_get_a_members_model_and_tokens_as_a_chains_output():
    class Listener(BaseCallbackHandler):
        def on_chain_start(self, *_, **__): ...

        def on_chain_end(self, outputs, **_):
            heard.append((outputs["model_name"], outputs["total_tokens"], outputs["replies"][0].usage_metadata))

    heard = []
    ChatEnsemble(models=[Named(reply=lambda _: "4", model="own-7b")]).invoke("q", {"callbacks": [Listener()]})
    assert heard == [("own-7b", 10, None)]


async def test_a_cancelled_call_and_a_deadline_end_their_members_runs(server):
    server.reply, tracer = HANG, RunCollectorCallbackHandler()
    call = asyncio.create_task(ChatEnsemble(models=[server.member()]).ainvoke("q", {"callbacks": [tracer]}))
    await asyncio.to_thread(server.wait_until, lambda: server.calls)
    call.cancel()
    await asyncio.wait([call])
    with pytest.warns(ToplaWarning):
        ChatEnsemble(models=[server.member(), says("4")], deadline=0.5).invoke("q", {"callbacks": [tracer]})
    cancelled, late = (run.child_runs[0] for run in tracer.traced_runs)
    assert "CancelledError" in cancelled.error and "deadline" in late.error


@pytest.mark.parametrize("way", WAYS)
async def test_an_undecided_error_keeps_its_spend(way):
    llm, tracer = team("1", "2", task="number", min_confidence=0.9, raise_undecided=True), RunCollectorCallbackHandler()
    with get_usage_metadata_callback() as counter, pytest.raises(UndecidedError) as caught:
        await called(way, llm, "q", own := UsageMetadataCallbackHandler(), tracer)
    assert total_of(counter) == total_of(own) == {"topla-ensemble": 20}
    assert (
        caught.value.usage_metadata["total_tokens"] == sum(map(traced_tokens, tracer.traced_runs[0].child_runs)) == 20
    )
    assert "UndecidedError" in tracer.traced_runs[0].error


@pytest.mark.parametrize("raises", [False, True])
def test_an_undecided_object_is_counted_once(raises):
    llm = team(*([("Total", {"total": n})] for n in (1, 2)), min_confidence=0.9, raise_undecided=raises)
    with get_usage_metadata_callback() as counter, pytest.raises(UndecidedError):
        llm.with_structured_output(Total).invoke("q")
    assert total_of(counter) == {"topla-ensemble": 20}


def test_the_spend_survives_a_fallback_an_outer_ensemble_and_a_missed_quorum():
    split = team("1", "2", task="number", min_confidence=0.9, raise_undecided=True)
    with get_usage_metadata_callback() as counter:
        split.with_fallbacks([says("3")]).invoke("q")
    assert total_of(counter) == {"topla-ensemble": 20, "scripted": 10}
    with get_usage_metadata_callback() as counter:
        assert ChatEnsemble(models=[split, says("3")]).invoke("q").content == "3"
    assert total_of(counter) == {"topla-ensemble": 30}
    with get_usage_metadata_callback() as counter, pytest.raises(EnsembleError):
        ChatEnsemble(models=[says(ValueError()), says("3")], quorum=2).invoke("q")
    assert total_of(counter) == {"topla-ensemble": 10}


@pytest.mark.parametrize(
    ("amounts", "verdict", "result"),
    [((5, 5, 5), None, "paid 5 to ann"), ((9, 5, 5), "approve", "paid 5 to ann"), ((9, 5, 5), "reject", "rejected")],
)
def test_a_person_is_asked_only_on_disagreement_and_the_vote_is_not_repeated(amounts, verdict, result):
    def paying(amount):
        return ToolUser(act=lambda turns: "Done." if len(turns) > 1 else [("pay", {"to": "ann", "amount": amount})])

    def is_disputed(request):
        return request.state["messages"][-1].response_metadata["ensemble"]["confidence"] < 0.9

    models, thread = list(map(paying, amounts)), {"configurable": {"thread_id": "1"}}
    review = HumanInTheLoopMiddleware({"pay": {"allowed_decisions": ["approve", "reject"], "when": is_disputed}})
    agent = create_agent(ChatEnsemble(models=models), TOOLS, middleware=[review], checkpointer=InMemorySaver())
    state = agent.invoke({"messages": [("user", "Pay Ann.")]}, thread)
    assert ("__interrupt__" in state) == bool(verdict)
    if verdict:
        state = agent.invoke(Command(resume={"decisions": [{"type": verdict}]}), thread)
    assert result in state["messages"][2].text and [len(model.seen) for model in models] == [2] * 3
