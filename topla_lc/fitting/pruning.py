"""Lists the best teams of a pool, without training them."""

import warnings
from collections.abc import Sequence
from typing import Any

from topla_lc.data.record import Record
from topla_lc.errors import ToplaWarning, UsageError
from topla_lc.fitting.context import context_for
from topla_lc.fitting.examples import labelled
from topla_lc.fitting.fit import choose_recipe
from topla_lc.fitting.paper import top_teams
from topla_lc.fitting.sampling import ask_members, judge_within, plan_for
from topla_lc.fitting.settings import FitSettings
from topla_lc.fitting.splits import check_enough
from topla_lc.members.panel import Panel
from topla_lc.pipeline.runs import Plan, Run
from topla_lc.pipeline.state import EnsembleState


class Pruning:
    """Making one checks the rows. No call is made before `run`."""

    def __init__(
        self, records: Sequence[Record], state: EnsembleState, panel: Panel, settings: FitSettings, top: int
    ) -> None:
        if top < 1:
            raise UsageError(f"`top` must be 1 or more, not {top}")
        self._spec = state.spec.with_choices_from(records)
        self._decider, self._panel, self._settings, self._top = state.decider, panel, settings, top
        settings.check(self._spec, panel)
        self._examples = labelled(records, self._spec, settings.priced(panel, records))
        if settings.method != "paper":
            check_enough(self._examples, "prune")

    def plan(self, run: Run) -> Plan:
        return plan_for(self._examples, self._panel, run).with_helpers(self._spec.judge, None, 0)

    def run(self, run: Run) -> list[dict[str, Any]]:
        examples, settings = self._examples, self._settings
        judge_within(examples, self._spec, run)
        ask_members(examples, self._panel, run, settings.progress)
        context = context_for(examples, examples, list(self._panel.members), settings)
        if settings.method == "paper":
            return top_teams(examples, context, self._top)
        recipe = choose_recipe(settings, examples, context, self._decider)
        for note in recipe.notes:
            warnings.warn(note, ToplaWarning, stacklevel=3)
        return list(map(dict, recipe.teams[: self._top]))
