"""Progress bars, on stderr."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

# A log gets a plain line this often, in place of a bar.
_SECONDS_BETWEEN_LINES = 15


@contextmanager
def progress_bar(label: str, total: int | None, shown: bool, done: int = 0) -> Iterator[Callable[[], None]]:
    """Yields the function to call after each step."""
    console = Console(stderr=True)
    if not shown or total == 0:
        yield lambda: None
    elif console.is_terminal or console.is_jupyter:
        columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn())
        with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(label, total=total, completed=done)
            yield lambda: bar.advance(task)
    else:
        last_line = monotonic()

        def step() -> None:
            nonlocal done, last_line
            done += 1
            if monotonic() - last_line > _SECONDS_BETWEEN_LINES:
                last_line = monotonic()
                console.out(f"{label}: {done}/{total or '?'}", highlight=False)

        yield step
