"""Rows on which the members disagree: as many of the ensemble's losses as of its wins."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from topla_lc._util.arrays import Bools
from topla_lc.data.ballot import Votes, count_votes
from topla_lc.fitting.examples import Example
from topla_lc.fitting.outcomes import Outcome, outcome_of
from topla_lc.report.study import Study
from topla_lc.tasks.labels.task import Labels

_CASES_OF_A_KIND = 3


@dataclass
class Camp:
    """The members that gave one answer."""

    answer: str
    credit: float
    """1 if it is right, or for text its F1."""
    members: list[str] = field(default_factory=list)
    reply: tuple[str, str] | None = None
    """One member's name and its own words."""


@dataclass(frozen=True)
class Case:
    id: str
    question: str | None
    gold: str
    answer: str
    outcome: Outcome
    camps: list[Camp]
    not_needed: list[str]
    """Members of the team that an adaptive ensemble stopped before."""


@dataclass(frozen=True)
class Cases:
    result: str
    title: str
    count: int
    shown: list[Case]


def disagreements_of(study: Study) -> list[Cases]:
    """Empty if no row tells the ensemble from its members."""
    ensemble, single = study.ensemble.right, study.alone[study.baseline].right
    members = [name for name in study.ranked if name in study.team or name == study.baseline]
    if study.is_text:
        gap = study.ensemble.earned - study.alone[study.baseline].earned
        kinds = (("win", "closer than", gap > 0), ("loss", "further off than", gap < 0)) if gap.any() else ()
        return [
            _cases(study, result, f"Ensemble {how} the {study.baseline_title}", rows, members)
            for result, how, rows in kinds
        ]
    if (ensemble != single).any():
        return [
            _cases(study, "win", f"Ensemble right, {study.baseline_title} wrong", ensemble & ~single, members),
            _cases(study, "loss", f"Ensemble wrong, {study.baseline_title} right", ~ensemble & single, members),
        ]
    rights = np.array([marks.right for marks in study.alone.values()])
    is_split = rights.any(axis=0) & ~rights.all(axis=0)
    if not is_split.any():
        return []
    return [
        _cases(study, "win", "Ensemble right, some model wrong", ensemble & is_split, study.ranked),
        _cases(study, "loss", "Ensemble wrong, some model right", ~ensemble & is_split, study.ranked),
    ]


def _cases(study: Study, result: str, title: str, is_of_kind: Bools, members: Sequence[str]) -> Cases:
    shown = [_case(study, index, members) for index in np.flatnonzero(is_of_kind)[:_CASES_OF_A_KIND].tolist()]
    return Cases(result, title, int(is_of_kind.sum()), shown)


def _case(study: Study, index: int, members: Sequence[str]) -> Case:
    row, outcome = study.rows[index], study.outcomes[index]
    not_needed = [name for name in members if outcome.asked.get(name) == 0 and name != study.baseline]
    ballot = count_votes(row.task, row.votes_of(study.members))
    picks = dict(zip(study.members, ballot.picks.tolist(), strict=True))
    camps: dict[str | None, Camp] = {}
    for name in members:
        if name in not_needed:
            continue
        if study.is_sets or study.is_text:
            answer = outcome_of(study.plain_vote([name]), row).answer
        else:
            answer = None if picks[name] < 0 else ballot.candidates[picks[name]]
        credit = (study.alone[name].earned if study.is_text else study.alone[name].right)[index]
        camp = camps.setdefault(answer, Camp(_written(row, answer), float(credit)))
        camp.members.append(name)
        if camp.reply is None and name in row.outputs and not study.is_text:
            for sample, given in zip(row.outputs[name].samples, row.votes.get(name, Votes()).answers, strict=False):
                is_camps = (given and ballot.candidates[ballot.position[given]]) == answer
                if is_camps and not sample.already_read and sample.text.strip():
                    camp.reply = (name, sample.text.strip())
                    break
    ordered = sorted(camps.values(), key=lambda camp: -len(camp.members))
    gold = " / ".join(_written(row, answer) for answer in row.gold)
    return Case(
        str(row.record.id), row.record.question, gold, _written(row, outcome.answer), outcome, ordered, not_needed
    )


def _written(row: Example, answer: str | None) -> str:
    if answer is None:
        return "(no answer)"
    return (", ".join(row.task.decode(answer)) or "(no label)") if isinstance(row.task, Labels) else answer
