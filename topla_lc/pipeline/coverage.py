"""Which questions a fit's calibration and error bound say something about."""

import warnings
from collections.abc import Mapping
from typing import Any

from topla_lc.errors import ToplaWarning
from topla_lc.tasks import Counting, Grading, Task, TaskSpec


def uncovered(spec: TaskSpec, report: Mapping[str, Any], task: Task) -> str | None:
    """Why the error bound says nothing of an answer to this task. One on tool calls leaves words alone."""
    if "guarantee" not in report:
        return None
    options = report["guarantee"].get("options")
    if not spec.is_spec_of(task):
        if not Grading.of(task).section_name and Counting.of(task).confidence_rule != spec.confidence_rule:
            return None
        how = "another `by_field`" if spec.name == task.name else f"the {spec.name} task"
    elif spec.form and (difference := spec.form.difference(task)):
        how = f"`{spec.form.key}` that differed in {difference}"
    elif options and set(options) != set(Counting.of(task).student_labels):
        how = "other `choices`"
    else:
        return None
    return f"the error bound was tested with {how}; fit it for this use, or call `without_error_bound`"


def warn_of_misfit(spec: TaskSpec, report: Mapping[str, Any], is_calibrated: bool, task: Task) -> None:
    """Says what of the fit does not hold for a task that has a schema or tools."""
    if not Grading.of(task).section_name:
        return
    if reason := uncovered(spec, report, task):
        message = f"these answers will be undecided, as {reason}"
    elif is_calibrated and (cause := _misfit(spec, task)):
        message = f"the ensemble was fitted {cause} its confidence is not calibrated"
    else:
        return
    warnings.warn(message, ToplaWarning, stacklevel=4)


def _misfit(spec: TaskSpec, task: Task) -> str | None:
    if not spec.is_spec_of(task):
        how = " with another `by_field`" if spec.name == task.name else ""
        return f"on the {spec.name} task{how}, so here its members count equally and"
    if spec.form and (difference := spec.form.difference(task)):
        return f"with `{spec.form.key}` that differed in {difference}. Its weights still apply, but"
    return None
