"""Compares replies that are JSON as values. By their words, two objects with opposite values are nearly the same."""

import json
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from topla_lc._util import Floats
from topla_lc.tasks.objects.canonical import whole
from topla_lc.tasks.objects.paths import leaves
from topla_lc.tasks.objects.reading import checked, spelled
from topla_lc.tasks.text_scores import overlaps

_FENCED = re.compile(r"(?s)(?:```\w*\s*+)?([\[{].*[\]}])\s*+(?:```)?")


@lru_cache(maxsize=256)
def as_json(reply: str) -> str | None:
    """One spelling for a reply that is an object or a list and nothing else, whatever its layout and order of keys."""
    if not (found := _FENCED.fullmatch(reply)):
        return None
    try:
        return spelled(checked({"": json.loads(found[1], parse_float=lambda text: whole(float(text)))})[""])
    except (ValueError, RecursionError):
        return None


def json_backing(replies: Sequence[str], shares: Floats) -> Floats | None:
    """(replies, members): each reply's own votes, or None unless most of the vote is JSON.

    Among those that tie for the lead, the one that has most in common with the others keeps all of its votes.
    """
    values, totals = list(map(as_json, replies)), shares.sum(axis=1)
    is_json = np.array([value is not None for value in values])
    if totals[is_json].sum() <= totals.sum() / 2:
        return None
    leads = is_json & np.isclose(totals, totals[is_json].max())
    if leads.sum() == 1:
        return shares
    centrality = overlaps([_leaf_words(value or "{}") for value in values]) @ totals
    kept: Floats = np.where(leads, centrality / centrality[leads].max(), totals < totals[leads].max())
    return shares * kept[:, None]


def _leaf_words(value: str) -> str:
    """A word for each leaf, which another object shares only if it has the same value at the same path."""
    held: Any = {"": json.loads(value)}
    return " ".join(repr(leaf).encode().hex() for leaf in leaves(held))
