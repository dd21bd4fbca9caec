"""Accuracy on unseen rows of the best member, the plain vote, the paper's recipe and `auto`.

python -m benchmarks.accuracy DATA
"""

from dataclasses import replace

import numpy as np

from benchmarks.pools import MIDDLE_POOL, SMALL_POOL, SPLITS, Pool, accuracy, print_header, print_row

POOLS = [
    ("gsm8k", "number", "small pool", SMALL_POOL),
    ("gsm8k", "number", "all 30", None),
    ("mmlu_pro", "choice", "middle pool", MIDDLE_POOL),
    ("mmlu_pro", "choice", "all 28", None),
    ("gpqa_diamond", "choice", "all 6", None),
]


def one_split(pool: Pool, seed: int, labels: int | None) -> list[float]:
    seen, unseen = pool.split(seed)
    paper, auto = (pool.fit(seen[:labels], method=method, seed=seed) for method in ("paper", "auto"))
    scores = [
        accuracy(d, unseen)
        for d in (pool.plain([auto.report["best_member"]]), pool.plain(), paper.decider, auto.decider)
    ]
    scores += [len(paper.decider.team), len(auto.decider.team)]
    if labels is None:
        for decider, whole in ((paper.decider, scores[2]), (auto.decider, scores[3])):
            losses = [whole - accuracy(decider, unseen, name) for name in decider.team if len(decider.team) > 1] or [
                np.nan
            ]
            scores += [np.mean(losses), np.max(losses)]
        scores.append(accuracy(pool.fit([replace(record, gold=None) for record in seen]).decider, unseen))
    return scores


def main() -> None:
    print_header(
        "Data", "Labels", "Best member", "Plain vote", "Paper", "Auto", "Auto - best other", "Team: paper, auto"
    )
    rows, with_all_labels = [], {}
    for settings in POOLS:
        pool = Pool(*settings)
        available = len(pool.split(0)[0])
        for labels in (None, 200) if available > 200 else (None,):
            means = np.nanmean([one_split(pool, seed, labels) for seed in range(SPLITS)], axis=0).tolist()
            margin, teams = f"{means[3] - max(means[:3]):+.1f}", "{:.1f}, {:.1f}".format(*means[4:6])
            print_row(pool.title, labels or available, *means[:4], margin, teams)
            rows.append(means[:4])
            with_all_labels.setdefault(pool.title, means)
    print_row("Mean", "", *np.mean(rows, axis=0).tolist(), "", "")
    print_header("Points lost with one member down", "Paper: mean", "Paper: worst", "Auto: mean", "Auto: worst")
    for title, means in with_all_labels.items():
        print_row(title, *means[6:10])
    print_header("With no gold answers", "Plain vote", "Weighted by agreement")
    for title, means in with_all_labels.items():
        print_row(title, means[1], means[10])


if __name__ == "__main__":
    main()
