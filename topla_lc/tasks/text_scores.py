"""How much texts have in common. A score against references is from 0 to 1, and is the best over them."""

import re
import string
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import regex
from scipy.sparse import csr_array

from topla_lc._util import Floats

UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
"""Scripts that are written without spaces, and so count by character."""

TITLES = {
    "exact_match": "exact match",
    "f1": "F1",
    "bleu_1": "BLEU-1",
    "rouge_1": "ROUGE-1",
    "rouge_2": "ROUGE-2",
    "rouge_l": "ROUGE-L",
}

# Dashes outside ASCII stay, as in SQuAD: without one, a range of years would be a single number.
_PUNCTUATION = regex.compile(rf"[{re.escape(string.punctuation)}]|(?!\p{{Pd}})\p{{P}}")
_ARTICLE = re.compile(r"\b(?:a|an|the)\b")
_WORD = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")
# Many scripts write their vowels as marks, which `\w` leaves out.
_ROUGE_WORD = regex.compile(rf"[{UNSPACED}]|(?:(?![{UNSPACED}])[\p{{L}}\p{{M}}\p{{N}}])+")
_UNIGRAM = re.compile(
    rf"[{UNSPACED}]|(?<!\w)-?\d+(?:[.,]\d+)*(?!\w)|[^\s{UNSPACED}!-/:-@\[-`{{-~\u2000-\u206f\u3000-\u303f]+"
)


def content_words(text: str) -> list[str]:
    """SQuAD's normal form: lower case, no punctuation, no articles. A text made of only those stays as it is."""
    return _WORD.findall(_ARTICLE.sub(" ", _PUNCTUATION.sub("", text.lower()))) or text.lower().split()


def exact_match(text: str, references: Sequence[str]) -> bool:
    return content_words(text) in map(content_words, references)


def f1(text: str, references: Sequence[str]) -> float:
    given = Counter(content_words(text))
    wanted = (Counter(content_words(reference)) for reference in references)
    return max((2 * (given & words).total() / (given.total() + words.total()) for words in wanted), default=0.0)


def closest_reference(references: Sequence[str], replies: Sequence[str]) -> str:
    """Of the accepted spellings, the one that the replies come closest to. Any of them would score the same."""
    if len(references) == 1:
        return references[0]
    texts = [f" {' '.join(content_words(reply))} " for reply in replies]

    def closeness(spelling: str) -> tuple[float, int]:
        words = content_words(spelling)
        whole = sum(f" {' '.join(words)} " in text for text in texts)
        partly = sum(f" {word} " in text for word in words for text in texts) / len(words)
        return whole + partly, len(words) if whole else 0

    return max(references, key=closeness)


def all_scores(text: str | None, references: Sequence[str]) -> dict[str, float]:
    """By the keys of TITLES. No text scores 0."""
    from nltk.translate.bleu_score import sentence_bleu

    if not text:
        return dict.fromkeys(TITLES, 0.0)
    words = _RougeWords().tokenize
    rouge = _rouge().score_multi(references, text)
    return {
        "exact_match": float(exact_match(text, references)),
        "f1": f1(text, references),
        # Pooled references would let a list of every spelling count as one right answer.
        "bleu_1": max(float(sentence_bleu([words(one)], words(text), weights=(1.0,))) for one in references),
        **{f"rouge_{kind.lower()}": float(rouge[f"rouge{kind}"].fmeasure) for kind in "12L"},
    }


class _RougeWords:
    """The same as rouge-score's own on ASCII. That one drops every other letter."""

    def tokenize(self, text: str) -> list[str]:
        return list(_ROUGE_WORD.findall(text.lower()))


@cache
def _rouge() -> Any:
    from rouge_score.rouge_scorer import RougeScorer

    return RougeScorer(["rouge1", "rouge2", "rougeL"], tokenizer=_RougeWords())


def unigrams(text: str) -> list[str]:
    return _UNIGRAM.findall(text.casefold()) or [text]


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
