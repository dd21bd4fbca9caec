"""Scores objects by field, and calls by tool."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from topla_lc.data import Ballot, BallotTable
from topla_lc.decide import Decider
from topla_lc.decide.combiners import StagedVote
from topla_lc.fitting.outcomes import Outcome
from topla_lc.fitting.plain_votes import PlainVotes
from topla_lc.tasks import Grading

_RATES = ("accuracy", "vote", "best_member", "review")
_MOST_SECTIONS = 100
_BALLOTS_FOR_TRUST = 100


def sections_of(
    outcomes: Sequence[Outcome], decider: Decider, own_rows: int, votes: PlainVotes, of_best: list[str | None] | None
) -> dict[str, Any]:
    """The most frequent sections, each with its scores beside the plain vote's and the best member's.

    The first `own_rows` outcomes are this decider's. The others are from other folds.
    """
    lines = {"accuracy": [outcome.verdict.answer for outcome in outcomes], "vote": votes.answers(votes.pool)}
    lines |= {"best_member": of_best} if of_best else {}
    marks: defaultdict[str, defaultdict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for line, answers in lines.items():
        for outcome, answer in zip(outcomes, answers, strict=True):
            for section, is_right in _marks(outcome, answer):
                marks[section][line].append(is_right)
    ballots: defaultdict[str, list[Ballot]] = defaultdict(list)
    for row, outcome in enumerate(outcomes):
        for section, is_held, ballot in _decisions(outcome):
            marks[section]["review"].append(is_held)
            ballots[section] += [ballot] * (row < own_rows)
    counts = {section: len(own["accuracy"]) for section, own in marks.items() if own["accuracy"]}
    return {
        section: {"count": counts[section]}
        | {line: float(np.mean(own)) if (own := marks[section][line]) else None for line in _RATES}
        | {"trust": _trust(decider, ballots[section])}
        for section in sorted(counts, key=lambda name: -counts[name])[:_MOST_SECTIONS]
    }


def _marks(outcome: Outcome, answer: str | None) -> list[tuple[str, bool]]:
    example = outcome.example
    if (own := example.grader.grade_sections(answer, example.gold)) is not None:
        return own
    return [(section, example.grade(answer).is_right) for section in _section_of_row(outcome)]


def _section_of_row(outcome: Outcome) -> list[str]:
    """That of the gold answer or, with none, of the ensemble's."""
    answer = next(iter(outcome.example.gold), outcome.verdict.answer)
    section = answer and Grading.of(outcome.example.task).section_of_answer(answer)
    return [section] if section else []


def _decisions(outcome: Outcome) -> Iterator[tuple[str, bool, Ballot]]:
    """Each claim's section, whether it is held back, and its ballot."""
    for verdict, _, path in outcome.claims:
        for section in [Grading.of(outcome.example.task).section_of_field(path)] if path else _section_of_row(outcome):
            yield section, bool(verdict.objection), verdict.ballot


def _trust(decider: Decider, ballots: Sequence[Ballot]) -> dict[str, float] | None:
    """Each member's mean share of the weight on these ballots, the most trusted first."""
    combiner = decider.scorer.combiner  # A cascade's last stage has the whole team.
    vote = combiner.stages[-1].vote if isinstance(combiner, StagedVote) else getattr(combiner, "learned", None)
    if not ballots or vote is None:
        return None
    weights = np.maximum(vote.trust(BallotTable.of(ballots[:_BALLOTS_FOR_TRUST])), 1e-9)
    shares = (weights / weights.sum(axis=1, keepdims=True)).mean(axis=0)
    return {decider.team[at]: float(shares[at]) for at in np.argsort(-shares, kind="stable")}
