import resource
import signal
import threading

import pytest

from tests.servers import HANG, PATIENCE, Fault, ScriptedServer
from tests.support import number_records, read_jsonl, start_topla, write_jsonl
from topla_lc import ChatEnsemble

ROWS = 30
DOLLAR_A_SAMPLE = "price = [0, 200000]"


class Job:
    def __init__(self, folder, server):
        self.folder, self.server, self.out = folder, server, folder / "records.jsonl"
        self.questions = write_jsonl(folder / "q.jsonl", [{"question": f"q{n}", "gold": n} for n in range(ROWS)])
        self.settings, self.settings_of_b = "max_concurrency = 4", ""

    @property
    def pool(self):
        path = self.folder / "pool.toml"
        tables = "".join(f'[[members]]\nmodel = "openai/{name}"\nname = "{name}"\n' for name in "ab")
        path.write_text(f'api_base = "{self.server.api_base}"\n{self.settings}\n{tables}{self.settings_of_b}')
        return path

    def collect(self, *more):
        return "collect", self.questions, "--task", "number", "--pool", self.pool, "--out", self.out, *more

    def samples(self):
        rows = read_jsonl(self.out.read_text())
        return [text for row in rows for output in row["outputs"].values() for text in output.get("samples", ())]


@pytest.fixture
def job(tmp_path):
    with ScriptedServer(lambda call: f"Final answer: {call.number * 10 + call.choice}") as server:
        yield Job(tmp_path, server)


def test_only_what_is_missing_is_bought(topla, job):
    topla(*job.collect("-k", 2))
    first = job.samples()
    topla(*job.collect("-k", 2))
    assert (job.samples(), job.server.samples_served) == (first, 4 * ROWS)
    assert topla(*job.collect("-k", 5, "--dry-run")).startswith(f"{6 * ROWS} calls")
    topla(*job.collect("-k", 5))
    assert set(first) < set(job.samples())
    assert len(set(job.samples())) == job.server.samples_served == 10 * ROWS


def test_records_alone_are_enough_to_resume(topla, job):
    topla(*job.collect())
    (job.folder / "records.jsonl.samples.db").unlink()
    assert topla(*job.collect("-k", 2, "--dry-run")).startswith(f"{2 * ROWS} calls")
    assert not list(job.folder.glob("*.db*"))
    topla(*job.collect("-k", 2))
    assert job.server.samples_served == 4 * ROWS


@pytest.mark.parametrize("change", [("--temperature", 0.1), ("--max-tokens", 50), ("--task", "short")])
def test_a_changed_setting_is_asked_anew_and_the_old_samples_stay(topla, job, change):
    topla(*job.collect())
    first = job.samples()
    topla(*job.collect(*change))
    assert not set(first) & set(job.samples())
    topla(*job.collect("--timeout", 99))
    assert (job.samples(), job.server.samples_served) == (first, 4 * ROWS)


def test_rows_are_known_by_their_text_and_a_repeat_is_bought_once(topla, job):
    topla(*job.collect())
    write_jsonl(job.questions, [{"id": "1", "question": text} for text in ("new", "q7", "new", "new")])
    assert topla(*job.collect("--dry-run")).startswith("2 calls")
    topla(*job.collect())
    assert (len(job.samples()), job.server.samples_served) == (8, 2 * ROWS + 2)


def test_a_bad_row_is_found_before_anything_is_bought(topla, job):
    job.questions.write_text(job.questions.read_text() + "{oops\n")
    assert f"line {ROWS + 1}" in topla.refuses(*job.collect())
    assert not job.server.calls


def test_failed_calls_are_reported_and_made_up_for(topla, job):
    job.settings, job.server.faults = "retries = 0", lambda call: Fault(500) if call.prompt.startswith("q29") else None
    topla(*job.collect(), status=1)
    assert "a lacks samples on 1 rows" in topla.err
    job.server.faults = ()
    topla(*job.collect())
    assert len(job.samples()) == job.server.samples_served == 2 * ROWS


def test_a_bad_key_stops_the_run(topla, job):
    job.server.faults = lambda call: Fault(401, "Incorrect API key") if call.model == "b" else None
    topla(*job.collect(), status=2)
    assert "Incorrect API key" in topla.err
    assert len(job.server.calls) <= 16


@pytest.mark.parametrize(("limit", "bought"), [(0, 0), (21, 20)])
def test_the_cost_limit_holds_and_the_run_goes_on_later(topla, job, limit, bought):
    job.settings = DOLLAR_A_SAMPLE
    topla(*job.collect("--max-cost", limit), status=1)
    assert "cost limit" in topla.err
    assert len(job.samples()) == job.server.samples_served == bought
    topla(*job.collect("--max-cost", 2 * ROWS - bought))
    assert len(job.samples()) == job.server.samples_served == 2 * ROWS


def test_a_cost_limit_without_a_price_is_refused(topla, job):
    assert "price" in topla.refuses(*job.collect("--max-cost", 5))


@pytest.mark.parametrize("command", ["predict", "fit"])
def test_predict_and_fit_resume_too(topla, job, command):
    job.settings, job.server.reply, folder = DOLLAR_A_SAMPLE, lambda call: call.prompt[1:3], job.folder / "saved"
    arguments = ("fit", job.questions, "--task", "number", "--out", folder, "--pool", job.pool)
    if command == "predict":
        records = write_jsonl(job.folder / "r.jsonl", number_records(30, {"a": 1, "b": 1}))
        topla("fit", records, "--task", "number", "--out", folder, "--method", "vote")
        arguments = ("predict", folder, job.questions, "--pool", job.pool)
    printed = topla(*arguments, "--max-cost", 20, status=1)
    assert len(printed.splitlines()) == (10 if command == "predict" else 0)
    assert topla(*arguments, "--dry-run").startswith(f"{2 * ROWS - 20} calls")
    topla(*arguments)
    assert job.server.samples_served == 2 * ROWS


def test_an_adaptive_run_that_is_complete_needs_no_budget(topla, job):
    job.server.reply, folder = "Final answer: 4", job.folder / "saved"
    models = [job.server.member(name, price=(0, 200_000)) for name in "ab"]
    ChatEnsemble(models=models, task="number", k=5, adaptive=True).save(folder)
    topla("predict", folder, job.questions)
    bought = job.server.samples_served
    lines = read_jsonl(topla("predict", folder, job.questions, "--max-cost", 0))
    assert sum(line["calls"] for line in lines) == job.server.samples_served == bought < 10 * ROWS


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_run_loses_nothing(topla, job, how):
    # A request is sent only when an earlier one's sample is kept, so eight hanging ones mean that none is on its way.
    hanging = threading.Semaphore(0)
    job.server.faults = lambda call: (hanging.release() or HANG) if int(call.prompt.split()[0][1:]) >= 12 else None
    process = start_topla(*job.collect(), preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler))
    assert all(hanging.acquire(timeout=PATIENCE) for _ in range(8))
    process.send_signal(how)
    out, err = process.communicate(timeout=PATIENCE)
    assert (out, "Traceback" in err, job.out.exists()) == ("", False, False)
    assert process.returncode == (130 if how == signal.SIGINT else -9)
    job.server.faults = ()
    topla(*job.collect())
    assert len(set(job.samples())) == job.server.samples_served == 2 * ROWS


def test_a_full_disk_stops_the_buying(topla, job):
    process = start_topla(*job.collect(), preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000,) * 2))
    _, err = process.communicate(timeout=PATIENCE)
    assert (process.returncode, "cannot keep samples" in err, "Traceback" in err) == (1, True, False)
    assert 8 < job.server.samples_served < 2 * ROWS
    topla(*job.collect())
    assert len(job.samples()) == 2 * ROWS
    assert job.server.samples_served <= 2 * ROWS + 8


def test_a_hanging_member_does_not_hold_up_every_row(topla, job):
    job.settings_of_b = "timeout = 0.5"
    job.server.faults = lambda call: HANG if call.model == "b" else None
    topla(*job.collect(), status=1)
    assert len(job.samples()) == ROWS
    assert sum(call.model == "b" for call in job.server.calls) <= 12


@pytest.mark.parametrize(("change", "message"), [(("-k", 3), "at most 1"), (("--temperature", 0.1), "temperature")])
def test_fit_does_not_pass_records_off_as_drawn_under_other_settings(topla, job, change, message):
    topla(*job.collect())
    for members in ((), ("--pool", job.pool)):
        assert message in topla.refuses(
            "fit", job.out, "--task", "number", "--out", job.folder / "x", *members, *change
        )


def test_a_failed_first_question_does_not_lift_the_cost_limit(topla, job):
    job.settings, job.server.faults = f"{DOLLAR_A_SAMPLE}\nretries = 0", [Fault(500)] * 2
    topla(*job.collect("--max-cost", 7), status=1)
    assert job.server.samples_served == 6


def test_collected_samples_serve_later_commands(topla, job):
    topla(*job.collect())
    topla("tune", job.out, "--task", "number", "--temperature", 0.7)
    assert job.server.samples_served == 2 * ROWS
