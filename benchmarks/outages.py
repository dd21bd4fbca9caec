"""Whether the confidence and `max_error` stay true when members are down, and how much is still answered.

python -m benchmarks.outages DATA [NAME ...] [FIRST SEED]

Members are down for all of a split's unseen rows: in turn their calls fail, or their replies cannot be read.
"""

import random
import sys
import warnings
from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np

from benchmarks.pools import MIDDLE_POOL, SMALL_POOL, SPLITS, informed, load, print_header, print_row, seen_and_unseen
from topla_lc import ChatEnsemble, UsageError
from topla_lc.data.record_files import read_records
from topla_lc.fitting.examples import labelled
from topla_lc.fitting.outcomes import Outage, Outcome, outcomes_of

SETS_OF_A_SIZE, MOST_ROWS, FEWEST_ANSWERS = 6, 600, 30
TOPIC_POOL = ["gpt-4o-mini-2024-07-18", "claude-3-5-haiku-20241022", "gemini-2.0-flash", "llama3.3", "mistral-small"]


class Setting(NamedTuple):
    rows: Callable[[], list[dict]]
    task: str
    max_error: float
    options: dict | None = None


def recorded(name: str, models: list[str] | int) -> list[dict]:
    rows = [dict(record.fields) for record in load(name)]
    names = list(rows[0]["outputs"])[:models] if isinstance(models, int) else models
    return [row | {"outputs": {one: row["outputs"][one] for one in names if one in row["outputs"]}} for row in rows]


def as_topics() -> list[dict]:
    """The models chose one topic each, by its letter."""

    def named(row: dict, letter: str | None) -> str | None:
        return letter and row["choices"][ord(letter) - ord("A")]

    return [
        row
        | {"gold": [named(row, row["gold"])]}
        | {"outputs": {name: {"answers": [named(row, one["answers"][0])]} for name, one in row["outputs"].items()}}
        for row in recorded("policy_topics", TOPIC_POOL)
    ]


SETTINGS = {
    "gsm8k": Setting(lambda: recorded("gsm8k", SMALL_POOL), "number", 0.1),
    "gsm8k_cascade": Setting(lambda: recorded("gsm8k", SMALL_POOL), "number", 0.1, {"adaptive": True}),
    "mmlu_pro": Setting(lambda: recorded("mmlu_pro", MIDDLE_POOL)[::2], "choice", 0.2, {"max_models": 6}),
    "bfcl": Setting(lambda: recorded("bfcl", 5), "tools", 0.12),
    "sob_documents": Setting(lambda: recorded("sob_documents", 5), "object", 0.25, {"min_models": 4}),
    "topics": Setting(as_topics, "labels", 0.4, {"min_models": 4, "read_question": False}),
}


def figures(outcomes: list[Outcome]) -> list[float]:
    """The mean confidence in the leading answers or fields, their accuracy, the share given, and its errors."""
    claims = [claim for outcome in outcomes for claim in outcome.claims]
    marks = [(one.verdict.confidence, one.is_right) for one in claims if one.verdict.leader is not None]
    given = [one.is_right for one in claims if not one.verdict.objection]
    return [*np.mean(marks, axis=0), len(given) / len(claims), len(given), given.count(False)]


def one_split(setting: Setting, rows: list[dict], seed: int) -> dict[str, list[list[float]]]:
    seen, unseen = seen_and_unseen(list(read_records(rows)), seed)
    llm = ChatEnsemble.from_records(seen, task=setting.task)
    llm = llm.fit(seen, max_error=setting.max_error, seed=seed, progress=False, **(setting.options or {}))
    state, results, draw = llm._ensemble, {}, random.Random(seed)
    examples = informed(state, labelled(unseen[:MOST_ROWS], state.spec, llm._ensemble.panel.members))

    def without(sets: list[tuple[str, ...]]) -> list[list[float]]:
        outages = (Outage.of(down, garbles=bool(turn % 2)) for turn, down in enumerate(sets))
        return [figures(outcomes_of(state.decider, examples, [outage] * len(examples))) for outage in outages]

    for size in range(len(llm.team)):
        sets = list(combinations(llm.team, size))
        title = "All but one" if 0 < size == len(llm.team) - 1 else str(size)
        results[title] = without(draw.sample(sets, min(SETS_OF_A_SIZE, len(sets))))
    stages = next((point["stages"] for point in llm.report.get("frontier", ()) if point["chosen"]), [])
    if (first := next(filter(None, stages), None)) and len(first) < len(llm.team):
        results["The first stage"] = without([tuple(first)])
    return results


def main() -> None:
    warnings.simplefilter("ignore")
    first = next((int(one) for one in sys.argv[2:] if one.isdigit()), 0)
    for name in [one for one in sys.argv[2:] if not one.isdigit()] or SETTINGS:
        setting, by_size, refused = SETTINGS[name], {}, 0
        rows = setting.rows()
        for seed in range(first, first + SPLITS):
            try:
                for size, results in one_split(setting, rows, seed).items():
                    by_size.setdefault(size, []).extend(results)
            except UsageError as error:
                refused += 1
                print(f"split {seed}: {error}", file=sys.stderr)
        titles = ("Confidence", "Accuracy", "Mean gap of a set", "Answered", "Error of those", "Sets over the rate")
        print_header(f"`{name}`, {setting.max_error:g}, members down", *titles)
        for size in sorted(by_size):
            confidence, accuracy, answered, given, wrong = np.array(by_size[size]).T
            over = ((wrong > setting.max_error * given) & (given >= FEWEST_ANSWERS)).sum()
            means = [100 * float(one.mean()) for one in (confidence, accuracy, abs(confidence - accuracy), answered)]
            error = 100 * float(wrong.sum() / given.sum()) if given.any() else ""
            print_row(size, *means, error, f"{over} of {len(given)}")
        print(f"{refused} of {SPLITS} fits were refused.")


if __name__ == "__main__":
    main()
