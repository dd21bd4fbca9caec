"""Members that are down, slow or rate-limited, seen through the ensemble."""

import asyncio
import re
import threading

import pytest
from langchain_core.exceptions import ContextOverflowError
from langchain_core.runnables import RunnableLambda

from tests.members.test_gate import Service
from tests.servers import HANG, PATIENCE, Fault, ScriptedServer
from tests.support import Scripted, decision, number_records, read_jsonl, says
from topla_lc import ChatEnsemble, EnsembleError, Member, MemberError
from topla_lc.members import breaker
from topla_lc.members.gate import RateLimitError
from topla_lc.pipeline import in_order

pytestmark = [pytest.mark.filterwarnings("ignore::topla_lc.ToplaWarning"), pytest.mark.usefixtures("no_backoff")]


@pytest.fixture(autouse=True)
def probes_by_count(monkeypatch):
    monkeypatch.setattr(breaker, "_SECONDS_BETWEEN_PROBES", 1e6)


def beside(member, **settings):
    return ChatEnsemble(models=[member, says("4", name="fine")], task="number", **settings)


def ask(llm, times=1):
    return [decision(llm.invoke(f"q{n}")) for n in range(times)]


def error_of(made, name="scripted"):
    return made["members"][name]["errors"][0]


def until_it_is_back(llm):
    return next(made for _ in range(500) if not (made := ask(llm)[0])["missing"])


@pytest.mark.parametrize(
    ("fault", "settings"),
    [(Fault(503), {}), (Fault(401), {}), (HANG, {"timeout": 1}), (HANG, {"deadline": 1})],
    ids=["error", "key", "timeout", "deadline"],
)
def test_a_member_that_is_down_is_skipped_and_comes_back(server, fault, settings):
    server.reply, llm = fault, beside(server.member(retries=0), **settings)
    made = ask(llm, 13)
    assert len(server.calls) <= 3
    assert all((one["answer"], one["missing"]) == ("4", ["scripted"]) for one in made)
    assert error_of(made[-1]).startswith("not asked, as it is down") and error_of(made[2]) in error_of(made[-1])
    server.reply = "4"
    assert until_it_is_back(llm)["calls"] == 2


def test_no_question_waits_for_a_probe_and_one_runs_at_a_time(server):
    server.reply, llm = Fault(503), beside(server.member(retries=0))
    ask(llm, 13)
    released = threading.Event()
    server.reply = lambda call: released.wait(PATIENCE) and "4"
    made = ask(llm, 40)
    server.wait_until(lambda: server.in_flight)
    assert (error_of(made[0]).startswith("not waited for"), len(server.calls), server.in_flight) == (True, 4, 1)
    released.set()
    until_it_is_back(llm)


def test_a_quiet_service_probes_by_the_clock(server, monkeypatch):
    server.reply, llm = Fault(503), beside(server.member(retries=0))
    ask(llm, 3)
    monkeypatch.setattr(breaker, "_SECONDS_BETWEEN_PROBES", 0)
    ask(llm)
    server.wait_until(lambda: len(server.calls) == 4)


@pytest.mark.parametrize(
    "fault", [Fault(400, "prompt is too long"), Fault(400, "Roles must alternate"), Fault(400, "content filter")]
)
def test_errors_about_one_question_skip_nobody(server, fault):
    server.reply = fault
    ask(beside(server.member()), 6)
    assert len(server.calls) == 6


@pytest.mark.parametrize(
    ("error", "calls"),
    [(ConnectionError(), 3), (RuntimeError("down"), 3), (ValueError("no JSON"), 6), (ContextOverflowError(), 6)],
)
def test_a_langchain_members_errors_are_told_apart(error, calls):
    ask(beside(model := says(error)), 6)
    assert len(model.prompts) == calls


def test_failures_between_replies_and_those_of_one_question_are_no_outage():
    ask(beside(model := says(RuntimeError(), RuntimeError(), "4")), 9)
    assert len(model.prompts) == 9
    models = [Member(model := says(RuntimeError()), k=4), says("A")]
    ask(ChatEnsemble(models=models, task="choice", choices=list("wxyz"), permute=True), 2)
    assert len(model.prompts) == 8


def test_with_nobody_left_every_question_is_still_asked(server):
    server.reply, llm = Fault(503), ChatEnsemble(models=[server.member(n, retries=0) for n in "ab"], task="number")
    for _ in range(5):
        with pytest.raises(EnsembleError, match="503"):
            llm.invoke("q")
    server.reply = "4"
    assert ask(llm)[0]["missing"] == []


def test_missing_a_short_deadline_does_not_count_against_a_longer_one(server):
    server.reply, llm = HANG, beside(server.member(), deadline=0.3)
    assert "not asked" in error_of(ask(llm, 4)[-1])
    server.reply = "4"
    assert ask(llm.model_copy(update={"deadline": None}))[0]["missing"] == []


def test_a_deadline_that_passes_in_our_own_queue_is_no_outage():
    llm = beside(Member(says("4"), name="scripted", requests_per_minute=1), deadline=0.1)
    assert "deadline" in error_of(made := ask(llm, 6)[-1]) and "down" not in error_of(made)


def test_a_member_comes_back_although_each_caller_closes_its_loop():
    is_up = threading.Event()

    async def slow(_):
        if not is_up.is_set():
            raise ConnectionError
        await asyncio.sleep(0.3)
        return "4"

    llm = beside(RunnableLambda(slow))
    assert all(decision(asyncio.run(llm.ainvoke("q")))["missing"] for _ in range(5))
    is_up.set()
    assert not all(decision(asyncio.run(llm.ainvoke("q")))["missing"] for _ in range(30))


def test_a_judge_that_is_down_is_skipped():
    judge = says(ConnectionError())
    llm = ChatEnsemble(models=[says("Paris"), says("the city Paris")], task="short", judge=judge)
    assert "not asked" in ask(llm, 4)[-1]["judge"]["errors"][0] and len(judge.prompts) <= 4


@pytest.mark.parametrize(("rows", "failures"), [(200, 8), (9, 5)], ids=["in mid-run", "at the end"])
@pytest.mark.parametrize("is_alone", [False, True])
def test_a_run_makes_up_for_a_blip(tmp_path, rows, failures, is_alone):
    flaky = says(*[ConnectionError()] * failures, *["4"] * 1000)
    models = [Member(flaky, name="flaky", max_concurrency=1), Member(says("4"), max_concurrency=1)]
    llm = ChatEnsemble(models=models[: 2 - is_alone], task="number")
    result = llm.collect([{"question": f"q{n}"} for n in range(rows)], tmp_path / "out.jsonl", progress=False)
    written = read_jsonl((tmp_path / "out.jsonl").read_text())
    assert ([row["question"] for row in written], result["errors"]) == ([f"q{n}" for n in range(rows)], {})
    assert len(flaky.prompts) == rows + failures


def test_rows_that_cannot_wait_longer_probe_before_they_give_a_member_up(tmp_path, monkeypatch):
    monkeypatch.setattr(in_order, "_ROWS_AHEAD", 7)
    models = [Member(one, max_concurrency=1) for one in (says(*[ConnectionError()] * 5, *["4"] * 99), says("4"))]
    rows = [{"question": f"q{n}"} for n in range(40)]
    assert ChatEnsemble(models=models).collect(rows, tmp_path / "out.jsonl", progress=False)["errors"] == {}


def test_a_run_goes_on_without_a_dead_member_and_the_next_one_asks_it_at_once(tmp_path):
    state = {"error": ConnectionError()}

    def reply(_):
        if state["error"]:
            raise state["error"]
        return "4"

    dead = Scripted(reply=reply, name="dead")
    llm = ChatEnsemble(models=[Member(one, max_concurrency=2) for one in (dead, says("4"))], task="number")
    rows, out = [{"question": f"q{n}"} for n in range(100)], tmp_path / "out.jsonl"
    assert len(llm.collect(rows, out, progress=False)["errors"]["dead"]) == 100 and len(dead.prompts) < 20
    state["error"] = None
    assert llm.collect(rows, out, progress=False)["errors"] == {}


def test_a_run_after_a_spent_quota_was_raised_is_not_refused(server, tmp_path):
    server.reply, llm = Fault(402), beside(server.member())
    ask(llm, 5)
    server.reply = "4"
    assert llm.collect([{"question": "q"}], tmp_path / "out.jsonl", progress=False)["errors"] == {}


def in_rounds(first, deadline):
    others = [says("7", name=f"m{n}") for n in range(8)]
    return ChatEnsemble(models=[Member(first, name="first"), *others], task="number", adaptive=True, deadline=deadline)


def test_a_hung_member_leaves_time_for_the_next_round_and_is_then_skipped():
    released = threading.Event()
    made = ask(in_rounds(Scripted(reply=lambda _: released.wait(PATIENCE) and "7"), deadline=1), 4)
    released.set()
    assert [(one["answer"], one["calls"] >= 3, one["missing"]) for one in made] == [("7", True, ["first"])] * 4
    assert "not asked" in error_of(made[-1], "first")


def test_a_cascade_answers_within_its_deadline_while_its_first_stage_hangs(tmp_path):
    rows = number_records(200, {"small": 0.8, "mini": 0.8, "large": 0.99})
    for row in rows:
        for name, output in row["outputs"].items():
            output["cost"] = 1e-2 if name == "large" else 1e-4
    fitted = ChatEnsemble.from_records(rows, task="number").fit(rows, adaptive=True, progress=False)
    fitted.at(cost=9e-3).save(tmp_path / "saved")
    released = threading.Event()
    members = {
        "small": Scripted(reply=lambda _: released.wait(PATIENCE) and "7"),
        "mini": says("7"),
        "large": says("7"),
    }
    made = ask(ChatEnsemble.load(tmp_path / "saved", members).model_copy(update={"deadline": 1}), 10)
    released.set()
    assert [one["answer"] for one in made] == ["7"] * 10
    assert "not asked" in error_of(made[-1], "small") and len(members["small"].prompts) <= 5


def test_a_slow_member_still_votes_after_the_next_round_has_begun():
    next_round = threading.Event()
    slow = Scripted(reply=lambda _: next_round.wait(PATIENCE) and "7")
    later = [Scripted(reply=lambda _: next_round.set() or "7") for _ in range(6)]
    llm = ChatEnsemble(models=[slow, says("7"), says("7"), *later], task="number", adaptive=True, deadline=2)
    made = ask(llm)[0]
    assert (made["missing"], made["calls"], made["rounds"]) == ([], 4, 2)


@pytest.mark.parametrize("dialect", ["openai", "anthropic"])
def test_waiting_for_a_rate_limit_does_not_use_up_the_timeout(server, dialect):
    server.reply = "4"
    llm = ChatEnsemble(models=[server.member(dialect=dialect, timeout=2)], task="number")
    server.faults = [Fault(429, headers={"Retry-After": "2.1"})]
    assert ask(llm)[0]["answer"] == "4"


def test_nor_does_backing_off_or_another_calls_wait():
    service = Service(*[(0, RateLimitError("slow down"))] * 4, (0.01, "ok"), timeout=0.05, retries=4)
    assert service.run(0)[0] == ["ok"]
    service = Service((0, RateLimitError("slow down", retry_after=60)), (1, "ok"), timeout=2, retries=1)
    assert service.run(0, 1, 2) == (["ok"] * 3, 61)


def test_calls_stay_in_line_while_the_server_serves_others():
    service = Service(timeout=5, retries=1)
    served = set()

    async def one_a_minute():
        now = asyncio.get_running_loop().time()
        if now // 60 in served:
            raise RateLimitError("slow down", retry_after=60 - now % 60)
        served.add(now // 60)
        await asyncio.sleep(1)
        return "ok"

    service.attempt = one_a_minute
    assert service.run(*[0] * 10)[0] == ["ok"] * 10


def test_a_rate_limit_that_never_lifts_ends_the_call():
    outcomes, end = Service((0, RateLimitError("slow down", retry_after=70)), timeout=5, retries=99).run(0, 0)
    assert all(isinstance(error, MemberError) for error in outcomes) and end <= 300


GEMINI_PER_MINUTE = "You exceeded your current quota. Quota exceeded for metric: requests_per_minute, limit: {}"


@pytest.mark.parametrize(
    ("dialect", "fault"),
    [
        ("openai", Fault(429, "You exceeded your current quota", "insufficient_quota")),
        ("openai", Fault(429, "Your project has reached its limit.", "project_spend_limit_exceeded")),
        ("openai", Fault(429, "Add more to go on.", "credit_balance_exhausted")),
        ("openai", Fault(429, "Your team has either used all available credits or reached its spending limit.")),
        ("openai", Fault(429, "Rate limit exceeded: free-models-per-day. Add 10 credits to unlock more")),
        ("openai", Fault(429, "You are using a Trial key, which is limited to 1000 API calls / month.")),
        ("openai", Fault(400, "Organization has blocked API access after a spend alert", "blocked_api_access")),
        ("responses", Fault(429, "You exceeded your current quota", "insufficient_quota")),
        ("anthropic", Fault(429, "You have reached your API usage limits.", "rate_limit_error")),
        ("anthropic", Fault(400, "You have reached your specified workspace API usage limits.")),
        ("gemini", Fault(429, "Your project has exceeded its monthly spending cap.")),
        ("gemini", Fault(429, "Your prepayment credits are depleted.")),
        ("gemini", Fault(429, GEMINI_PER_MINUTE.format(0))),
        ("ollama_chat", Fault(429, "you have reached your weekly usage limit")),
    ],
    ids=lambda value: re.sub(r"\W", "", getattr(value, "message", value))[-25:],
)
def test_a_spent_quota_or_cap_is_not_retried(server, dialect, fault):
    server.reply = fault
    with pytest.raises(EnsembleError, match="quota is spent") as raised:
        ChatEnsemble(models=[server.member(dialect=dialect, api_key="k")]).invoke("q")
    assert (raised.value.is_permanent, len(server.calls)) == (True, 1)


@pytest.mark.parametrize(
    "message",
    [
        "Rate limit reached on requests per min (RPM). Add a payment method at platform.example/account/billing",
        "Rate limit reached on tokens per day (TPD). Please try again in 5ms.",
        "This request would exceed your rate limit of 50,000 input tokens per minute. See the usage limits page.",
        "Resource has been exhausted (e.g. check quota).",
        GEMINI_PER_MINUTE.format(15),
    ],
)
def test_a_rate_limit_that_speaks_of_money_is_still_retried(server, message):
    server.faults = [Fault(429, message)]
    assert ChatEnsemble(models=[server.member()]).invoke("q").content == "reply 1.0"


def test_a_bad_request_that_quotes_a_spending_limit_is_no_spent_quota():
    with ScriptedServer(Fault(400, "Invalid schema for function 'set_monthly_spending_limit'")) as server:
        with pytest.raises(EnsembleError) as raised:
            ChatEnsemble(models=[server.member()]).invoke("q")
        assert not raised.value.is_permanent
