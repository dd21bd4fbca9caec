"""Puts a live call to the panel, from sync or async code, in sight of the caller's tracers."""

import asyncio
from dataclasses import replace

from langchain_core.callbacks.manager import BaseRunManager

from topla_lc._util import background
from topla_lc.data.request import Request
from topla_lc.data.samples import Output
from topla_lc.members.panel import Panel
from topla_lc.pipeline.tracing import MemberRuns


def ask(panel: Panel, request: Request, deadline: float | None, parent: BaseRunManager | None) -> dict[str, Output]:
    runs = MemberRuns.under(parent)
    if runs is None:
        return background.run(panel.ask(request, deadline))
    runs.start(list(panel.members), request.messages)
    try:
        outputs = background.run(panel.ask(request, deadline))
    except BaseException as error:
        runs.end(error)
        raise
    runs.end(outputs)
    return outputs


async def aask(
    panel: Panel, request: Request, deadline: float | None, parent: BaseRunManager | None
) -> dict[str, Output]:
    request, runs = replace(request, caller_loop=asyncio.get_running_loop()), MemberRuns.under(parent)
    if runs is None:
        return await background.arun(panel.ask(request, deadline))
    await runs.astart(list(panel.members), request.messages)
    try:
        outputs = await background.arun(panel.ask(request, deadline))
    except BaseException as error:
        await runs.aend(error)
        raise
    await runs.aend(outputs)
    return outputs
