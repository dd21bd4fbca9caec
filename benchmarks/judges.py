"""Panels of judges on ratings and on pairs of replies, and `check` on replies from outside the team.

python -m benchmarks.judges DATA [ratings] [pairs] [numbers] [texts]
"""

import sys
import warnings
from dataclasses import replace
from functools import cache

import numpy as np

from benchmarks.pools import SMALL_POOL, SPLITS, load, print_header, print_row, seen_and_unseen
from topla_lc import ChatEnsemble, Rating, ToplaWarning
from topla_lc.fitting.metrics import auroc, calibration_error
from topla_lc.tasks import Grading
from topla_lc.tasks.text_scores import content_words, f1


def panel(data: str, keys: dict[str, str], **settings) -> list[dict]:
    reports = []
    for seed in range(SPLITS):
        seen, unseen = seen_and_unseen(load(data), seed)
        fitted = ChatEnsemble.from_records(seen, **settings).fit(seen, progress=False)
        reports.append(fitted.evaluate(unseen, progress=False))
    lines = {
        "Best judge": [one["members"][one["best_member"]] for one in reports],
        "Plain vote": [one["vote"] for one in reports],
        "Fitted": [one["ensemble"] for one in reports],
    }
    print_header(f"`{data}`", "Accuracy", *keys.values())
    for name, own in lines.items():
        means = {key: np.mean([line[key] for line in own]) for key in ("accuracy", *keys)}
        print_row(name, 100 * means["accuracy"], *(f"{means[key]:.3f}" for key in keys))
    gains = [100 * (a["accuracy"] - b["accuracy"]) for a, b in zip(lines["Fitted"], lines["Best judge"], strict=True)]
    print(f"On {reports[0]['rows']} rows a split, the gain on the best judge is {min(gains):.1f} to {max(gains):.1f}.")
    return reports


def ratings() -> None:
    panel("cebab_stars", {"mae": "Mean error", "kappa": "Kappa", "spearman": "Rank correlation"}, task=Rating(1, 5))


def pairs() -> None:
    reports = panel("llmbar", {}, task="choice", permute=True)
    for name in reports[0]["members"]:
        print(f"{name} changes its mind on {np.mean([one['members'][name]['flips'] for one in reports]):.0%}")


def chances(llm: ChatEnsemble, records: list, author: str) -> np.ndarray:
    rows = [replace(one, fields={"reply": one.outputs[author].samples[0].text}) for one in records]
    return np.array([one["confidence"] for one in llm.predict(rows, check="reply", progress=False)])


@cache
def ensembles(data: str, task: str, team: tuple[str, ...], seed: int) -> tuple[list[ChatEnsemble], list]:
    """Unfitted and fitted, with the unseen rows. The fit sees no reply from outside the team."""
    seen, unseen = seen_and_unseen(load(data, raw_replies=data == "gsm8k"), seed)
    plain = ChatEnsemble.from_records(seen, team, task=task)
    return [plain, plain.fit(seen, min_models=len(team), progress=False)], unseen


def checks(data: str, task: str, team: list[str], author: str, splits: int, is_right, baselines=()) -> list[float]:
    """The share of right replies, AUROCs, and calibration errors."""
    figures = []
    for seed in range(splits):
        both, unseen = ensembles(data, task, tuple(team), seed)
        unseen = [one for one in unseen if is_right(one, author) is not None]
        right = np.array([is_right(one, author) for one in unseen])
        found = [chances(llm, unseen, author) for llm in both]
        others = [np.array([baseline(one, team, author) for one in unseen]) for baseline in baselines]
        ranked = [auroc(one, right) for one in (*others, *found)]
        figures.append([right.mean(), *ranked, *(calibration_error(one, right) for one in found)])
    return np.mean(figures, axis=0).tolist()


def print_checks(name: str, figures: list[float]) -> None:
    print_row(name, 100 * figures[0], *(f"{one:.3f}" for one in figures[1:]))


_CHECKED = ("AUROC, unfitted", "AUROC, fitted", "Calibration error, unfitted", "Calibration error, fitted")


def numbers() -> None:
    """Authors at even steps from the weakest to the strongest of the models outside the small pool."""
    records, number = load("gsm8k", raw_replies=True), ChatEnsemble.from_records(load("gsm8k"), task="number")
    task = number._ensemble.spec.task_of(records[0])

    def is_right(record, author):
        answer = task.read_sample(record.outputs[author].samples[0]).answer
        return answer and Grading.of(task).grade_answers([answer], tuple(map(task.normalise, record.gold)))[0].is_right

    outside = [name for name in records[0].outputs if name not in SMALL_POOL]
    outside.sort(key=lambda name: sum(bool(is_right(one, name)) for one in records))
    print_header("Author on `gsm8k`", "Right, %", *_CHECKED)
    for author in outside[:: (len(outside) - 1) // 3]:
        print_checks(author, checks("gsm8k", "number", SMALL_POOL, author, SPLITS, is_right))


def texts() -> None:
    def said(record, name):
        return record.outputs[name].samples[0].text

    def equal_strings(record, team, author):
        return np.mean([content_words(said(record, name)) == content_words(said(record, author)) for name in team])

    def word_overlap(record, team, author):
        return np.mean([f1(said(record, author), [said(record, name)]) for name in team])

    def verdict(record, author):
        return record.outputs[author].samples[0].is_correct

    # Without its gold, a row is labelled by its verdicts.
    records = load("evouna", raw_replies=False)
    records[:] = [replace(one, gold=None) for one in records]
    print_header("Author on `evouna`", "Right, %", "AUROC, equal strings", "AUROC, word F1", *_CHECKED)
    for author in (names := list(records[0].outputs)):
        team = [name for name in names if name != author]
        print_checks(author, checks("evouna", "text", team, author, 1, verdict, (equal_strings, word_overlap)))


if __name__ == "__main__":
    warnings.simplefilter("ignore", ToplaWarning)
    for part in (ratings, pairs, numbers, texts):
        if part.__name__ in sys.argv[2:] or len(sys.argv) == 2:
            part()
