"""The time and memory of pruning, fitting and combining on mmlu_pro, beside the literal definition.

python -m benchmarks.fitting_speed DATA
"""

import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable

import numpy as np

from benchmarks.pools import Pool, data_folder, print_header, print_row
from tests import literal
from topla_lc import ChatEnsemble
from topla_lc.fitting.examples import episodes_of, labelled
from topla_lc.fitting.prune.search import TeamSearch

QUESTIONS = 8000


def timed(work: Callable[[], object]) -> tuple[float, object]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def pruning(answers: np.ndarray) -> None:
    print_header(
        "Models", "Teams", "Exact, s", "Peak MB", "Literal, s (estimated)", "Genetic, s", "Of the optimum, worst of 5"
    )
    for size in (15, 20):
        part = answers[:, :size]
        seconds, teams = timed(lambda part=part: TeamSearch(part).exact(5))
        tracemalloc.start()
        TeamSearch(part).exact(5)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        rows, failures, typical = part.tolist(), (part != 0).tolist(), range(size // 2)
        one_team, _ = timed(
            lambda r=rows, f=failures, t=typical: (literal.focal_diversity(f, t), literal.plurality_accuracy(r, t))
        )
        gap = max(abs(literal.focal_diversity(failures, team.members) - team.diversity) for team in teams)
        assert gap < 1e-12, f"diversity differs from its definition by {gap}"
        runs = [timed(lambda part=part, seed=seed: TeamSearch(part).genetic(1, seed)[0].score) for seed in range(5)]
        count, share = 2**size - size - 1, min(score for _, score in runs) / teams[0].score
        print_row(
            size,
            f"{count:,}",
            seconds,
            round(peak),
            f"{one_team * count:,.0f}",
            max(t for t, _ in runs),
            f"{share:.1%}",
        )
    # No recording has 100 models, so each of these is a real one with a third of its answers taken from another.
    rng = np.random.default_rng(0)
    first, second = answers[:, rng.integers(answers.shape[1], size=(2, 100))].transpose(1, 0, 2)
    hundred = np.where(rng.random(first.shape) < 1 / 3, second, first)
    print_row(100, "", "", "", "", timed(lambda: TeamSearch(hundred).genetic(5, 0))[0], "")


def main() -> None:
    pool = Pool("mmlu_pro", "choice", "all 28")
    examples = labelled(pool.records[:QUESTIONS], pool.spec, pool.panel.members)
    pruning(episodes_of(examples, list(pool.panel.members)))
    print_header("`topla fit` on all of mmlu_pro", "Seconds", "Combining one ballot, ms")
    for method in ("vote", "paper", "auto"):
        with tempfile.TemporaryDirectory() as folder:
            arguments = [
                "fit",
                data_folder() / "mmlu_pro.jsonl.gz",
                "--task",
                "choice",
                "--method",
                method,
                "--out",
                folder,
            ]
            command = [sys.executable, "-m", "topla_lc", *arguments]
            seconds, _ = timed(lambda command=command: subprocess.run(command, check=True, capture_output=True))
            decider = ChatEnsemble.load(folder)._ensemble.decider
        judging, _ = timed(lambda d=decider: [d.judge(e.task, e.votes_of(d.team)) for e in examples])
        print_row(f"`--method {method}`", seconds, f"{1000 * judging / len(examples):.2f}")


if __name__ == "__main__":
    main()
