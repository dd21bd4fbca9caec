"""Batches that fit in memory: a smaller one when it runs out, and a clear error if there is none."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import inf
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


def by_length(lengths: Mapping[int, int], most_tokens: int, most_ratio: float = inf) -> Iterator[list[int]]:
    """The inputs' indices, in batches that have at most so many tokens with their padding.

    A batch's longest input is at most `most_ratio` times as long as its shortest.
    """
    batch: list[int] = []
    for at in sorted(lengths, key=lengths.__getitem__):
        if batch and ((len(batch) + 1) * lengths[at] > most_tokens or lengths[at] > most_ratio * lengths[batch[0]]):
            yield batch
            batch = []
        batch.append(at)
    if batch:
        yield batch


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
