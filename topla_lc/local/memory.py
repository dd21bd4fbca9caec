"""Running out of memory: a smaller batch where there is one, and otherwise a clear error."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import torch

from topla_lc.errors import UsageError

Item = TypeVar("Item")
Result = TypeVar("Result")

_NO_MEMORY = re.compile(r"(can't allocate|cannot allocate|not enough|out of) memory", re.IGNORECASE)


def is_out_of_memory(error: BaseException | None) -> bool:
    """Only CUDA has an error class for it."""
    if isinstance(error, UsageError):
        return is_out_of_memory(error.__cause__)
    says_so = isinstance(error, RuntimeError | OSError) and bool(_NO_MEMORY.search(str(error)))
    return says_so or isinstance(error, MemoryError | torch.OutOfMemoryError)


@contextmanager
def reporting_memory(place: object, advice: str) -> Iterator[None]:
    """Turns a failed allocation into a UsageError."""
    try:
        yield
    except (MemoryError, RuntimeError, OSError) as error:
        if not is_out_of_memory(error):
            raise
        raise UsageError(f"not enough memory on {place}{advice}") from error


def in_batches(
    work: Callable[[Sequence[Item]], Sequence[Result]], items: Sequence[Item], size: int | None = None
) -> list[Result]:
    """One result for each item, from batches of `size`, which is halved whenever memory runs out."""
    results: list[Result] = []
    size = size or len(items)
    while batch := items[len(results) : len(results) + size]:
        try:
            results += work(batch)
        except Exception as error:  # The next try comes after this block, when the traceback has let go of its tensors.
            if len(batch) == 1 or not is_out_of_memory(error):
                raise
            size = (len(batch) + 1) // 2
    return results
