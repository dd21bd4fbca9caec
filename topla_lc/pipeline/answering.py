"""One live question from start to end: ask the members, decide, and have a fuser write where there is one."""

from collections.abc import AsyncIterator, Iterator, Mapping

from langchain_core.callbacks.manager import BaseRunManager

from topla_lc._util import background
from topla_lc.data.samples import Output
from topla_lc.decide.decider import Decider
from topla_lc.members.panel import Panel
from topla_lc.pipeline.asking import aask, ask, warn_of_absences
from topla_lc.pipeline.decision import Decision
from topla_lc.pipeline.question import Question
from topla_lc.pipeline.state import Fitted
from topla_lc.tasks import Text


def streams(fitted: Fitted) -> bool:
    """Whether a fuser's text may be shown as it is written. A threshold could still withhold it."""
    fuser, rules = fitted.decider.fuser, fitted.decider.abstention
    return fitted.framing.name == Text.name and fuser is not None and fuser.is_trained and not rules.settings()


def answer(
    question: Question, fitted: Fitted, panel: Panel, deadline: float | None, run: BaseRunManager | None
) -> Iterator[str | Decision]:
    """Any early pieces of the reply's text, and then the decision."""
    decider, fuser = fitted.decider, fitted.decider.fuser
    fitted.prepare()
    outputs = ask(panel, question.request, deadline, run)
    decision = _by_the_members(question, decider, panel, outputs)
    if fuser and decision.case:
        for part in fuser.write(decision.case, run):
            if not isinstance(part, str):
                fuser.warn_if_failed(part)
                decision = question.decide(decider, outputs, part)
            elif streams(fitted):
                yield part
    yield decision


async def aanswer(
    question: Question, fitted: Fitted, panel: Panel, deadline: float | None, run: BaseRunManager | None
) -> AsyncIterator[str | Decision]:
    decider, fuser = fitted.decider, fitted.decider.fuser
    if fitted.helpers:
        await background.in_thread(fitted.prepare, daemon=False)
    outputs = await aask(panel, question.request, deadline, run)
    if fitted.framing.judge:
        decision = await background.in_thread(lambda: _by_the_members(question, decider, panel, outputs), daemon=False)
    else:
        decision = _by_the_members(question, decider, panel, outputs)
    if fuser and decision.case:
        async for part in fuser.awrite(decision.case, run):
            if not isinstance(part, str):
                fuser.warn_if_failed(part)
                decision = question.decide(decider, outputs, part)
            elif streams(fitted):
                yield part
    yield decision


def _by_the_members(question: Question, decider: Decider, panel: Panel, outputs: Mapping[str, Output]) -> Decision:
    decision = question.decide(decider, outputs)
    warn_of_absences(panel, outputs)
    return decision
