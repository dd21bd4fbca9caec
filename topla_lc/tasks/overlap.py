"""How many words texts have in common."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from topla_lc._util.arrays import Floats
from topla_lc.tasks.text_scores import UNSPACED

_WORD = re.compile(
    rf"[{UNSPACED}]|(?<!\w)-?\d+(?:[.,]\d+)*(?!\w)|[^\s{UNSPACED}!-/:-@\[-`{{-~\u2000-\u206f\u3000-\u303f]+"
)


def unigrams(text: str) -> list[str]:
    return _WORD.findall(text.casefold()) or [text]


def overlaps(texts: Sequence[str]) -> Floats:
    """(texts, texts): the unigram F1 of each pair."""
    # With a column for each word's first, second... use, a dot product counts the words that two texts share.
    columns: dict[tuple[str, int], int] = {}
    uses = [
        (row, columns.setdefault((word, use), len(columns)))
        for row, text in enumerate(texts)
        for word, count in Counter(unigrams(text)).items()
        for use in range(count)
    ]
    bags = csr_array((np.ones(len(uses)), tuple(zip(*uses, strict=True))))
    shared: Floats = (bags @ bags.T).toarray()
    lengths = shared.diagonal()
    return 2 * shared / (lengths[:, None] + lengths)
