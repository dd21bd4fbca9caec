"""Accuracy and calls of adaptive asking, beside the whole pool's vote and Adaptive-Consistency's Beta rule.

python -m benchmarks.adaptive DATA
"""

from collections import Counter

import numpy as np
from scipy.special import betainc

from benchmarks.pools import MIDDLE_POOL, SMALL_POOL, SPLITS, Pool, informed, outcomes, print_header, print_row
from topla_lc.fitting.metrics import calibration_error
from topla_lc.fitting.outcomes import Outcome
from topla_lc.pipeline.case import Case
from topla_lc.tasks import Grading
from topla_lc.tasks.voting import count_votes

POOLS = [
    ("gsm8k", "number", "small pool", SMALL_POOL),
    ("mmlu_pro", "choice", "middle pool", MIDDLE_POOL),
    ("math500", "number", "K = 10", None, 10),
]


def beta_rule(example: Case, models: list[str]) -> tuple[float, int, int]:
    """One call at a time, members in turn, until the leader is 95% likely to be ahead of the runner-up."""
    votes = example.votes_of(models)
    ballot = count_votes(example.task, votes)
    answers = [cast.answers[slot] for slot in range(len(votes[0].answers)) for cast in votes]
    counts: Counter[int] = Counter()
    calls = 0
    for answer in answers:
        calls += 1
        if answer is not None:
            counts[ballot.position[answer]] += 1
        first, second = [*sorted(counts.values(), reverse=True), 0, 0][:2]
        if 1 - betainc(first + 1, second + 1, 0.5) >= 0.95:
            break
    answer = ballot.candidates[counts.most_common(1)[0][0]] if counts else None
    return 100.0 * Grading.of(example.task).grade_answers([answer], example.gold)[0].is_right, calls, calls


def summary(results: list[Outcome]) -> list[float]:
    rows = [(100.0 * o.grade.is_right, o.spending()[0], o.rounds) for o in results]
    confidence, right = np.array([o.verdict.confidence for o in results]), np.array([o.grade.is_right for o in results])
    return [*np.mean(rows, axis=0), calibration_error(confidence, right)]


def main() -> None:
    print_header("Data", "Rule", "Accuracy", "Calls", "Rounds", "Calibration error")
    for settings in POOLS:
        pool, results = Pool(*settings), {}
        for seed in range(SPLITS):
            seen, unseen = pool.split(seed)
            fitted = pool.fit(seen, adaptive=True, seed=seed)
            beta = np.mean([beta_rule(example, list(pool.panel.members)) for example in unseen], axis=0)
            for rule, figures in {
                "plain vote": summary(outcomes(pool.plain(), unseen)),
                "Beta rule": [*beta, np.nan],
                "adaptive, unfitted": summary(outcomes(pool.plain(adaptive=True), unseen)),
                "adaptive, fitted": summary(outcomes(fitted.decider, informed(fitted, unseen))),
            }.items():
                results.setdefault(rule, []).append(figures)
        for rule, figures in results.items():
            accuracy, calls, rounds, error = np.mean(figures, axis=0).tolist()
            print_row(
                pool.title, rule, accuracy, f"{calls:.2f}", f"{rounds:.2f}", "" if np.isnan(error) else f"{error:.3f}"
            )


if __name__ == "__main__":
    main()
