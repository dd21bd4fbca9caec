"""What the best member's accuracy costs with a cascade, beside two simpler ways to save.

python -m benchmarks.frontier DATA [bfcl | gsm8k | mmlu_pro | math_l5] [FIRST SEED]

It uses the public interface alone. The baselines are chosen on the same rows that `fit` gets.
"""

import json
import sys
import time
import warnings
from itertools import combinations

import numpy as np

from benchmarks.pools import SPLITS, data_folder, load, print_header, print_row, seen_and_unseen
from topla_lc import ChatEnsemble, UsageError
from topla_lc.data.record_files import read_records
from topla_lc.fitting.costs import estimate_missing_costs
from topla_lc.fitting.examples import labelled
from topla_lc.members.replay import recorded_members
from topla_lc.tasks import Binding, TaskSpec

TASKS = {"bfcl": "tools", "gsm8k": "number", "mmlu_pro": "choice", "math_l5": "number"}
TOKENS_OF_A_LOST_REPLY = 300
WITHIN = 0.005


def priced(name: str) -> list[dict]:
    """Recordings with no costs at all get assumed ones: four characters to a token, at prices.json."""
    prices, rows = json.loads((data_folder() / "prices.json").read_text()), [dict(one.fields) for one in load(name)]
    if any("cost" in output for output in rows[0]["outputs"].values()):
        return rows
    for row in rows:
        read, outputs = len(row["question"] + "".join(row.get("choices", ()))) / 4, {}
        for model, output in row["outputs"].items():
            written = len(output["samples"][0] or "") / 4 if "samples" in output else TOKENS_OF_A_LOST_REPLY
            kept = "samples" if name == "gsm8k" else "answers"
            outputs[model] = {kept: output[kept], "cost": float(np.dot(prices[model], (read, written))) / 1e6}
        row["outputs"] = outputs
    return rows


class Singles:
    """Each member's answer to each row, as a number that equal answers share, with its grade and its cost."""

    def __init__(self, rows: list[dict], task: str) -> None:
        records = list(read_records(rows))
        members, spec = recorded_members(records), TaskSpec(task).with_form(Binding(), records[0])
        examples, self.names = labelled(records, spec, members), list(members)
        parts = [example.parts(self.names)[0] for example in examples]
        self.picks = np.array([part.ballot.picks for part in parts])
        self.right = np.array([np.append(part.credit, 0)[part.ballot.picks] for part in parts])
        estimate_missing_costs(examples)
        self.cost = np.array([[one.outputs[name].usage.cost for name in self.names] for one in examples])
        if task == "tools":
            self.right = np.array([[row["outputs"][name]["correct"][0] for name in self.names] for row in rows], float)

    def alone(self, member: int) -> list[float]:
        return [self.right[:, member].mean(), self.cost[:, member].mean(), 1, 1]

    def pair_then(self, one: int, other: int, best: int) -> list[float]:
        differ = (self.picks[:, one] != self.picks[:, other]) | (self.picks[:, one] < 0)
        cost = self.cost[:, [one, other]].sum(axis=1) + differ * self.cost[:, best]
        right = np.where(differ, self.right[:, best], self.right[:, one])
        return [right.mean(), cost.mean(), 2 + differ.mean(), 1 + differ.mean()]


def cheapest(options: list, figures, least: float):
    """Of those within half a point of the best member, or else the most accurate."""
    good = [one for one in options if figures(one)[0] >= least - WITHIN]
    return min(good, key=lambda one: figures(one)[1]) if good else max(options, key=lambda one: figures(one)[0])


def measured(llm: ChatEnsemble, unseen: list[dict], task: str, **target) -> list[float]:
    """With a cost that no point keeps to, there are no figures."""
    try:
        llm = llm.at(**target) if target else llm
    except UsageError:
        return [np.nan] * 5
    report = llm.evaluate(unseen if task == "tools" else [only(row, llm.team) for row in unseen], progress=False)
    line = report["ensemble"]
    return [*(line[key] for key in ("accuracy", "cost", "calls", "rounds")), report["uncertainty"]["calibration_error"]]


def only(row: dict, team: list[str]) -> dict:
    return row | {"outputs": {name: row["outputs"][name] for name in team}}


def one_split(rows: list[dict], task: str, seed: int) -> tuple[dict[str, list[float]], float]:
    seen, unseen = ([dict(one.fields) for one in side] for side in seen_and_unseen(list(read_records(rows)), seed))
    started = time.process_time()
    fitted = ChatEnsemble.from_records(seen, task=task).fit(seen, adaptive=True, seed=seed, progress=False)
    seconds, known, new = time.process_time() - started, Singles(seen, task), Singles(unseen, task)
    best, members = known.names.index(fitted.report["best_member"]), list(range(len(known.names)))
    least, price = known.alone(best)[:2]
    pairs = list(combinations([member for member in members if member != best], 2))
    lines = {
        "Best member": new.alone(best),
        "Cheapest model as accurate": new.alone(cheapest(members, known.alone, least)),
        "Two cheap models, then the best": new.pair_then(
            *cheapest(pairs, lambda p: known.pair_then(*p, best), least), best
        ),
        '`at(match="best")`': measured(fitted, unseen, task, match="best"),
        **{
            f"`at(cost=)`, {share:.0%}": measured(fitted, unseen, task, cost=share * price) for share in (0.1, 0.3, 0.6)
        },
        "No target": measured(fitted, unseen, task),
    }
    whole = lines["Best member"][1]
    return {title: [100 * one[0], 100 * one[1] / whole, *one[2:], np.nan][:5] for title, one in lines.items()}, seconds


def main() -> None:
    warnings.simplefilter("ignore")
    first = int(sys.argv[3]) if sys.argv[3:] else 0
    for name in sys.argv[2:3] or TASKS:
        rows = priced(name)
        splits, seconds = zip(
            *(one_split(rows, TASKS[name], seed) for seed in range(first, first + SPLITS)), strict=True
        )
        print_header(f"`{name}`", "Accuracy", "Cost, % of the best member's", "Calls", "Rounds", "Calibration error")
        for title in splits[0]:
            *figures, error = np.mean([one[title] for one in splits], axis=0).tolist()
            print_row(title, *figures, "" if np.isnan(error) else f"{error:.3f}")
        print(f"A fit took {np.mean(seconds):.0f} CPU seconds.")


if __name__ == "__main__":
    main()
