"""Puts a live call to the panel. The caller's handlers hear of its progress in the caller's own thread or loop."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import replace
from queue import SimpleQueue
from typing import Any

from langchain_core.callbacks.manager import BaseRunManager

from topla_lc._util import background
from topla_lc.data import Output, Request, Rounds
from topla_lc.members.panel import Panel
from topla_lc.members.progress import Progress
from topla_lc.pipeline.tracing import Trace


def ask(
    panel: Panel,
    request: Request,
    parent: BaseRunManager | None,
    plan: Rounds | None = None,
    deadline: float | None = None,
) -> dict[str, Output]:
    trace, news = Trace(parent, panel, request), SimpleQueue[Progress | None]()
    try:
        with background.running(
            panel.ask(request, plan, deadline, on_progress=news.put if trace.is_heard else None)
        ) as asked:
            asked.add_done_callback(lambda _: news.put(None))
            while progress := news.get():
                _run_here(trace.tell(progress))
            return asked.result()
    except BaseException as error:
        _run_here(trace.break_off(error))
        raise


async def aask(
    panel: Panel,
    request: Request,
    parent: BaseRunManager | None,
    plan: Rounds | None = None,
    deadline: float | None = None,
) -> dict[str, Output]:
    loop, trace, news = asyncio.get_running_loop(), Trace(parent, panel, request), asyncio.Queue[Progress | None]()

    def post(progress: Progress | None) -> None:
        with suppress(RuntimeError):  # A cancelled caller may have closed its loop.
            loop.call_soon_threadsafe(news.put_nowait, progress)

    work = panel.ask(replace(request, caller_loop=loop), plan, deadline, on_progress=post if trace.is_heard else None)
    telling = None
    try:
        with background.running(work) as asked:
            asked.add_done_callback(lambda _: post(None))
            while progress := await news.get():
                await asyncio.shield(telling := loop.create_task(trace.tell(progress)))
            return await asyncio.wrap_future(asked)
    except BaseException as error:
        if telling:  # A run that is half begun could not be ended.
            await asyncio.wait([telling])
        await trace.break_off(error)
        raise


def _run_here(telling: Coroutine[Any, Any, None]) -> None:
    """With a synchronous caller's handlers, a trace's coroutines never wait, so one step ends them."""
    with suppress(StopIteration):
        telling.send(None)
