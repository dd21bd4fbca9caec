"""How often `drift` is right, what suggested labels are worth, and what logging adds to a decision.

python -m benchmarks.production DATA [drift] [labels] [logging]
"""

import sys
import tempfile
import time
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
from langchain_core.runnables import RunnableLambda

from benchmarks.pools import MIDDLE_POOL, SMALL_POOL, SPLITS, Pool, accuracy, informed, print_header, print_row
from topla_lc import ChatEnsemble, ToplaWarning
from topla_lc.data import Output, Sample
from topla_lc.data.record import DISAGREEMENT
from topla_lc.decide.plans import AdaptivePlan
from topla_lc.fitting.baseline import behaviour_of
from topla_lc.fitting.drift import changes_between, moved_members
from topla_lc.fitting.examples import as_they_come
from topla_lc.fitting.suggesting import suggest
from topla_lc.tasks import count_votes

WINDOW, WINDOWS, SPOILT_SHARE, EXPLORE = 300, 20, 0.3, 0.02
FITTED_ON = 600


def pools() -> list[Pool]:
    return [Pool("gsm8k", "number", "small pool", SMALL_POOL), Pool("mmlu_pro", "choice", "middle pool", MIDDLE_POOL)]


def logged(example, explored: bool):
    """As an ensemble's log would hold it."""
    return replace(example, record=replace(example.record, fields={"explored": explored, "version": ""}))


def spoilt(example, name: str, rng):
    """The member gives a wrong answer, at random."""
    wrong = [one for one in example.task.fixed_options if one not in example.gold] or [str(rng.integers(10**5, 10**6))]
    copy = replace(example, outputs=dict(example.outputs), votes=dict(example.votes))
    copy.add(
        {
            name: Output(
                [
                    Sample(f"Final answer: {rng.choice(wrong)}")
                    if not example.task.fixed_options
                    else Sample(letter(example, rng.choice(wrong)), already_read=True)
                ]
            )
        }
    )
    return copy


def letter(example, option: str) -> str:
    return example.task.letters[example.task.fixed_options.index(option)]


def drift() -> None:
    print_header("Data", "Fit", "False alarms, %", "Caught, %", "Named alone, %")
    for pool in pools():
        for adaptive in (False, True):
            counts = []
            for seed in range(SPLITS):
                rng, (seen, unseen) = np.random.default_rng(seed), pool.split(seed)
                unseen = [*unseen, *as_they_come(seen[FITTED_ON:700], pool.spec, pool.panel.members)]
                state = pool.fit(seen[:FITTED_ON], adaptive=adaptive, read_question=False)
                leader = max(state.decider.team, key=lambda name: accuracy(pool.plain([name]), unseen[:WINDOW]))
                if isinstance(state.decider.plan, AdaptivePlan):  # The one that the most answers rest on.
                    leader = state.decider.team[int(np.argmax(state.decider.plan.worth))]
                for _ in range(WINDOWS):
                    drawn = [unseen[at] for at in rng.choice(len(unseen), WINDOW, replace=False)]
                    calm = [logged(one, rng.random() < EXPLORE) for one in drawn]
                    moved = [spoilt(one, leader, rng) if rng.random() < SPOILT_SHARE else one for one in calm]
                    found = [
                        changes_between(state.report["baseline"], behaviour_of(state.decider, one))
                        for one in (calm, moved)
                    ]
                    counts.append(
                        [*(any(one["moved"] for one in own) for own in found), moved_members(found[1]) == [leader]]
                    )
            print_row(pool.title, "adaptive" if adaptive else "default", *map(float, 100 * np.mean(counts, axis=0)))


def labels() -> None:
    """The fit also has the other rows of the 600, without their gold."""
    print_header("Data", "Labels", "Random", "Half disputed", "Gain, with its standard error")
    for pool in pools():
        splits = [pool.split(seed) for seed in range(SPLITS)]
        print_row(
            pool.title,
            "plain vote",
            float(np.mean([accuracy(pool.plain(), unseen[:1000]) for _, unseen in splits])),
            "",
            "",
        )
        for count in (0, 15, 50, 100, 200):
            scores = np.array(
                [
                    [_with_labels(pool, *split, count, share, seed) for share in (1, 0.5)]
                    for seed, split in enumerate(splits)
                ]
            )
            gains = scores[:, 1] - scores[:, 0]
            print_row(
                pool.title,
                count,
                *map(float, scores.mean(axis=0)),
                f"{gains.mean():+.1f} ± {gains.std(ddof=1) / len(gains) ** 0.5:.1f}",
            )


def disagreement(example, team: list[str]) -> float:
    """The share of the vote that is not for the leading answer."""
    shares = count_votes(example.task, example.votes_of(team)).shares.sum(axis=1)
    return max(0.0, 1 - shares.max() / shares.sum()) if shares.any() else 0.0


def _with_labels(pool: Pool, seen: list, unseen: list, count: int, random_share: float, seed: int) -> float:
    bare = [replace(one, gold=None) for one in seen[:FITTED_ON]]
    rng, examples = np.random.default_rng(seed), as_they_come(bare, pool.spec, pool.panel.members)
    picked = {row["id"]: row["picked"] for row in suggest(examples, round(count * random_share), seed)}
    others = [one for one in examples if one.record.id not in picked]
    doubts = np.array([disagreement(one, list(pool.panel.members)) for one in others])
    order = np.argsort(rng.exponential(size=len(doubts)) / (doubts + 1e-9))  # A draw in proportion to the doubt.
    picked |= {others[at].record.id: DISAGREEMENT for at in order[: count - len(picked)]}
    records = [
        replace(one, fields={"picked": picked[one.id]}) if one.id in picked else own
        for one, own in zip(seen, bare, strict=False)
    ]
    state = pool.fit(records)
    return accuracy(state.decider, informed(state, unseen[:1000]))


def logging() -> None:
    """Three members that reply at once with 1,000 characters, asked in turn with and without a log."""
    models = [RunnableLambda(lambda _: "Some words. " * 82 + "Final answer: 4") for _ in range(3)]
    with tempfile.TemporaryDirectory() as folder:
        ensembles = [ChatEnsemble(models=models, task="number", log=log) for log in (None, Path(folder, "log.jsonl"))]
        seconds = np.zeros((1000, 2))
        for turn, which in np.ndindex(seconds.shape):
            started = time.process_time()
            ensembles[which].invoke("What is 2 + 2?")
            seconds[turn, which] = time.process_time() - started
    without, with_log = 1000 * np.median(seconds, axis=0)
    print(f"\nA decision takes {without:.2f} CPU ms, and {with_log:.2f} with a log ({with_log / without:.2f} times).")


if __name__ == "__main__":
    warnings.simplefilter("ignore", ToplaWarning)
    for part in (drift, labels, logging):
        if part.__name__ in sys.argv[2:] or len(sys.argv) == 2:
            part()
