"""Rows small enough to score on paper, and the way from rows to a page."""

from topla_lc.data.record_files import read_records
from topla_lc.fitting.examples import labelled
from topla_lc.fitting.fit import Fitting
from topla_lc.fitting.scores import score
from topla_lc.fitting.settings import FitSettings
from topla_lc.members.panel import Panel
from topla_lc.members.replay import recorded_members
from topla_lc.pipeline.runs import Run
from topla_lc.pipeline.state import EnsembleState
from topla_lc.tasks.spec import TaskSpec

# The gold answer is always 1. The plain vote says 1 on all rows but the last, with shares of 1, 1, 1, 2/3, 2/3, 2/3,
# 1/3 (a tie, which goes to a) and 1.
THREE = {"a": "11122112", "b": "11111222", "c": "11111132"}


def spelt_rows(answers, costs=None):
    """From each member's answers: a digit for each row, or a list with a digit for each sample. - is no vote."""
    return [
        {
            "id": f"q{row}",
            "question": f"Question {row}?",
            "gold": "1",
            "outputs": {
                name: {"answers": [None if digit == "-" else digit for digit in digits]}
                | ({"cost": costs[name]} if costs else {})
                for name, digits in zip(answers, given, strict=True)
            },
        }
        for row, given in enumerate(zip(*answers.values(), strict=True))
    ]


def voted(rows, task="number", best=None, team=None, judge=None, **untrained):
    """The arguments of `write_page` for an untrained vote of `team`, scored on all of the rows."""
    records = list(read_records(rows))
    panel = Panel(list(recorded_members(records).values()))
    spec = TaskSpec(task, judge=judge).with_choices_from(records)
    examples = labelled(records, spec, panel.members)
    decider = EnsembleState.untrained(spec, panel.only(team or panel.members), **untrained).decider
    ensemble = EnsembleState(spec, decider, panel.samples_per_question)
    return examples, ensemble, score(examples, decider, list(panel.members), best)


def fitted(rows, task="number", **settings):
    """The arguments of `write_page` after fitting."""
    records = list(read_records(rows))
    panel = Panel(list(recorded_members(records).values()))
    fitting = Fitting(records, TaskSpec(task), panel, FitSettings(**settings))
    with Run(panel.scratch) as run:
        ensemble = fitting.run(run)
    return fitting.rows.test, ensemble, ensemble.report
