"""The tasks of an object's leaves, and what the combiner is told about a vote on JSON."""

import json
import zlib
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from topla_lc._util import Floats
from topla_lc.data import EMPTY, FIELD, KIN, Ballot
from topla_lc.tasks.base import ABSENT, Part
from topla_lc.tasks.counting import Counting
from topla_lc.tasks.objects.alignment import likeness, tokens_of
from topla_lc.tasks.objects.layout import EXISTS

_SPACES_IN_A_SENTENCE = 5


def signals_of(ballot: Ballot, empty: str, values: Sequence[Any] = ()) -> dict[str, Floats]:
    """Which candidate is the `empty` answer, and how far each member gave something like it, by their `values`."""
    signals = {KIN: np.zeros(ballot.shares.shape)}
    if len(values) > 1:
        tokens = list(map(tokens_of, values))
        signals[KIN] = (likeness(tokens, tokens) * (1 - np.eye(len(values)))) @ ballot.shares
    if empty in ballot.candidates:
        signals[EMPTY] = ballot.shares * np.array([[one == empty] for one in ballot.candidates])
    return signals


class _Leaf(Part):
    """Its values are already in the form in which they are compared."""

    def __init__(self, path: str) -> None:
        self.path = path


class _LeafCounting(Counting[_Leaf], of=_Leaf):
    counts_invalid = True

    def ballot_features(self, ballot: Ballot) -> Mapping[str, Floats]:
        candidates = ballot.candidates
        has_texts = sum(one.startswith('"') for one in candidates) > 1
        signals = signals_of(ballot, ABSENT, [one and json.loads(one) for one in candidates] if has_texts else ())
        return signals | {FIELD: _ids(self.task.path, _kind(next(filter(None, candidates), ABSENT)))}


leaf_task = lru_cache(maxsize=4096)(_Leaf)


def _kind(value: str) -> str:
    if value.startswith('"'):
        return "sentence" if value.count(" ") >= _SPACES_IN_A_SENTENCE else "text"
    return "number" if value[-1:].isdigit() else value if value in (ABSENT, EXISTS) else "other"


@lru_cache(maxsize=4096)
def _ids(path: str, kind: str) -> Floats:
    """A leaf shares what is learned with the leaves of its kind, with those of its name, and with itself."""
    names = (f"kind {kind}", f"name {path.rpartition('.')[2].casefold()}", f"path {path}")
    return np.array([zlib.crc32(name.encode()) + 1.0 for name in names])
