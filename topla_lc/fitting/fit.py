"""From labelled rows to a team, a combiner and an honest score."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from topla_lc.combine.vote import PlainVote
from topla_lc.decision import Decider
from topla_lc.errors import UsageError
from topla_lc.fitted import Fitted
from topla_lc.fitting.calibrate import calibrated
from topla_lc.fitting.examples import Example, ask_members, labelled, plan_for
from topla_lc.fitting.paper import top_teams, train_on
from topla_lc.fitting.report import best_member, score
from topla_lc.fitting.splits import split
from topla_lc.framing import Framing
from topla_lc.panel import Panel
from topla_lc.records.record import Record
from topla_lc.runs import Plan, Run
from topla_lc.tasks import Choice

METHODS = ("paper", "vote")
_FEWEST_ROWS_TO_PRUNE = 10
_TEAMS_LISTED = 5


@dataclass(frozen=True)
class FitSettings:
    method: str = "paper"
    max_models: int | None = None
    pool_fraction: float = 1.0
    seed: int = 0
    quorum: int = 1
    progress: bool = False

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise UsageError(f"unknown method {self.method!r}; the methods are {', '.join(METHODS)}")
        if not 0 < self.pool_fraction <= 1:
            raise UsageError(f"the pool fraction must be above 0 and at most 1, not {self.pool_fraction}")
        if self.max_models is not None and self.max_models < max(1, self.quorum):
            raise UsageError(f"the most models must be at least {max(1, self.quorum)}, not {self.max_models}")
        if self.method == "vote" and (self.max_models or self.pool_fraction < 1):
            raise UsageError("the vote method keeps the whole pool, so it takes no limit on models or pool fraction")
        if self.seed < 0:
            raise UsageError(f"the seed must be 0 or more, not {self.seed}")


class Fitting:
    """Making one checks the rows and parts them. Nothing is bought before `run`."""

    def __init__(self, records: Sequence[Record], framing: Framing, panel: Panel, settings: FitSettings) -> None:
        self.framing = framing.with_choices_from(records)
        self.examples = labelled(records, self.framing, panel.members)
        self._panel, self._settings = panel, settings
        self._rng = np.random.default_rng(settings.seed)
        self._split = split(self.examples, self._rng)
        if settings.method == "paper" and min(len(panel.members), settings.max_models or 2) < 2:
            raise UsageError("the paper method needs teams of at least 2 models")
        self.for_pool = self.examples
        """The rows on which every member is asked."""
        if settings.pool_fraction < 1:
            wanted = max(_FEWEST_ROWS_TO_PRUNE, ceil(settings.pool_fraction * len(self.examples)))
            self.for_pool = self._split.learning[:wanted]

    def plan(self, run: Run) -> Plan:
        """The team is not known yet, so the rows that only it is asked count at the most that they could take."""
        plan = plan_for(self.for_pool, self.framing, self._panel, run)
        asked = set(self.for_pool)
        rest = plan_for([e for e in self.examples if e not in asked], self.framing, self._panel, run)
        plan.to_draw.update(dict(rest.to_draw.most_common(self._settings.max_models)))
        plan.held += rest.held
        return plan

    def run(self, run: Run) -> Fitted:
        settings, pool, rows = self._settings, list(self._panel.members), self._split
        ask_members(self.for_pool, self.framing, self._panel, run, settings.progress)
        asked = set(self.for_pool)
        judged = [example for example in rows.learning if example in asked or example.is_replayed]
        _check_that_members_answered(judged, pool)
        best = best_member(judged, pool)
        if settings.method == "vote":
            decider, teams, learned_from = Decider(tuple(pool), PlainVote(), quorum=settings.quorum), [], []
        else:
            teams = top_teams(judged, pool, settings.max_models, _TEAMS_LISTED, settings.seed, settings.progress)
            decider = self._trained(teams[0]["models"], run)
            learned_from = rows.learning + rows.calibration
        report = score(rows.test, decider, pool, best) | {"method": settings.method, "teams": teams}
        seen = np.unique(np.array([example.fingerprint for example in learned_from], dtype=np.int64))
        framing = replace(self.framing, choices=self.framing.choices or self._labels())
        return Fitted(framing, decider, self._panel.samples_per_question, report, seen)

    def _trained(self, team: Sequence[str], run: Run) -> Decider:
        settings, labels = self._settings, self._labels()
        if len(team) < settings.quorum:
            raise UsageError(f"the best team has {len(team)} members, fewer than the quorum of {settings.quorum}")
        ask_members(self.examples, self.framing, self._panel.only(team), run, settings.progress)
        options = max((len(e.task.choices) for e in self.examples if isinstance(e.task, Choice)), default=None)
        combiner = train_on(self._split.learning, team, labels, options, self._rng, settings.progress)
        decider = Decider(tuple(team), combiner, quorum=settings.quorum, labels=labels)
        return calibrated(decider, self._split.calibration)

    def _labels(self) -> tuple[str, ...] | None:
        """The options, if all questions have the same. Bare letters only stand in for options not recorded."""
        tasks = [example.task for example in self.examples if isinstance(example.task, Choice)]
        if not tasks or tasks[0].choices == tasks[0].letters:
            return None
        return tasks[0].choices if len({frozenset(task.choices) for task in tasks}) == 1 else None


def _check_that_members_answered(examples: Sequence[Example], pool: Sequence[str]) -> None:
    for name in pool:
        outputs = [example.outputs[name] for example in examples if name in example.outputs]
        if not any(output.samples for output in outputs):
            cause = next((f": {output.errors[0]}" for output in outputs if output.errors), "")
            raise UsageError(f"{name} has no output on any row to learn from; leave it out or collect it{cause}")
