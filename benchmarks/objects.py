"""Objects and tool calls on unseen rows, beside the best member and the plain vote.

python -m benchmarks.objects DATA [sob_documents | rct_numbers | bfcl] [FIRST SEED]

It uses the public interface alone, and has its own scoring.
"""

import sys
import warnings
from collections.abc import Iterator

import numpy as np

from benchmarks.pools import SPLITS, load, print_header, print_row, seen_and_unseen
from topla_lc import ChatEnsemble
from topla_lc.fitting.metrics import auroc, calibration_error


def leaves(value, path: str = "") -> Iterator[tuple[str, object]]:
    if isinstance(value, dict) and value:
        for key, inner in value.items():
            yield from leaves(inner, f"{path}.{key}" if path else key)
    elif isinstance(value, list) and value:
        for index, inner in enumerate(value):
            yield from leaves(inner, f"{path}[{index}]")
    else:
        yield path, " ".join(value.casefold().split()) if isinstance(value, str) else value


def by_position(value, gold) -> float:
    """The share of the gold's leaves that `value` has at the very same path. No list items are paired."""
    given = dict(leaves(value))
    return float(np.mean([path in given and given[path] == wanted for path, wanted in leaves(gold)]))


def field_marks(decisions: list[dict], rows: list[dict]) -> tuple[np.ndarray, np.ndarray]:
    """Each field's confidence, and whether the gold has its value at its path."""
    marks = []
    for decision, row in zip(decisions, rows, strict=True):
        gold, given = dict(leaves(row["gold"])), dict(leaves(decision["object"]))
        marks += [
            (one["confidence"], gold.get(path, ...) == given.get(path)) for path, one in decision["fields"].items()
        ]
    confidence, right = np.array(marks).T
    return confidence, right > 0


def split(name: str, seed: int) -> tuple[list[dict], list[dict]]:
    return tuple([dict(record.fields) for record in side] for side in seen_and_unseen(load(name), seed))


def of_objects(name: str, seed: int) -> list[float]:
    seen, unseen = split(name, seed)
    vote = ChatEnsemble.from_records(seen, task="object")
    fitted = vote.fit(seen, seed=seed, progress=False)
    report, best = fitted.evaluate(unseen, progress=False), fitted.report["best_member"]
    decided = [list(llm.predict(unseen, progress=False)) for llm in (vote, fitted)]
    alone = [(row["outputs"].get(best) or {"answers": [None]})["answers"][0] for row in unseen]
    values = [alone, *([decision["object"] for decision in own] for own in decided)]
    strict = [
        100 * np.mean([by_position(one, row["gold"]) for one, row in zip(own, unseen, strict=True)]) for own in values
    ]
    paired = [100 * line["recall"] for line in (report["members"][best], report["vote"], report["ensemble"])]
    of_vote, marks = (field_marks(own, unseen) for own in decided)
    sure = report["uncertainty"]
    by_path = [auroc(*of_vote), auroc(*marks), calibration_error(*marks)]
    return [*strict, *paired, report["ensemble"]["calls"], *by_path, sure["auroc"], sure["calibration_error"]]


def verdict_on(calls: list[dict], row: dict) -> bool:
    """The leaderboard's verdict on a member that made these very calls. Calls that none made count as wrong."""
    return next((own["correct"][0] for own in row["outputs"].values() if own["answers"][0] == calls), False)


def of_calls(name: str, seed: int) -> list[list[float]]:
    seen, unseen = split(name, seed)
    vote, lines = ChatEnsemble.from_records(seen, task="tools"), []
    settings = ({}, {"max_models": 4}, {"adaptive": True})
    fits = [vote.fit(seen, seed=seed, progress=False, **one) for one in settings]
    for llm in (vote, vote.model_copy(update={"adaptive": True}), *fits):
        decisions = list(llm.predict(unseen, progress=False))
        right = np.array([verdict_on(one["tool_calls"], row) for one, row in zip(decisions, unseen, strict=True)])
        confidence, calls = np.array([(one["confidence"], one["calls"]) for one in decisions]).T
        lines.append([100 * right.mean(), calls.mean(), auroc(confidence, right), calibration_error(confidence, right)])
    best = max(vote.team, key=lambda member: sum(row["outputs"][member]["correct"][0] for row in seen))
    return [[100 * np.mean([row["outputs"][best]["correct"][0] for row in unseen]), 1, np.nan, np.nan], *lines]


def main() -> None:
    warnings.simplefilter("ignore")
    first = int(sys.argv[3]) if sys.argv[3:] else 0
    seeds = range(first, first + SPLITS)
    for name in sys.argv[2:3] or ("sob_documents", "rct_numbers", "bfcl"):
        if name == "bfcl":
            print_header("`bfcl`", "Accuracy", "Calls", "AUROC", "Calibration error")
            titles = (
                "Best member",
                "Plain vote",
                "Plain vote, adaptive",
                "Fitted",
                "Fitted, 4 models",
                "Fitted, adaptive",
            )
            for title, line in zip(titles, np.mean([of_calls(name, seed) for seed in seeds], axis=0), strict=True):
                print_row(title, line[0], f"{line[1]:.2f}", *(f"{one:.3f}" for one in line[2:]))
            continue
        means = np.mean([of_objects(name, seed) for seed in seeds], axis=0).tolist()
        print_header(f"`{name}`", "Best member", "Plain vote", "Fitted", "Calls", "AUROC: vote", "AUROC", "Calibration")
        print_row("by position", *means[:3], means[6], *(f"{one:.3f}" for one in means[7:10]))
        print_row("items paired", *means[3:6], means[6], "", *(f"{one:.3f}" for one in means[10:]))


if __name__ == "__main__":
    main()
