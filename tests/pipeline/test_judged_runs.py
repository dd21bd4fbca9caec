"""A chat judge's calls are paid for, and so are kept and limited as the members' are."""

import json

import pytest

from tests.pipeline.test_chat_judge import by_last_word
from tests.servers import Fault, ScriptedServer
from tests.support import read_jsonl, write_jsonl
from topla_lc import BudgetError, ChatEnsemble, Member

ROWS = 20
WORDINGS = {"a": "Paris", "b": "the city Paris", "c": "Paris"}
DOLLAR_A_CALL = (0, 200_000)


class Job:
    def __init__(self, folder, server):
        self.server, self.saved, self.pool = server, folder / "saved", folder / "pool.toml"
        rows = [{"question": f"Where is house {n}?", "gold": "Paris"} for n in range(ROWS)]
        outputs = {name: {"samples": [text]} for name, text in WORDINGS.items()}
        self.questions = write_jsonl(folder / "q.jsonl", rows)
        self.records = write_jsonl(folder / "r.jsonl", [row | {"outputs": outputs} for row in rows])
        tables = "".join(f'[[members]]\nmodel = "openai/{name}"\nname = "{name}"\n' for name in (*WORDINGS, "judge"))
        self.pool.write_text(f'api_base = "{server.api_base}"\nprice = {list(DOLLAR_A_CALL)}\n{tables}')
        self.judged_pool = ("--task", "short", "--pool", self.pool, "--models", "a,b,c", "--judge", "judge")

    def ensemble(self, judges_price=DOLLAR_A_CALL, **settings):
        models = [self.server.member(name, price=DOLLAR_A_CALL) for name in WORDINGS]
        judge = self.server.member("judge", price=judges_price)
        return ChatEnsemble(models=models, task="short", judge=judge, k=1, **settings)

    @property
    def judged(self):
        return [call.prompt for call in self.server.calls if call.model == "judge"]


@pytest.fixture
def job(tmp_path):
    with ScriptedServer(lambda call: WORDINGS.get(call.model) or by_last_word(call)) as server:
        yield Job(tmp_path, server)


@pytest.mark.parametrize("command", ["fit", "prune", "tune", "eval"])
def test_a_command_stops_at_the_limit_and_buys_no_verdict_twice(topla, job, command):
    job.ensemble().save(job.saved)
    arguments = {
        "fit": ("fit", job.records, *job.judged_pool, "--out", job.saved, "--report", job.saved.with_suffix(".html")),
        "eval": ("eval", job.saved, job.records),
    }.get(command, (command, job.records, *job.judged_pool))
    topla(*arguments, "--max-cost", 10, status=1)
    assert (len(job.judged), "cost limit" in topla.err) == (10, True)
    whole = topla(*arguments)
    assert topla(*arguments, "--max-cost", 0) == whole
    assert len(set(job.judged)) == len(job.judged) == 2 * ROWS


@pytest.mark.parametrize("adaptive", [False, True])
def test_predict_leaves_money_to_judge_the_answers_that_it_buys(topla, job, adaptive):
    job.ensemble(adaptive=adaptive).save(job.saved)
    job.server.delay = lambda call: 0.3 * ("house 1?" in call.prompt)
    lines = read_jsonl(topla("predict", job.saved, job.questions, "--max-cost", 50, status=1))
    # A question is two verdicts and three answers, or the two that settle it.
    assert (job.server.samples_served, len(lines)) == (50, 12 if adaptive else 10)
    assert {line["confidence"] for line in lines} == {1}
    assert len(read_jsonl(topla("predict", job.saved, job.questions))) == ROWS
    bought = [(call.model, call.prompt) for call in job.server.calls]
    assert len(bought) == len(set(bought))
    assert len(read_jsonl(topla("predict", job.saved, job.questions, "--max-cost", 0))) == ROWS
    assert len(job.server.calls) == len(bought)


def test_a_judge_that_is_first_needed_by_many_rows_at_once_keeps_to_the_limit(topla, job):
    job.ensemble(judges_price=(0, 1000 * DOLLAR_A_CALL[1]), adaptive=True).save(job.saved)
    usual = job.server.reply
    job.server.reply = lambda call: "Paris" if "house 0?" in call.prompt else usual(call)
    job.server.delay = lambda call: 0.3 * (call.model == "judge")
    assert read_jsonl(topla("predict", job.saved, job.questions, "--max-cost", 1500, status=1))
    assert len(job.judged) == 1


@pytest.mark.parametrize("adaptive", [False, True])
def test_a_limit_of_just_what_the_rows_cost_is_enough(topla, job, adaptive):
    models = [job.server.member(name, price=DOLLAR_A_CALL) for name in "ab"]
    judge = job.server.member("judge", price=(0, DOLLAR_A_CALL[1] / 100))
    ChatEnsemble(models=models, task="short", judge=judge, k=1, adaptive=adaptive).save(job.saved)
    write_jsonl(job.questions, [{"question": "Where?"}, {"question": "And where?"}])
    assert len(read_jsonl(topla("predict", job.saved, job.questions, "--max-cost", 4.04))) == 2


def test_rows_before_the_one_that_meets_the_limit_are_printed(topla, job):
    job.ensemble(judges_price=(0, 1000 * DOLLAR_A_CALL[1]), adaptive=True).save(job.saved)
    usual = job.server.reply
    job.server.reply = lambda call: usual(call) if "house 4?" in call.prompt else "Paris"
    job.server.delay = lambda call: 0.5 * ("house 1?" in call.prompt)
    assert len(read_jsonl(topla("predict", job.saved, job.questions, "--max-cost", 1500, status=1))) == 4


def test_the_members_way_of_sampling_is_not_the_judges(topla, job):
    job.server.reply = lambda call: WORDINGS.get(call.model, "Paris")
    job.pool.write_text(f"temperature = 0.9\nmax_tokens = 7\n{job.pool.read_text()}")
    topla("ask", "Where?", "--task", "short", "--pool", job.pool, "--judge", "a")
    models = [job.server.member(name) for name in "ab"]
    ChatEnsemble(models=models, task="short", judge=models[0]).save(job.saved)
    ChatEnsemble.load(job.saved, {"a": Member("openai/a", temperature=1.0, max_tokens=7)}).invoke("Where?")
    verdicts = [call for call in job.server.calls if "entail" in call.prompt]
    assert len(verdicts) >= 2
    assert {(call.param("temperature"), call.param("max_tokens")) for call in verdicts} == {(0, None)}


def test_a_judge_with_no_price_is_refused_before_any_member_is_paid(topla, job):
    job.ensemble(judges_price=None).save(job.saved)
    limited = ("predict", job.saved, job.questions, "--max-cost", 5, "--allow", job.server.url)
    assert "(judge) a `price`" in topla.refuses(*limited)
    assert "The judge judge is asked besides" in topla("predict", job.saved, job.questions, "--dry-run")
    assert not job.server.calls
    topla("predict", job.saved, job.records, "--max-cost", 4, "--pool", job.pool, status=1)
    assert len(job.judged) == 4


def test_a_judges_bad_key_stops_a_fit_that_would_be_made_without_it(topla, job):
    job.server.faults = lambda call: Fault(401, "Incorrect API key")
    assert "Incorrect API key" in topla.refuses("fit", job.records, *job.judged_pool, "--out", job.saved)
    assert (len(job.judged), job.saved.exists()) == (1, False)


def test_the_report_says_what_the_judge_cost_and_where_it_failed(topla, job):
    job.ensemble().save(job.saved)
    job.server.faults = lambda call: Fault(400, "not today") if "house 7?" in call.prompt else None
    judge = json.loads(topla("eval", job.saved, job.records, "--json"))["judge"]
    assert (judge["calls"], judge["cost"], judge["failed"]) == (1.9, pytest.approx(1.9), 1)
    printed = topla("eval", job.saved, job.records)
    assert "1.9 calls a row ($1.9)" in printed and "not today" in printed


def test_an_unclear_verdict_is_counted_once(job):
    job.server.reply = "It depends."
    judge = job.ensemble().evaluate(job.records, progress=False)["judge"]
    assert (judge["calls"], judge["failed"], len(job.judged)) == (1, ROWS, ROWS)


def test_python_keeps_verdicts_while_the_ensemble_lives_and_a_fitted_one_is_free_of_the_limit(job):
    llm = job.ensemble()
    with pytest.raises(BudgetError):
        llm.fit(job.records, method="vote", max_cost=6, progress=False)
    fitted = llm.fit(job.records, method="vote", max_cost=2 * ROWS - 6, progress=False)
    assert len(set(job.judged)) == len(job.judged) == 2 * ROWS
    assert fitted.invoke("And the tower?").response_metadata["ensemble"]["judge"]["calls"] == 2


@pytest.mark.parametrize("adaptive", [False, True])
def test_predict_reports_every_call_of_its_judge(job, adaptive):
    decisions = list(job.ensemble(adaptive=adaptive).predict(job.questions, progress=False))
    assert sum(one["judge"]["calls"] for one in decisions) == len(job.judged) == 2 * ROWS
    assert sum(one["cost"] for one in decisions) == pytest.approx(len(job.server.calls))
