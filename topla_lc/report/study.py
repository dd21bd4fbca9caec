"""A report together with its rows, replayed once for all parts of the page."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from topla_lc._util.arrays import Bools
from topla_lc.data.ballot import Ballot, count_votes
from topla_lc.decide.decider import Decider
from topla_lc.fitting.examples import Example
from topla_lc.fitting.outcomes import Outcome, outcome_of
from topla_lc.pipeline.state import Fitted, plain_combiner
from topla_lc.report.findings import measure_of, vote_title
from topla_lc.report.marks import Marks

MOST_ROWS = 2000
_MOST_VOTES = 60_000
_FEWEST_ROWS = 300
# Sets of labels are aggregated for each member apart, which takes about as long as counting this many votes.
_VOTES_PER_REPLAY = 15


def sample_of(examples: Sequence[Example], most: int) -> Sequence[Example]:
    """At random, as files are often sorted by subject. The same rows give the same sample."""
    if len(examples) <= most:
        return examples
    return [examples[index] for index in sorted(np.random.default_rng(0).choice(len(examples), most, replace=False))]


class Study:
    def __init__(self, examples: Sequence[Example], fitted: Fitted, report: Mapping[str, Any]) -> None:
        self.fitted, self.report = fitted, report
        self.members: Mapping[str, Mapping[str, Any]] = report["members"]
        self.team = fitted.decider.team
        self.is_sets = "micro_f1" in report["ensemble"]
        self.is_text = "f1" in report["ensemble"]
        self.measure, self.measure_name = measure_of(report)
        self.vote_title = vote_title(report)
        self.ranked = sorted(self.members, key=lambda name: -self.members[name][self.measure])
        self.is_baseline_unbiased = report["best_member"] in self.members
        self.baseline: str = report["best_member"] if self.is_baseline_unbiased else self.ranked[0]
        """The model that one would use alone."""
        self.top = max(self.baseline, self.ranked[0], key=lambda name: self.members[name][self.measure])
        """The best on these rows, which may owe its place to luck."""
        self.baseline_title = "best single model" if self.top == self.baseline else "best model in training"
        self.recalibrated: Mapping[str, Any] | None = report.get("recalibrated")
        """The line of one member that had the ensemble's training."""
        votes_per_row = max(1, round(report["vote"]["calls"]))
        affordable = _MOST_VOTES // (votes_per_row + _VOTES_PER_REPLAY * len(self.members) * self.is_sets)
        self.rows = sample_of(examples, int(np.clip(affordable, _FEWEST_ROWS, MOST_ROWS)))

    def plain_vote(self, team: Sequence[str]) -> Decider:
        return Decider(tuple(team), plain_combiner(self.rows[0].task.name))

    def replayed(self, decider: Decider) -> list[Outcome]:
        return [outcome_of(decider, row) for row in self.rows]

    @cached_property
    def outcomes(self) -> list[Outcome]:
        return self.replayed(self.fitted.decider)

    @cached_property
    def ensemble(self) -> Marks:
        return Marks.of(self.rows, self.outcomes)

    @cached_property
    def ballots(self) -> list[tuple[Ballot, Bools]]:
        """Each row's ballot of all members, and which candidates are right. A last False is for a pick of -1."""
        ballots = [count_votes(row.task, row.votes_of(self.members)) for row in self.rows]
        return [(b, np.append(row.right_on(b), False)) for row, b in zip(self.rows, ballots, strict=True)]

    @cached_property
    def vote(self) -> Marks:
        if self.is_sets or self.is_text:
            return Marks.of(self.rows, self.replayed(self.plain_vote(list(self.members))))
        rights = [bool(b.named) and right[b.winner(b.shares.sum(axis=1))] for b, right in self.ballots]
        return Marks.of_rights(np.array(rights))

    @cached_property
    def alone(self) -> dict[str, Marks]:
        if self.is_sets or self.is_text:
            return {name: Marks.of(self.rows, self.replayed(self.plain_vote([name]))) for name in self.members}
        columns = np.array([right[ballot.picks] for ballot, right in self.ballots]).T
        return dict(zip(self.members, map(Marks.of_rights, columns), strict=True))

    def sampling_note(self, rows: int | None = None) -> str:
        rows, total = rows or len(self.rows), self.report["rows"]
        return f"From a random {rows:,} of the {total:,} rows." if rows < total else ""
