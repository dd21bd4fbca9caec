"""Has a decider's fuser write its answers on labelled rows."""

from collections.abc import Sequence

from topla_lc._util.progress import progress_bar
from topla_lc.decide.decider import Decider
from topla_lc.errors import EnsembleError
from topla_lc.fitting.examples import Example
from topla_lc.pipeline.decision import decide
from topla_lc.pipeline.fusers.base import Case
from topla_lc.pipeline.runs import Run


def fuse(examples: Sequence[Example], decider: Decider, run: Run, progress: bool) -> None:
    """Fills `Example.written`. The fuser sees what it would see live, and nothing of the gold."""
    if decider.fuser is None:
        return
    jobs = ((example, _case(example, decider)) for example in examples)
    with progress_bar("Fusing", len(examples), progress) as step:
        for example, written in decider.fuser.write_all(jobs, run, strict=True):
            example.written = written
            step()
    run.budget.check()


def _case(example: Example, decider: Decider) -> Case | None:
    try:
        return decide(decider, example.task, example.outputs, example.request).case
    except EnsembleError:
        return None
