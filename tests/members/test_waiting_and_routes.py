"""Rate limits that take long, failures that cost nothing, and the settings that move a call to the Responses API."""

import time

import pytest
from langchain_core.rate_limiters import InMemoryRateLimiter

from tests.members.test_routes import WEATHER
from tests.servers import Fault, Reply
from tests.support import Scripted, decision, says
from topla_lc import ChatEnsemble, Member

pytestmark = [pytest.mark.filterwarnings("ignore::topla_lc.ToplaWarning"), pytest.mark.usefixtures("no_backoff")]
ROWS = [{"question": f"Question {n}."} for n in range(20)]


@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: model.bind(top_p=0.9)])
def test_waiting_for_a_models_own_limiter_uses_up_no_timeout(wrap):
    class Counting(InMemoryRateLimiter):
        def acquire(self, **options):
            turns.append(1)
            return super().acquire(**options)

    turns, limiter = [], Counting(requests_per_second=10, check_every_n_seconds=0.01)
    llm = ChatEnsemble(models=[wrap(Scripted(reply=lambda _: "4", rate_limiter=limiter))], task="number", timeout=1)
    assert [one["answer"] for one in llm.predict(ROWS, progress=False)] == ["4"] * len(ROWS)
    assert len(turns) == len(ROWS)


def test_retries_start_anew_when_a_rate_limit_serves_another_call(server):
    def refuse(call):
        if "first" not in call.prompt:
            return None
        refusals.append(call)
        if len(refusals) == 3:
            llm.invoke("second")
        return Fault(429, "Rate limit reached") if len(refusals) <= 5 else None

    refusals, server.reply, server.faults = [], "4", refuse
    llm = ChatEnsemble(models=[server.member(retries=2)], task="number")
    assert decision(llm.invoke("first"))["answer"] == "4"


def test_the_time_that_refusals_take_uses_up_no_timeout(server):
    def refuse(call):
        time.sleep(0.4)
        return Fault(429, "Rate limit reached") if call.number < 5 else None

    server.reply, server.faults = "4", refuse
    llm = ChatEnsemble(models=[server.member(retries=5, timeout=2)], task="number")
    assert decision(llm.invoke("q"))["answer"] == "4"


def test_a_quota_that_only_its_code_names_is_not_retried(server):
    server.reply = Fault(429, "No more.", "quota_exceeded")
    ChatEnsemble(models=[server.member(), says("4")], task="number").invoke("q")
    assert len(server.calls) == 1


def test_a_member_that_fails_at_once_does_not_use_up_a_cost_limit():
    models = [Member(one, price=(3, 15)) for one in (says("4"), says(TypeError("no key is set")))]
    made = ChatEnsemble(models=models, task="number").predict(ROWS, max_cost=0.5, progress=False)
    assert [one["answer"] for one in made] == ["4"] * len(ROWS)


@pytest.mark.parametrize(
    "params",
    [
        {"reasoning_effort": "low", "reasoning_summary": "auto"},
        {"reasoning_effort": "low", "reasoningSummary": "auto"},
    ],
)
def test_commentary_is_left_out_whatever_chose_the_route(server, params):
    server.reply = Reply("42", commentary="42")
    reply = ChatEnsemble(models=[server.member("gpt-6-luna", params=params)], task="number").invoke("q")
    assert ([call.dialect for call in server.calls], reply.text) == (["responses"], "42")


def test_tools_are_not_strict_when_the_body_chose_the_route(server):
    member = server.member("gpt-6-luna", params={"extra_body": {"reasoning_effort": "low"}})
    ChatEnsemble(models=[member]).bind_tools([WEATHER]).invoke("q")
    assert [(call.dialect, call.body["tools"][0]["strict"]) for call in server.calls] == [("responses", False)]
