"""Puts a live call to the panel, from sync or async code, in sight of the caller's tracers."""

import asyncio
import warnings
from collections.abc import Mapping
from dataclasses import replace

from langchain_core.callbacks.manager import BaseRunManager

from topla_lc._util import background
from topla_lc.data.request import NoToolsError, Request
from topla_lc.data.samples import Output
from topla_lc.errors import ToplaWarning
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


def warn_of_absences(panel: Panel, outputs: Mapping[str, Output]) -> None:
    """Sitting out is no failure, so it does not use up the one warning that a member's failures get."""
    failed = {}
    for name, output in outputs.items():
        if output.errors and isinstance(output.errors[0], NoToolsError):
            backend = panel.backend_of(name)
            if not backend.has_sat_out:
                backend.has_sat_out = True
                warnings.warn(f"{name} sits out, as {output.errors[0]}", ToplaWarning, stacklevel=2)
        else:
            failed[name] = output
    panel.warn_of_failures(failed)
