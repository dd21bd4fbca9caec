"""How well answers are read and grouped: python -m benchmarks.reading DATA_FOLDER [--cases FOLDER] [--show]"""

import argparse
import datetime
import decimal
import gzip
import json
import logging
import re
import time
import typing
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

from langchain_core.runnables import RunnableLambda
from math_verify import parse, verify
from pydantic import create_model

from topla_lc import ChatEnsemble
from topla_lc.data.samples import Sample
from topla_lc.tasks.maths.equality import equality_key
from topla_lc.tasks.number import Number

NUMBER = Number()
Row = dict[str, Any]
Figures = Iterator[tuple[str, str]]


def load(path: Path) -> list[Row]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def share(part: int, whole: int) -> str:
    return f"{part:,} of {whole:,} ({part / max(whole, 1):.2%})"


def is_recorded_right(recorded: str | None, gold: str) -> bool:
    """Judged without the code that is being measured."""
    try:
        return decimal.Decimal((recorded or "").replace(",", "")) == decimal.Decimal(gold.replace(",", ""))
    except decimal.InvalidOperation:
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
            answer = NUMBER.for_question(row["question"]).read_sample(Sample(reply)).answer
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
                answer = NUMBER.for_question(row["question"]).read(working[1].replace("\\n", "\n"))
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


@cache
def math_verify_accepts(written: str, gold: str) -> bool:
    return bool(verify(parse(f"${gold}$"), parse(written)))


def math_l5_replies(rows: list[Row], disputes: list[str]) -> Figures:
    """math-verify is given the answer field in three ways, as it finds different things in each."""
    ways = {"in a box": "\\boxed{{{}}}", "between dollar signs": "${}$", "as plain text": "{}"}
    right: Counter[str] = Counter()
    replies = [(output, row["gold"]) for row in rows for output in row["outputs"].values()]
    for output, gold in replies:
        answer, field = NUMBER.read_sample(Sample(output["samples"][0])).answer, output["answers"][0] or ""
        ours = is_right(answer, gold)
        theirs = [way for way, form in ways.items() if math_verify_accepts(form.format(field), gold)]
        right.update([*theirs, *["read"] * ours])
        if len(theirs) != ours * len(ways):
            disputes.append(f"gold {gold}, field {field[-80:]!r}, read {answer!r}, math-verify accepts it {theirs}")
    yield "math_l5: raw replies read as equal to gold", share(right["read"], len(replies))
    for way in ways:
        yield f"math_l5: math-verify, given the answer field {way}", share(right[way], len(replies))


def winner_of(case: Row) -> Any:
    """What an ensemble answers whose members give the case's replies."""
    replies = case.get("replies") or [case["reply"]]
    members = [RunnableLambda(lambda _, reply=reply: reply) for reply in replies]
    if case["task"] != "object":
        reply = ChatEnsemble(models=members, task=case["task"], choices=case.get("choices")).invoke("?")
        decision = reply.response_metadata["ensemble"]
        if decision["status"] == "none_of_the_above":
            return []
        return decision["letter" if "letter" in case else "answer"]
    schema = case["schema"]
    if "types" in case:
        modules = {"datetime": datetime, "decimal": decimal, "typing": typing}
        hints = typing.get_type_hints(type("Fields", (), {"__annotations__": case["types"]}), modules, {})
        schema = create_model(schema["title"], **{name: (hint, ...) for name, hint in hints.items()})
    voting = ChatEnsemble(models=members).with_structured_output(schema, method="json_mode", include_raw=True)
    return voting.invoke("?")["raw"].response_metadata["ensemble"]["object"]


def hard_cases(path: Path, disputes: list[str]) -> Figures:
    outcomes: Counter[str] = Counter()
    for case in load(path):
        winner, wanted = winner_of(case), case.get("answer", case.get("letter"))
        if winner == wanted or (winner is None and case.get("no_vote_is_fine")):
            outcomes["pass"] += 1
        else:
            outcomes["no vote" if winner is None else "wrong vote"] += 1
            disputes.append(f"wanted {wanted!r}, got {winner!r}: {case.get('replies') or case['reply']!r}")
    for outcome in ("pass", "wrong vote"):
        yield f"{path.name}: {outcome}", share(outcomes[outcome], outcomes.total())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="folder with gsm8k, math500 and math_l5, each as .jsonl.gz")
    parser.add_argument("--cases", type=Path, help="folder with answers.jsonl and votes.jsonl; default: DATA/../cases")
    parser.add_argument("--show", action="store_true", help="also print each disagreement")
    arguments = parser.parse_args()
    logging.getLogger("math_verify").setLevel(logging.CRITICAL)

    disputes: list[str] = []
    gsm8k, math500, math_l5 = (load(arguments.data / f"{name}.jsonl.gz") for name in ("gsm8k", "math500", "math_l5"))
    cases = arguments.cases or arguments.data.parent / "cases"
    print("| Measure | Result |\n|---|---|")
    for figures in (
        gsm8k_replies(gsm8k, disputes),
        gsm8k_working(gsm8k),
        math500_groups(math500, disputes),
        math_l5_replies(math_l5, disputes),
        *(hard_cases(path, disputes) for path in sorted(cases.glob("*.jsonl"))),
    ):
        for measure, result in figures:
            print(f"| {measure} | {result} |", flush=True)
    if arguments.show:
        print("", *disputes, sep="\n")


if __name__ == "__main__":
    main()
