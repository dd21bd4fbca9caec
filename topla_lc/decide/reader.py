"""What a fitted ensemble reads from a question's text. It knows words only by their hashes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from math import sqrt
from typing import Any, NamedTuple, Self
from zlib import crc32

import numpy as np
from scipy.special import expit, softmax

from topla_lc._util import Floats, Ints
from topla_lc.data import OPTIONS, STUDENT, TOPIC
from topla_lc.tasks import Counting, Task, with_aids

# Chinese and Japanese have no spaces, so each of their characters is a word.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")
_NUMBER = re.compile(r"-?\d[\d,]*\.?\d*")
_HASHES = 2**24
_CHARS_AT_EACH_END = 2500
_PLACES = 10


class Bag(NamedTuple):
    words: Ints
    """The sorted hashes of a text's distinct words."""
    lines: int


def bag_of(text: str) -> Bag:
    """The middle of a long text is skipped, which bounds the time."""
    if len(text) > 2 * _CHARS_AT_EACH_END:
        text = f"{text[:_CHARS_AT_EACH_END]} {text[-_CHARS_AT_EACH_END:]}"
    hashes = {crc32(word.encode()) % _HASHES for word in set(_WORD.findall(text.casefold()))}
    return Bag(np.array(sorted(hashes), np.int64), sum(bool(line.strip()) for line in text.splitlines()))


def label_hashes(labels: Sequence[str]) -> list[int]:
    return [crc32(label.encode(errors="replace")) for label in sorted(labels)]


def chances_from(logits: Floats, has_several: bool) -> Floats:
    return np.asarray(expit(logits) if has_several else softmax(logits, axis=-1))


def oddities(rarities: Floats, unknown: int, lines: int, usual_unknown: float) -> Floats:
    """(4,): how a text can be unlike others, from the rarity of its words.

    They are its words, its lines, the standard deviations by which it has more unknown words than the usual share, and
    its lack of common words.
    """
    words = len(rarities)
    excess = (unknown - usual_unknown * words) / sqrt(usual_unknown * (1 - usual_unknown) * max(words, 1))
    return np.array([words, lines, excess, -np.exp(-rarities).sum()])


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
    """(5,): the usual share of unknown words, and the most of each of the `oddities` in a text that it reads."""
    student: Floats | None = None
    """(words + 1, labels): logistic weights, and last the intercepts. The labels are sorted."""
    labels: Ints | None = None
    """Their `label_hashes`. A plain vote takes other options too, about which the student knows nothing."""
    has_several: Floats | None = None
    """Any tensor, if several labels can apply to one text."""
    topics: Floats | None = None
    """(words + 1, topics): the texts' main directions, and last the offsets that centre them."""
    reads_options: Floats | None = None
    """Any tensor, if the options' own features are of use."""

    def informed(self, task: Task, question: str) -> Task:
        """The task, whose ballots now also have the features of this text."""
        return with_aids(task, features=self.features_of(bag_of(question), task))

    def features_of(self, bag: Bag, task: Task) -> dict[str, Floats]:
        (places, values), labels, options = self.vector_of(bag), Counting.of(task).student_labels, task.fixed_options
        features = {}
        if self.student is not None and self.labels is not None and self.labels.tolist() == label_hashes(labels):
            in_own_order = np.argsort(sorted(range(len(labels)), key=labels.__getitem__))
            chances = chances_from(values @ self.student[places], self.has_several is not None)
            features[STUDENT] = chances[in_own_order] * values.any()
        if self.topics is not None:
            features[TOPIC] = values @ self.topics[places]
        if self.reads_options is not None and options:
            features[OPTIONS] = option_features(options)[:, None]
        return features

    def vector_of(self, bag: Bag) -> tuple[Ints, Floats]:
        """A sparse TF-IDF vector with a constant term at its end. It is empty for a text that is unlike those learned.

        Unknown words count in its length, so the fewer words it knows, the less it says.
        """
        end = len(self.words)
        places = np.searchsorted(self.words, bag.words)
        places[self.words[places % end] != bag.words] = end
        places = places[self.rarity[places] > 0]
        known, rarities = places[places < end], self.rarity[places]
        odd = oddities(rarities, len(places) - len(known), bag.lines, self.familiar[0])
        if not len(known) or (odd > self.familiar[1:]).any():
            return known[:0], np.zeros(0)
        return np.append(known, end), np.append(self.rarity[known] / np.linalg.norm(rarities), 1.0)

    def tensors(self) -> dict[str, Floats]:
        return {part.name: tensor for part in fields(self) if (tensor := getattr(self, part.name)) is not None}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Any]) -> Self:
        return cls(**tensors)
