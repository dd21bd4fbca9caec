"""Gives a decider the thresholds under which its error rate is bounded, with its whole team and in outages."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from topla_lc.decide import Decider
from topla_lc.decide.abstention import outages_in
from topla_lc.errors import UsageError
from topla_lc.fitting.calibrate import Unseen, like, work_of
from topla_lc.fitting.guarantee import (
    AnsweredRows,
    certified_threshold,
    lowest_certified_error,
    questions_needed,
    threshold_above,
)
from topla_lc.fitting.outcomes import Outage, Outcome, answered, outcomes_of
from topla_lc.fitting.splits import PROOF_SHARE
from topla_lc.pipeline.case import Case
from topla_lc.tasks import Counting

_ROWS_FOR_AN_OUTAGE = 600
_WORK_ON_OUTAGES = 20_000


def with_error_bound(
    decider: Decider, pilot: Unseen, proof: Sequence[Case], max_error: float, level: float, effort: float = 1.0
) -> tuple[Decider, dict[str, Any]]:
    """The decider with the threshold that `proof` certifies, and the guarantee for the report."""
    # Repeats of a question are not independent evidence.
    distinct = list({example.repeat_key: example for example in proof}.values())
    rule = Counting.of(proof[0].task).confidence_rule
    least = decider.abstention.under(rule).min_confidence or 0.0
    decider = replace(decider, abstention=decider.abstention.updated(**{rule: least}))
    questions = len({example.question_key for example in distinct})
    first = answered([outcome for fold in like(decider, pilot) for outcome in outcomes_of(*fold)])
    # Votes give few distinct confidences, and a fold's combiner may put one just above where the final one does.
    first = first.on_the_scale_of(answered(outcomes_of(decider, [e for _, fold in pilot for e in fold])).confidence)
    second = answered(outcomes_of(decider, distinct))
    threshold = certified_threshold(first, second, max_error, level)
    if threshold is None:
        lowest = lowest_certified_error(first, second, max_error, level)
        kept = f"the {questions} questions kept for it"
        remedy = f"the lowest that {kept} can is {lowest:g}; allow that, or" if lowest else f"{kept} support no rate;"
        raise UsageError(
            f"the labels cannot support an error rate of {max_error:g} at {level:.0%} confidence: {remedy} "
            f"label more rows{_more_labels(decider, pilot, distinct, max_error, level)}"
        )
    threshold = max(threshold, least)
    decider = replace(decider, abstention=decider.abstention.updated(**{rule: threshold}))
    tested = _tested_outages(decider, distinct[:_ROWS_FOR_AN_OUTAGE], threshold, max_error, level, effort)
    outages = [{"down": sorted(down), "min_confidence": cut} for down, cut in tested.items()]
    guarantee: dict[str, Any] = {"max_error": max_error, "confidence": level, "min_confidence": threshold}
    guarantee |= {"rows": questions, "outages": outages}
    if len(options := {frozenset(Counting.of(example.task).student_labels) for example in proof}) == 1 and any(options):
        guarantee["options"] = sorted(options.pop())
    return replace(decider, outages=outages_in({"guarantee": guarantee})), guarantee


def _tested_outages(
    decider: Decider, proof: Sequence[Case], least: float, max_error: float, level: float, effort: float
) -> dict[frozenset[str], float]:
    """The proof is repeated without each member, then without each pair of those that could be spared, and so on."""
    proved, tested, work = outcomes_of(decider, proof), dict[frozenset[str], float](), 0.0
    for down in () if decider.fuser else _sets_to_test(decider, proved, tested):
        if work > effort * _WORK_ON_OUTAGES:
            break
        is_struck = [any(one.asked[name] for name in down) for one in proved]
        rows = [one.example for one, struck in zip(proved, is_struck, strict=True) if struck]
        outcomes = outcomes_of(decider, rows, [Outage.of(down, bool(row % 2)) for row in range(len(rows))])
        work += work_of(outcomes)
        outcomes += [one for one, struck in zip(proved, is_struck, strict=True) if not struck]
        if (cut := threshold_above(least, _claims(decider, outcomes, down, tested), max_error, level)) is not None:
            tested[down] = cut
    return tested


def _sets_to_test(
    decider: Decider, proved: Sequence[Outcome], tested: dict[frozenset[str], float]
) -> Iterator[frozenset[str]]:
    """A cascade's first stage leads. Then, of each size, those that were down by themselves, and those asked most."""
    seen = Counter(decider.down_in(one.verdict.ballot) for one in proved)
    asked = Counter(name for one in proved for name, count in one.asked.items() if count)
    first = frozenset(name for name in asked if asked[name] == max(asked.values()))
    yield from [first] * (0 < len(first) < len(decider.team))
    sets = [frozenset([name]) for name in decider.team]
    for size in range(1, len(decider.team)):
        in_order = sorted(sets, key=lambda down: (-seen[down], -sum(map(asked.__getitem__, down)), sorted(down)))
        yield from (down for down in in_order if down != first)
        joined = {one | other for one, other in combinations(tested.keys() & sets, 2) if len(one | other) == size + 1}
        sets = [down for down in joined if all(down - {name} in tested for name in down)]


def _claims(
    decider: Decider, outcomes: Sequence[Outcome], down: frozenset[str], tested: dict[frozenset[str], float]
) -> AnsweredRows:
    """A question that ends before all of these members are asked has a threshold already. If it passes, it is in."""
    rows = answered(outcomes)
    lacking = [decider.down_in(one.verdict.ballot) for one in outcomes]
    own = [
        lacks
        for one, lacks in zip(outcomes, lacking, strict=True)
        for claim in one.claims
        if not claim.verdict.objection
    ]
    is_settled = np.array([not down <= lacks for lacks in own], bool)
    is_in = np.where(is_settled, rows.confidence >= np.array([tested.get(lacks, 0.0) for lacks in own]) - 1e-9, True)
    return replace(rows, confidence=np.where(is_settled, 1.0, rows.confidence)).where(is_in)


def _more_labels(decider: Decider, pilot: Unseen, proof: Sequence[Case], max_error: float, level: float) -> str:
    folds = [*like(decider, pilot), (decider, proof)]
    outcomes = [one for fold in folds for one in outcomes_of(*fold) if not one.example.record.is_picked]
    needed = questions_needed(answered(outcomes), len({one.example.question_key for one in outcomes}), max_error, level)
    if needed is None:
        return ", though so far not even its surest answers look that good, and better members may help more"
    had = len({example.question_key for example in proof})
    more = max(needed - had, had / 4) / PROOF_SHARE
    return f": about {float(f'{more:.2g}'):,.0f} more random ones would probably do"
