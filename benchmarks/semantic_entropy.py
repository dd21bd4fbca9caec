"""How well entropy over meanings tells wrong answers from right ones, against entropy over strings.

python -m benchmarks.semantic_entropy DATA_FOLDER [CACHE_FILE]

CACHE_FILE keeps the default NLI model's verdicts between runs. Delete it when the model or its template changes.
The scores were chosen on the even rows, counting from 0, so the odd rows are the test.
"""

import json
import re
import string
import sys
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.progress import track
from scipy.stats import entropy, rankdata

from topla_lc._util.arrays import Floats
from topla_lc.data.ballot import Votes
from topla_lc.data.record_files import read_records
from topla_lc.meaning import ByMeaning, Judge, Verdicts, build_judge
from topla_lc.tasks.meaning.judge import Pair
from topla_lc.tasks.short import Short
from topla_lc.tasks.voting import count_votes

SHORT = Short()
RESAMPLES = 2000
BASELINE = "Entropy of strings"
DEFAULT = "**`ByMeaning.entropy`**"


class StoredJudge(Judge):
    """The default NLI judge behind a file of its verdicts. `asked` counts the pairs put to it, stored or not."""

    def __init__(self, path: Path | None) -> None:
        super().__init__()
        self.judge, self.path, self.asked = build_judge("nli"), path, 0
        self.unlike_pairs = self.judge.unlike_pairs
        lines = path.read_text(encoding="utf-8").splitlines() if path and path.exists() else []
        self.stored = {tuple(row[:3]): row[3] for row in map(json.loads, lines)}

    def weigh(self, question: str, pairs: Sequence[Pair]) -> Verdicts:
        self.asked += len(pairs)
        if new := [pair for pair in pairs if (question, *pair) not in self.stored]:
            chances = self.judge.weigh(question, new).chances
            fresh = {(question, *pair): chance for pair, chance in zip(new, chances, strict=True)}
            self.stored |= fresh
            if self.path:
                with self.path.open("a", encoding="utf-8") as file:
                    file.writelines(json.dumps([*key, chance]) + "\n" for key, chance in fresh.items())
        return Verdicts([self.stored[question, *pair] for pair in pairs])


class NeverJoins(Judge):
    """Leaves a score with only what it takes from the wording."""

    def weigh(self, question: str, pairs: Sequence[Pair]) -> Verdicts:
        return Verdicts([0.0] * len(pairs))


@dataclass(frozen=True)
class Row:
    question: str
    answers: tuple[str, ...]
    gold: tuple[str, ...]
    marked_right: bool | None
    """The source's verdict on its main answer, where it gives one."""

    def is_wrong(self, key: Callable[[str], Hashable]) -> bool:
        """The label that every score must predict. No judge has a part in it."""
        if self.marked_right is not None:
            return not self.marked_right
        return Counter(map(key, self.answers)).most_common(1)[0][0] not in map(key, self.gold)

    def matches_gold(self, answer: str) -> bool:
        if self.marked_right is None:
            return SHORT.key(answer) in map(SHORT.key, self.gold)
        # These answers are sentences, which never equal a gold phrase.
        return any(f" {squad_key(gold)} " in f" {squad_key(answer)} " for gold in self.gold)


def read_rows(path: Path) -> list[Row]:
    rows = []
    for record in read_records(path):
        (output,) = record.fields["outputs"].values()
        answers = tuple(filter(None, map(str.strip, output.get("answers") or output["samples"])))
        rows.append(Row(record.question or "", answers, record.gold or (), output.get("main_correct")))
    return rows


def squad_key(answer: str) -> str:
    """The usual normalisation of QA benchmarks: no case, punctuation or articles."""
    bare = answer.lower().translate(str.maketrans("", "", string.punctuation))
    return " ".join(re.sub(r"\b(?:a|an|the)\b", " ", bare).split())


def measure(row: Row, judge: Judge) -> tuple[dict[str, float], dict[str, float]]:
    """Each uncertainty score, and whether each way of voting is right."""
    task = ByMeaning(judge, row.question)
    strings, meanings = (count_votes(grouping, [Votes(row.answers)]) for grouping in (SHORT, task))
    ones = [1.0] * len(row.answers)
    scores = {
        BASELINE: entropy(strings.shares[:, 0]),
        "Entropy of meaning classes": entropy(meanings.shares[:, 0]),
        "Min-entropy of strings": -np.log(strings.shares.max() / strings.shares.sum()),
        "`ByMeaning.entropy` with a judge that joins nothing": ByMeaning(NeverJoins(), row.question).entropy(
            row.answers, ones
        ),
        DEFAULT: task.entropy(row.answers, ones),
    }
    spellings = [answer for answer, candidate in meanings.position.items() if candidate == 0]
    right = {
        "By strings": row.matches_gold(strings.candidates[0]),
        "By meaning, the spelling shown": row.matches_gold(meanings.candidates[0]),
        "By meaning, any spelling in the class": any(map(row.matches_gold, spellings)),
    }
    return scores, {name: float(value) for name, value in right.items()}


def auroc(wrong: Floats, scores: Floats) -> Floats:
    """The Mann-Whitney statistic along the last axis. Rounding keeps equal votes tied."""
    ranks = rankdata(np.round(scores, 9), axis=-1)
    positives = wrong.sum(axis=-1)
    above = (ranks * wrong).sum(axis=-1) - positives * (positives + 1) / 2
    return np.asarray(above / (positives * (wrong.shape[-1] - positives)))


def resamples(size: int) -> np.ndarray:
    """(1 + RESAMPLES, size): the rows as they are, then bootstrap draws. Scores share them, so differences pair up."""
    return np.vstack([np.arange(size), np.random.default_rng(0).integers(size, size=(RESAMPLES, size))])


def with_interval(values: Floats, form: str) -> str:
    low, high = np.percentile(values[1:], [2.5, 97.5])
    return f"{values[0]:{form}} ({low:{form}}, {high:{form}})"


def print_aurocs(wrong: Floats, scores: Sequence[dict[str, float]]) -> None:
    print("| AUROC (95% interval) | Odd rows | Gain | All rows | Gain |\n|---|---|---|---|---|")
    parts = [rows[resamples(len(rows))] for rows in (np.arange(1, len(wrong), 2), np.arange(len(wrong)))]
    found = {
        name: [auroc(wrong[part], np.array([score[name] for score in scores])[part]) for part in parts]
        for name in scores[0]
    }
    for name, results in found.items():
        cells = [name]
        for result, baseline in zip(results, found[BASELINE], strict=True):
            cells += [
                with_interval(result, ".3f"),
                "" if name == BASELINE else with_interval(result - baseline, "+.3f"),
            ]
        print("|", " | ".join(cells), "|")


def print_accuracies(right: Sequence[dict[str, float]]) -> None:
    print("| Vote, all rows | Right, % | Gain (95% interval) |\n|---|---|---|")
    draws = resamples(len(right))
    found = {name: 100 * np.array([row[name] for row in right])[draws].mean(axis=1) for name in right[0]}
    baseline = next(iter(found.values()))
    for name, result in found.items():
        print(
            f"| {name} | {result[0]:.1f} | {'' if result is baseline else with_interval(result - baseline, '+.1f')} |"
        )


def report(name: str, rows: Sequence[Row], judge: StoredJudge) -> None:
    scores, right = zip(*(measure(row, judge) for row in track(rows, name, console=Console(stderr=True))), strict=True)
    wrong = np.array([row.is_wrong(SHORT.key) for row in rows], dtype=float)
    pairs = sum(n * (n - 1) for n in (len(set(SHORT.group(row.answers))) for row in rows))
    reference = auroc(
        np.array([row.is_wrong(squad_key) for row in rows], dtype=float),
        np.array([entropy(list(Counter(map(squad_key, row.answers)).values())) for row in rows]),
    )
    print(f"### {name}\n\n{len(rows)} questions, {wrong.mean():.1%} wrong.", end=" ")
    print(f"Judged: {judge.asked:,} of {pairs:,} ordered pairs of distinct answers ({judge.asked / pairs:.1%}).")
    print(f"With SQuAD's normalisation in place of `short`'s, entropy of strings has an AUROC of {reference:.3f}.\n")
    print_aurocs(wrong, scores)
    print()
    print_accuracies(right)
    print()


def main() -> None:
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    cache = Path(sys.argv[2]) if len(sys.argv) == 3 else None
    for name in ("triviaqa_samples", "nq_sentences"):
        report(name, read_rows(Path(sys.argv[1]) / f"{name}.jsonl.gz"), StoredJudge(cache))


if __name__ == "__main__":
    main()
