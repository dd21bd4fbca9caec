"""One live question from start to end: ask the members, decide, and have a fuser write where there is one.

Each function yields any early pieces of the reply's text, and then the decision.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from langchain_core.callbacks.manager import BaseRunManager

from topla_lc._util import background, in_thread
from topla_lc.data import Output, Usage
from topla_lc.errors import EnsembleError
from topla_lc.members.panel import Panel
from topla_lc.pipeline.asking import aask, ask
from topla_lc.pipeline.decision import Decision, failure_json
from topla_lc.pipeline.question import Question
from topla_lc.pipeline.tracing import usage_metadata


def answer(
    question: Question, panel: Panel, deadline: float | None, run: BaseRunManager | None
) -> Iterator[str | Decision]:
    state, fuser = question.state, question.state.decider.fuser
    state.prepare()
    decision = _decided(question, ask(panel, question.request, deadline, run))
    decision.warn_of_trouble(panel)
    if fuser and (case := question.case_for_fuser(decision)):
        for piece in fuser.write(case, run):
            if not isinstance(piece, str):
                decision = decision.fused(piece)
            elif state.streams:
                yield piece
    yield decision


async def aanswer(
    question: Question, panel: Panel, deadline: float | None, run: BaseRunManager | None
) -> AsyncIterator[str | Decision]:
    """The task's code runs in threads, because a user's may block."""
    state, fuser = question.state, question.state.decider.fuser
    if state.helpers:
        await in_thread(state.prepare, daemon=False)
    with on_the_callers_loop():
        outputs = await aask(panel, question.request, deadline, run)
        decision = await in_thread(partial(_decided, question, outputs), daemon=False)
    decision.warn_of_trouble(panel)
    if fuser and (case := question.case_for_fuser(decision)):
        async for piece in fuser.awrite(case, run):
            if not isinstance(piece, str):
                with on_the_callers_loop():
                    decision = await in_thread(partial(decision.fused, piece), daemon=False)
            elif state.streams:
                yield piece
    yield decision


@contextmanager
def on_the_callers_loop() -> Iterator[None]:
    token = background.caller_loop.set(asyncio.get_running_loop())
    try:
        yield
    finally:
        background.caller_loop.reset(token)


def _decided(question: Question, outputs: Mapping[str, Output]) -> Decision:
    try:
        return question.decide(outputs)
    except EnsembleError as error:  # Replies that fall short of the quorum are still paid for.
        if any(output.samples for output in outputs.values()):
            error.usage_metadata = usage_metadata(Usage.total(output.usage for output in outputs.values()))
        if question.on_failure:
            question.on_failure(outputs, failure_json(error, outputs))
        raise
