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
from topla_lc.pipeline.asking import aask, ask
from topla_lc.pipeline.case import Case
from topla_lc.pipeline.decision import Decided
from topla_lc.pipeline.ensemble import Ensemble
from topla_lc.pipeline.tracing import usage_metadata


def answer(ensemble: Ensemble, case: Case, run: BaseRunManager | None) -> Iterator[str | Decided]:
    ensemble.prepare()
    decision = _decided(ensemble, case, ask(ensemble.panel, case.request, run, case.plan, ensemble.deadline))
    decision.warn_of_trouble(ensemble.panel)
    if (fuser := ensemble.decider.fuser) and (fusion := decision.for_fuser(case.request)):
        for piece in fuser.write(fusion, run):
            if not isinstance(piece, str):
                decision = decision.fused(piece)
            elif ensemble.streams:
                yield piece
    yield decision


async def aanswer(ensemble: Ensemble, case: Case, run: BaseRunManager | None) -> AsyncIterator[str | Decided]:
    """The task's code runs in threads, because a user's may block."""
    if ensemble.helpers:
        await in_thread(ensemble.prepare, daemon=False)
    with _on_the_callers_loop():
        outputs = await aask(ensemble.panel, case.request, run, case.plan, ensemble.deadline)
        decision = await in_thread(partial(_decided, ensemble, case, outputs), daemon=False)
    decision.warn_of_trouble(ensemble.panel)
    if (fuser := ensemble.decider.fuser) and (fusion := decision.for_fuser(case.request)):
        async for piece in fuser.awrite(fusion, run):
            if not isinstance(piece, str):
                with _on_the_callers_loop():
                    decision = await in_thread(partial(decision.fused, piece), daemon=False)
            elif ensemble.streams:
                yield piece
    yield decision


@contextmanager
def _on_the_callers_loop() -> Iterator[None]:
    token = background.caller_loop.set(asyncio.get_running_loop())
    try:
        yield
    finally:
        background.caller_loop.reset(token)


def _decided(ensemble: Ensemble, case: Case, outputs: Mapping[str, Output]) -> Decided:
    case.add(outputs)
    try:
        return ensemble.decide(case)
    except EnsembleError as error:  # Replies that fall short of the quorum are still paid for.
        if any(output.samples for output in outputs.values()):
            error.usage_metadata = usage_metadata(Usage.total(output.usage for output in outputs.values()))
        raise
