"""What looks wrong with a set of labels."""

from collections.abc import Iterator, Sequence

from topla_lc.fitting.examples import Example


def doubts_about(examples: Sequence[Example]) -> Iterator[str]:
    """Each is a warning before the first call, and a note in the report."""
    yield from ()
