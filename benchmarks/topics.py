"""F1 on GoEmotions for one sample and for each aggregation, with live models.

    python -m benchmarks.topics DATA/goemotions.jsonl.gz --samples samples.db

The first rows choose each rule's threshold, the best member and the baseline's topic. The rows after them are scored.
Every rule aggregates the same replies, which are to the prompt that asks for all topics.
"""

import argparse
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from topla_lc import Labels
from topla_lc.cli.output import say, say_table
from topla_lc.data.record_files import read_records
from topla_lc.decide import Scorer
from topla_lc.decide.combiners import RuleVote
from topla_lc.decide.decider import Decider
from topla_lc.fitting.examples import labelled
from topla_lc.fitting.outcomes import outcomes_of
from topla_lc.fitting.sampling import ask_members
from topla_lc.members.build import named_members
from topla_lc.members.panel import Panel
from topla_lc.pipeline.case import Case
from topla_lc.pipeline.job import Job
from topla_lc.tasks import Grading
from topla_lc.tasks.labels.aggregation import DEFAULT_THRESHOLDS, RULES, Rule
from topla_lc.tasks.spec import TaskSpec

MODELS = ("hf:google/flan-t5-base", "hf:google/flan-t5-small")
# None is a third or less, at which a lone vote of three would make a topic.
THRESHOLDS = (0.5, 0.4, 0.6, 0.7, 0.8)
RESAMPLES = 2000

Answers = list[str | None]


def answers_of(examples: Sequence[Case], team: Sequence[str], rule: Rule) -> Answers:
    """An undecided row gets no topic."""
    outcomes = outcomes_of(Decider(tuple(team), Scorer(RuleVote(rule.saved()))), examples)
    return [None if outcome.verdict.objection else outcome.verdict.answer for outcome in outcomes]


def label_scores(examples: Sequence[Case], answers: Answers) -> dict:
    task, golds = examples[0].task, [example.gold for example in examples]
    grades = [Grading.of(task).grade_answers([answer], gold)[0] for answer, gold in zip(answers, golds, strict=True)]
    return Grading.of(task).summary_scores(answers, golds, grades)


def micro_f1(examples: Sequence[Case], team: Sequence[str], rule: Rule) -> float:
    return float(label_scores(examples, answers_of(examples, team, rule))["micro_f1"])


def tuned(name: str, examples: Sequence[Case], team: Sequence[str]) -> Rule:
    rules = [Rule(name, threshold) for threshold in THRESHOLDS] if name in DEFAULT_THRESHOLDS else [Rule(name)]
    return max(rules, key=lambda rule: micro_f1(examples, team, rule))


def first_sample(examples: Sequence[Case]) -> list[Case]:
    return [replace(one, votes={name: votes.first(1) for name, votes in one.votes.items()}) for one in examples]


def resampled_f1(task: Labels, examples: Sequence[Case], answers: Answers) -> np.ndarray:
    """Micro F1 on bootstrap draws of the rows. Every line gets the same draws, so their differences are paired."""
    sets = [(set(task.decode(e.gold[0])), set(task.decode(a or "[]"))) for e, a in zip(examples, answers, strict=True)]
    counts = np.array([(2 * len(gold & given), len(gold) + len(given)) for gold, given in sets])
    totals = counts[np.random.default_rng(0).integers(len(sets), size=(RESAMPLES, len(sets)))].sum(axis=1)
    return totals[:, 0] / totals[:, 1]


def say_scores(task: Labels, choosing: Sequence[Case], scored: Sequence[Case], pool: Sequence[str]) -> None:
    every_row, cut = [*choosing, *scored], len(choosing)
    best = max(pool, key=lambda name: micro_f1(choosing, [name], task.rule))
    [(commonest, _)] = Counter(topic for one in choosing for topic in task.decode(one.gold[0])).most_common(1)
    lines: dict[str, Answers] = {f"always {commonest}": [task.encode([commonest])] * len(every_row)}
    for name in pool:
        lines[f"{name}, one sample"] = answers_of(first_sample(every_row), [name], Rule("exact"))
    for label, team in ((best, [best]), ("all models", pool))[: len(pool)]:
        for rule in (tuned(name, choosing, team) for name in RULES):
            lines[f"{label}, {rule}"] = answers_of(every_row, team, rule)
    one_sample = resampled_f1(task, scored, lines[f"{best}, one sample"][cut:])
    rows = []
    for label, answers in lines.items():
        chosen_on, scores = label_scores(choosing, answers[:cut]), label_scores(scored, answers[cut:])
        low, high = 100 * np.percentile(resampled_f1(task, scored, answers[cut:]) - one_sample, [2.5, 97.5])
        shares = (
            chosen_on["micro_f1"],
            scores["micro_f1"],
            scores["macro_f1"],
            answers[cut:].count(None) / len(scored),
        )
        rows.append([label, *(f"{100 * share:.1f}" for share in shares), f"{low:+.1f} to {high:+.1f}"])
    header = [f"micro F1, first {cut}", "micro F1", "macro F1", "undecided %", "gain on one sample, 95%"]
    say_table([f"{len(scored)} rows", *header], rows)
    say()
    for name in pool:
        sizes = [None if a is None else len(task.decode(a)) for one in every_row for a in one.votes[name].answers]
        several = sum(size is not None and size > 1 for size in sizes)
        say(f"{name}: of {len(sizes)} replies {sizes.count(None)} cast no vote, and {several} name several topics")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("questions", type=Path)
    parser.add_argument("--samples", type=Path, required=True, help="keeps the replies, so that a run resumes")
    parser.add_argument("-m", "--model", action="append", dest="models")
    parser.add_argument("-k", type=int, default=5)
    parser.add_argument("--orders", type=int, default=1)
    parser.add_argument("--max-tokens", type=int, default=10)
    parser.add_argument("--choosing-rows", type=int, default=100)
    parser.add_argument("--scored-rows", type=int, default=300)
    given = parser.parse_args()

    records = list(read_records(given.questions))
    task = Labels(sorted({topic for record in records for topic in record.gold or ()}), orders=given.orders)
    panel = Panel(named_members(given.models or MODELS, k=given.k, max_tokens=given.max_tokens, seed=0))
    examples = labelled(records[: given.choosing_rows + given.scored_rows], TaskSpec(task), panel.members)
    with Job(given.samples) as run:
        run.shows_progress = True
        ask_members(examples, panel, run)
    say_scores(task, examples[: given.choosing_rows], examples[given.choosing_rows :], list(panel.members))


if __name__ == "__main__":
    main()
