"""How well answers are read and grouped: python -m benchmarks.reading DATA_FOLDER [--show]"""

import argparse
import gzip
import json
import logging
import re
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any

from math_verify import parse, verify

from topla_lc.data.samples import Sample
from topla_lc.tasks.maths.equality import equality_key
from topla_lc.tasks.number import Number

NUMBER = Number()
Row = dict[str, Any]
Figures = Iterator[tuple[str, str]]


def load(path: Path) -> list[Row]:
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def share(part: int, whole: int) -> str:
    return f"{part:,} of {whole:,} ({part / max(whole, 1):.2%})"


def is_recorded_right(recorded: str | None, gold: str) -> bool:
    """Judged without the code that is being measured."""
    try:
        return Decimal((recorded or "").replace(",", "")) == Decimal(gold.replace(",", ""))
    except InvalidOperation:
        return False


def is_right(answer: str | None, gold: str) -> bool:
    return answer is not None and NUMBER.group([answer, NUMBER.normalise(gold) or gold])[-1] == 0


def gsm8k_replies(rows: list[Row], disputes: list[str]) -> Figures:
    recorded_right: Counter[str] = Counter()
    both_right: Counter[str] = Counter()
    replies = only_read_right = 0
    started = time.process_time()
    for row in rows:
        for model, output in row["outputs"].items():
            reply, recorded = output["samples"][0], output["answers"][0]
            answer = NUMBER.read_sample(Sample(reply)).answer
            theirs, ours = is_recorded_right(recorded, row["gold"]), is_right(answer, row["gold"])
            replies += 1
            recorded_right[model] += theirs
            both_right[model] += theirs and ours
            only_read_right += ours and not theirs
            if theirs != ours:
                disputes.append(f"gold {row['gold']}, recorded {recorded!r}, read {answer!r}: {reply[-160:]!r}")
    seconds = time.process_time() - started
    worst = min(recorded_right, key=lambda model: both_right[model] / max(recorded_right[model], 1))
    yield "gsm8k: recorded right, and read right", share(both_right.total(), recorded_right.total())
    yield f"gsm8k: the same for the worst model, {worst}", share(both_right[worst], recorded_right[worst])
    yield "gsm8k: recorded wrong, but read right", share(only_read_right, replies - recorded_right.total())
    yield "gsm8k: CPU time per reply", f"{seconds / replies * 1e6:.0f} µs"


def gsm8k_working(rows: list[Row]) -> Figures:
    """The replies' reasoning alone stands for replies with no answer line. Some of it never reaches the answer."""
    outcomes: Counter[str] = Counter()
    for row in rows:
        for output in row["outputs"].values():
            working = re.search(r'"reasoning": *"(.*?)",\s*"answer"', output["samples"][0], re.DOTALL)
            if working and is_recorded_right(output["answers"][0], row["gold"]):
                answer = NUMBER.read(working[1].replace("\\n", "\n"))
                outcomes["no vote" if answer is None else "right" if is_right(answer, row["gold"]) else "wrong"] += 1
    for outcome in ("right", "no vote", "wrong"):
        yield f"gsm8k with the answer field removed: {outcome}", share(outcomes[outcome], outcomes.total())


def math500_groups(rows: list[Row], disputes: list[str]) -> Figures:
    questions: list[dict[str, str]] = []
    for row in rows:
        recorded = [answer for output in row["outputs"].values() for answer in output["answers"] if answer]
        normalised = {written: NUMBER.normalise(written) for written in dict.fromkeys([*recorded, row["gold"]])}
        questions.append({written: answer for written, answer in normalised.items() if answer is not None})
    answers = [list(question.values()) for question in questions]

    equality_key.cache_clear()
    started = time.process_time()
    groups = list(map(NUMBER.group, answers))
    seconds = time.process_time() - started
    equality_key.cache_clear()
    with ThreadPoolExecutor(8) as pool:
        same_in_threads = sum(
            ours == theirs for ours, theirs in zip(groups, pool.map(NUMBER.group, answers), strict=True)
        )

    # Each string is compared with the first of its group, and each group's first with the others'.
    verdicts: Counter[tuple[bool, bool]] = Counter()
    for question, firsts in zip(questions, groups, strict=True):
        written = list(question)
        parsed = [parse(f"\\boxed{{{latex}}}") for latex in written]
        for position, first in enumerate(firsts):
            joined = first != position
            for other in [first] if joined else sorted(set(firsts[:position]))[:5]:
                equal = verify(parsed[other], parsed[position]) or verify(parsed[position], parsed[other])
                verdicts[joined, equal] += 1
                if joined != equal:
                    disputes.append(f"{'joined' if joined else 'apart'}: {written[other]}  |  {written[position]}")
    yield "math500: distinct strings -> votes", f"{sum(map(len, answers)):,} -> {sum(len(set(g)) for g in groups):,}"
    for joined, label in ((True, "joined"), (False, "kept apart")):
        pairs = verdicts[joined, True] + verdicts[joined, False]
        yield f"math500: pairs {label}, and math-verify agrees", share(verdicts[joined, joined], pairs)
    yield "math500: questions grouped the same from 8 threads", share(same_in_threads, len(questions))
    yield "math500: CPU time to group all questions", f"{seconds:.1f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="folder with gsm8k.jsonl.gz and math500.jsonl.gz")
    parser.add_argument("--show", action="store_true", help="also print each disagreement")
    arguments = parser.parse_args()
    logging.getLogger("math_verify").setLevel(logging.CRITICAL)

    disputes: list[str] = []
    gsm8k, math500 = load(arguments.data / "gsm8k.jsonl.gz"), load(arguments.data / "math500.jsonl.gz")
    print("| Measure | Result |\n|---|---|")
    for figures in (gsm8k_replies(gsm8k, disputes), gsm8k_working(gsm8k), math500_groups(math500, disputes)):
        for measure, result in figures:
            print(f"| {measure} | {result} |", flush=True)
    if arguments.show:
        print("", *disputes, sep="\n")


if __name__ == "__main__":
    main()
