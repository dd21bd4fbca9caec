"""Samples lost or paid for twice under faults and kills, and `predict`'s time and memory as its input grows.

python -m benchmarks.long_runs
"""

import os
import random
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.pools import print_header, print_row
from tests.servers import Fault, ScriptedServer
from tests.support import number_records, read_jsonl, start_topla, write_jsonl

QUESTIONS, K, IN_FLIGHT = 1000, 5, 16
SKILLS = {"a": 0.8, "b": 0.7, "c": 0.6}
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def faults_and_kills(folder: Path) -> None:
    rng = random.Random(0)
    faults = [Fault(500), Fault(503), Fault(429), Fault(200, body=b"")]
    questions = write_jsonl(folder / "questions.jsonl", [{"question": f"q{n}"} for n in range(QUESTIONS)])
    with ScriptedServer(
        lambda call: f"Final answer: {call.number * 10 + call.choice}",
        faults=lambda _: rng.choice(faults) if rng.random() < 0.2 else None,
    ) as server:
        members = (("openai/a", server.api_base), ("anthropic/b", server.url))
        tables = "".join(f'[[members]]\nmodel = "{model}"\napi_base = "{address}"\n' for model, address in members)
        (folder / "pool.toml").write_text(f"k = {K}\nmax_concurrency = {IN_FLIGHT}\n{tables}")
        command = (
            "collect",
            questions,
            "--task",
            "number",
            "--pool",
            folder / "pool.toml",
            "--out",
            folder / "r.jsonl",
        )
        for served in (2000, 5000, 8000):
            process = start_topla(*command, **QUIET)
            while server.samples_served < served and process.poll() is None:
                time.sleep(0.01)
            process.kill()
            process.wait()
        # A call that fails five times running is left to the next run, which the exit status asks for.
        runs = next(run for run in range(1, 6) if start_topla(*command, **QUIET).wait() == 0)
    rows = read_jsonl((folder / "r.jsonl").read_text())
    kept = {text for row in rows for output in row["outputs"].values() for text in output["samples"]}
    print_header(
        "Wanted", "Kept, distinct", "Requests", "Paid for twice", "Most in flight at 3 kills", "Runs after the kills"
    )
    print_row(
        2 * K * QUESTIONS,
        len(kept),
        len(server.calls),
        server.samples_served - len(kept),
        3 * IN_FLIGHT * (K + 1),
        runs,
    )


def predict_scaling(folder: Path) -> None:
    records = write_jsonl(folder / "fit.jsonl", number_records(300, SKILLS))
    assert start_topla("fit", records, "--task", "number", "--out", folder / "saved", **QUIET).wait() == 0
    print_header("Rows", "CPU seconds", "Peak MB", "Time ratio", "Memory ratio")
    first = None
    for size in (10_000, 100_000):
        with (folder / "rows.jsonl").open("w") as file:
            for start in range(0, size, 1000):  # In parts: a child's peak memory starts from its parent's.
                file.write(
                    write_jsonl(folder / "part", number_records(1000, SKILLS, seed=start, start=start)).read_text()
                )
        process = start_topla("predict", folder / "saved", folder / "rows.jsonl", **QUIET)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        seconds, megabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
        first = first or (seconds, megabytes)
        print_row(f"{size:,}", seconds, round(megabytes), seconds / first[0], f"{megabytes / first[1]:.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        predict_scaling(Path(scratch))
        faults_and_kills(Path(scratch))
