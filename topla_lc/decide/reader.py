"""What a fitted ensemble reads from a question's text. It knows words only by their hashes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self
from zlib import crc32

import numpy as np
from scipy.special import softmax

from topla_lc._util import Floats, Ints
from topla_lc.data import OPTIONS, STUDENT, TOPIC
from topla_lc.tasks import Task

# Chinese and Japanese have no spaces, so each of their characters is a word.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")
_NUMBER = re.compile(r"-?\d[\d,]*\.?\d*")
_HASHES = 2**24
_CHARS_AT_EACH_END = 2500
_PLACES = 10


def words_of(text: str) -> Ints:
    """The sorted hashes of its distinct words. The middle of a long text is skipped, which bounds the time."""
    if len(text) > 2 * _CHARS_AT_EACH_END:
        text = f"{text[:_CHARS_AT_EACH_END]} {text[-_CHARS_AT_EACH_END:]}"
    return np.array(sorted({crc32(word.encode()) % _HASHES for word in set(_WORD.findall(text.casefold()))}), np.int64)


def strangeness(unknown: Any, words: Any, usual_share: float) -> Any:
    """By how many standard deviations the count of unknown words exceeds the usual one."""
    return (unknown - usual_share * words) / np.sqrt(usual_share * (1 - usual_share) * np.maximum(words, 1))


def option_features(options: Sequence[str]) -> Floats:
    """(options, 13): each one's place, its relative length, whether it is longest, and how extreme its number is."""
    count, lengths = len(options), np.log([len(option) for option in options])
    ranks = np.zeros(count)
    if all(numbers := [_NUMBER.search(option) for option in options]):
        values = np.array([float(number[0].replace(",", "")) for number in numbers if number])
        ranks = ((values[:, None] > values).sum(axis=1) - (values[:, None] < values).sum(axis=1)) / count
    standing = [(lengths - lengths.mean()).clip(-1, 1), lengths == lengths.max(), abs(ranks)]
    return np.column_stack([np.eye(count, _PLACES), *standing])


@dataclass(frozen=True, eq=False)
class QuestionReader:
    words: Ints
    """(words,): the sorted hashes of those that it knows."""
    rarity: Floats
    """(words + 1,): the inverse document frequency of each, and last of an unknown one. A constant prompt's have 0."""
    familiar: Floats
    """(3,): the usual share of unknown words, the most strangeness, and the most words of a text that it reads."""
    student: Floats | None = None
    """(words + 1, labels): logistic weights, and last the intercepts. The labels are sorted."""
    topics: Floats | None = None
    """(words + 1, topics): the texts' main directions, and last the offsets that centre them."""
    reads_options: Floats | None = None
    """Any tensor, if the options' own features are of use."""

    def informed(self, task: Task, question: str) -> Task:
        """The task, whose ballots now also have the features of this text."""
        return task.with_features(self.features_of(words_of(question), task.fixed_options))

    def features_of(self, words: Ints, options: Sequence[str]) -> dict[str, Floats]:
        places, values = self.vector_of(words)
        features = {}
        if self.student is not None:
            in_own_order = np.argsort(sorted(range(len(options)), key=options.__getitem__))
            features[STUDENT] = softmax(values @ self.student[places])[in_own_order] * values.any()
        if self.topics is not None:
            features[TOPIC] = values @ self.topics[places]
        if self.reads_options is not None and options:
            features[OPTIONS] = option_features(options)[:, None]
        return features

    def vector_of(self, words: Ints) -> tuple[Ints, Floats]:
        """A sparse TF-IDF vector with a constant term at its end. It is empty for a text that is unlike those learned.

        Unknown words count in its length, so the fewer words it knows, the less it says.
        """
        end = len(self.words)
        places = np.searchsorted(self.words, words)
        places[self.words[places % end] != words] = end
        places = places[self.rarity[places] > 0]
        known, (usual_share, most_strange, most_words) = places[places < end], self.familiar
        is_strange = strangeness(len(places) - len(known), len(places), usual_share) > most_strange
        if is_strange or not len(known) or len(places) > most_words:
            return known[:0], np.zeros(0)
        return np.append(known, end), np.append(self.rarity[known] / np.linalg.norm(self.rarity[places]), 1.0)

    def tensors(self) -> dict[str, Floats]:
        return {part.name: tensor for part in fields(self) if (tensor := getattr(self, part.name)) is not None}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Any]) -> Self:
        return cls(**tensors)
