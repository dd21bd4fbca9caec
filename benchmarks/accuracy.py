"""Accuracy and calibration on unseen rows of the best member, the plain vote, the paper's recipe and `auto`.

python -m benchmarks.accuracy DATA [--auto-only] [NAME ...]

`--auto-only` leaves out the paper's recipe and the fit with no gold. Names choose data sets.
"""

import sys
import time
from dataclasses import replace

import numpy as np

from benchmarks.pools import (
    MIDDLE_POOL,
    SMALL_POOL,
    SPLITS,
    Pool,
    accuracy,
    informed,
    outcomes,
    print_header,
    print_row,
)
from topla_lc.decide import Decider
from topla_lc.fitting.metrics import calibration_error
from topla_lc.pipeline.case import Case

POOLS = [
    ("gsm8k", "number", "small pool", SMALL_POOL),
    ("gsm8k", "number", "all 30", None),
    ("mmlu_pro", "choice", "middle pool", MIDDLE_POOL),
    ("mmlu_pro", "choice", "all 28", None),
    ("gpqa_diamond", "choice", "all 6", None),
    ("emotion", "choice", "all 11", None),
]
PROMPTS = {
    "short prompt": "Classify the emotion of this message: {}",
    "long prompt": "You are a friendly, helpful and happy assistant. Which emotion does this express?\n\n{}",
}
TABLES = {
    "Accuracy": ["best member", "plain vote", "paper", "auto", "paper's team", "auto's team", "auto's CPU seconds"],
    "Calibration error": ["vote's share", "auto's confidence"],
    "Points lost with one member down": ["paper: mean", "paper: worst", "auto: mean", "auto: worst"],
    "With no gold answers": ["weighted by agreement"],
    "With a student": ["read_question=False", *PROMPTS],
}


def measured(decider: Decider, examples: list[Case]) -> tuple[float, float]:
    """The accuracy, and the calibration error."""
    found = outcomes(decider, examples)
    right = np.array([one.grade.is_right for one in found])
    return 100 * right.mean(), calibration_error(np.array([one.verdict.confidence for one in found]), right)


def one_split(pool: Pool, seed: int, labels: int | None, is_auto_only: bool) -> dict[str, float]:
    seen, unread = pool.split(seed)
    started = time.process_time()
    fits = {"auto": (auto := pool.fit(seen[:labels], seed=seed))}
    scores = {"auto's CPU seconds": time.process_time() - started}
    if not is_auto_only:
        fits["paper"] = pool.fit(seen[:labels], method="paper", seed=seed)
    scores["best member"] = accuracy(pool.plain([auto.report["best_member"]]), unread)
    scores["plain vote"], scores["vote's share"] = measured(pool.plain(), unread)
    for method, state in fits.items():
        decider, unseen = state.decider, informed(state, unread)
        scores[method], scores[f"{method}'s confidence"] = measured(decider, unseen)
        scores[f"{method}'s team"] = len(decider.team)
        if labels is None and len(decider.team) > 1:
            losses = [scores[method] - accuracy(decider, unseen, name) for name in decider.team]
            scores |= {f"{method}: mean": np.mean(losses), f"{method}: worst": max(losses)}
    if labels is None and not is_auto_only:
        unlabelled = pool.fit([replace(record, gold=None) for record in seen])
        scores["weighted by agreement"] = accuracy(unlabelled.decider, unread)
    if labels is None and auto.question_reader and auto.question_reader.student is not None:
        scores["read_question=False"] = accuracy(pool.fit(seen, seed=seed, read_question=False).decider, unread)
        scores |= {name: accuracy(auto.decider, informed(auto, unread, prompt)) for name, prompt in PROMPTS.items()}
    print(
        f"{pool.title}, {labels or len(seen)} labels: {scores['auto']:.1f}, {auto.report['combiner']}", file=sys.stderr
    )
    return scores


def print_tables(results: dict[tuple[str, int], list[dict[str, float]]]) -> None:
    for title, columns in TABLES.items():
        print_header(title, "labels", *columns)
        digits = 3 if title == "Calibration error" else 1
        for setting, splits in results.items():
            cells = [[one[name] for one in splits if name in one] for name in columns]
            if any(cells):
                print_row(*setting, *(f"{np.mean(cell):.{digits}f}" if cell else "" for cell in cells))


def main() -> None:
    names, results = [name for name in sys.argv[2:] if name != "--auto-only"], {}
    for settings in (one for one in POOLS if one[0] in names or not names):
        pool = Pool(*settings)
        available = len(pool.split(0)[0])
        for labels in (None, 200) if available > 200 else (None,):
            splits = [one_split(pool, seed, labels, "--auto-only" in sys.argv) for seed in range(SPLITS)]
            results[pool.title, labels or available] = splits
    print_tables(results)


if __name__ == "__main__":
    main()
