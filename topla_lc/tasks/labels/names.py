"""Finds the topic that a name stands for, if there is exactly one."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from rapidfuzz.distance import OSA

_ACCENTS = re.compile(r"(?<=[a-z])[\u0300-\u036f]+")
_PUNCTUATION = re.compile(r"[\s_*`'\"“”‘’«»()\[\]{},;:!?/\\|–—。、-]+|\.(?!\d)|(?<!\d)\.")
_ASIDE = re.compile(r"\s*\([^()]*\)$")
_SHORTEST_MISSPELT = 4
_SHORTEST_WITH_WRONG_LETTER = 6


def folded(name: str) -> str:
    """A key that is equal for names that differ only in case or spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _words(name: str) -> tuple[str, ...]:
    text = _ACCENTS.sub("", unicodedata.normalize("NFKD", name).casefold())
    return tuple(_PUNCTUATION.sub(" ", text.replace("&", " and ")).split())


def _is_slip(written: str, word: str) -> bool:
    """Whether they differ by at most one typo or a plural. Numbers, short words and first letters must be exact."""
    if written == word:
        return True
    longest = max(len(written), len(word))
    if not (written + word).isalpha() or written[0] != word[0] or longest < _SHORTEST_MISSPELT:
        return False
    if re.sub("ies$", "y", written) == re.sub("ies$", "y", word):
        return True
    if set(written + word) <= set("ivx") or OSA.distance(written, word, score_cutoff=1) > 1:
        return False
    # In a short word another letter makes another word: "Parts" is not "Parks".
    has_wrong_letter = len(written) == len(word) and sorted(written) != sorted(word)
    return longest >= _SHORTEST_WITH_WRONG_LETTER or not has_wrong_letter


def _only(topics: Iterable[str]) -> str | None:
    distinct = set(topics)
    return distinct.pop() if len(distinct) == 1 else None


class TopicNames:
    def __init__(self, topics: Sequence[str]) -> None:
        self._by_folded = {folded(topic): topic for topic in topics}
        self._spellings = [(words, topic) for topic in topics if (words := _words(topic))]
        self._short_forms = [(words, topic) for topic in topics if (words := _words(_ASIDE.sub("", topic)))]
        self._longest = 2 * max(map(len, topics)) + 20

    def exact(self, name: str) -> str | None:
        """The topic with this name, ignoring case, accents and punctuation."""
        if len(name) > self._longest:
            return None
        for bare in (name, name.strip().rstrip(".").strip("*_`'\"“”‘’[] ")):
            if topic := self._by_folded.get(folded(bare)):
                return topic
        written = _words(name)
        return _only(topic for words, topic in self._spellings if words == written)

    def nearest(self, name: str) -> str | None:
        """Like `exact`, but allows typos and a missing final "(remark)", provided that only one topic matches."""
        if (topic := self.exact(name)) or len(name) > self._longest:
            return topic
        written = _words(name)
        joined = "".join(written)
        return _only(
            topic
            for words, topic in (*self._spellings, *self._short_forms)
            if (len(words) == len(written) and all(map(_is_slip, written, words)))
            or (joined.isalpha() and joined == "".join(words))
        )
