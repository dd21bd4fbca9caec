"""Makes the calls that the rows of a fit or a score still need: to the members and their helpers."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from topla_lc.data import Record
from topla_lc.decide import FusionCase
from topla_lc.errors import EnsembleError
from topla_lc.members.panel import Panel
from topla_lc.pipeline.case import Case
from topla_lc.pipeline.ensemble import Ensemble
from topla_lc.pipeline.job import Job
from topla_lc.tasks import aids_of
from topla_lc.tasks.vetoes import findings_on

_ROWS_VERIFIED_AT_ONCE = 8


def note_unlabelled(records: Sequence[Record], job: Job) -> None:
    unlabelled = [record for record in records if not record.has_label]
    if 0 < len(unlabelled) < len(records):
        job.note(f"left out {len(unlabelled)} rows with no gold answer; the first is {unlabelled[0].where}")


def sample_all(job: Job, *work: tuple[Ensemble, Sequence[Case]]) -> None:
    """Gives the cases all that each ensemble needs to be replayed on them."""
    job.begin(*work)
    for ensemble, cases in work:
        attach_helpers(job, ensemble, cases)
        for case in cases if ensemble.question_reader else ():
            case.inform(ensemble.informed(case.task, case.question))
        ask_members(cases, ensemble.panel, job)
        fuse(cases, ensemble, job)


def attach_helpers(job: Job, ensemble: Ensemble, cases: Sequence[Case]) -> None:
    """From here on, these cases' answers are compared, read again and verified, and the job pays for it."""
    if not ensemble.helpers.keys() - {"fuser"}:
        return
    spec = job.paying_for_helpers(ensemble, strict=True).spec
    for case in cases:
        case.inform(spec.helped(spec.task_of(case.record), case.messages, aids_of(case.task).verifying))
        if spec.reader:
            case.add(dict(case.outputs))


def ask_members(cases: Sequence[Case], panel: Panel, job: Job) -> None:
    """Puts each case to those of the panel's members that it still wants."""
    wanting = [case for case in cases if case.wants(panel.members)]
    for case, outputs in job.with_progress("Asking", job.sampled(panel, wanting, strict=True), len(wanting)):
        case.add(outputs or {})
        case.owed = case.owed and case.owed - panel.members.keys()
    job.drawing.budget.check()
    _verify([case for case in cases if aids_of(case.task).verifying])


def _verify(cases: Sequence[Case]) -> None:
    """Several rows at a time, as it would otherwise be done one by one when they are first counted."""
    threads = ThreadPoolExecutor(_ROWS_VERIFIED_AT_ONCE)
    try:
        list(threads.map(lambda one: findings_on(one.task, list(one.votes.values())), cases))
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


def fuse(cases: Sequence[Case], ensemble: Ensemble, job: Job) -> None:
    """Fills `Case.written`. The fuser sees what it would see live, and nothing of the gold."""
    if ensemble.decider.fuser is None:
        return
    fused = job.fused(ensemble.decider.fuser, ((case, _for_fuser(ensemble, case)) for case in cases), strict=True)
    for case, written in job.with_progress("Fusing", fused, len(cases)):
        case.written = written
    job.drawing.budget.check()


def _for_fuser(ensemble: Ensemble, case: Case) -> FusionCase | None:
    try:
        return ensemble.decide(case).for_fuser(case.request)
    except EnsembleError:
        return None
