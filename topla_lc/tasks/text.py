"""The task whose answer is the whole reply."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from math import sqrt
from typing import Any, ClassVar

import numpy as np

from topla_lc._util import Floats, Ints, mean_interval
from topla_lc.data import NO_PICK, Ballot, Verdict
from topla_lc.tasks import text_scores as scores
from topla_lc.tasks.base import Feature, Gold, Verbatim
from topla_lc.tasks.counting import Counting
from topla_lc.tasks.grading import Grade, Grading
from topla_lc.tasks.json_replies import as_json, json_backing
from topla_lc.tasks.text_scores import overlaps, unigrams

_DENIAL = re.compile(r"\b(?:not|no|never)\b|n['’]t\b", re.IGNORECASE)


class Text(Verbatim):
    """Replies are not counted but compared: the most central one wins, or a fuser writes one from all."""

    name = "text"
    is_free_text = True
    unsupported_features: ClassVar[Mapping[Feature, str]] = {
        "adaptive": "adaptive asking counts equal answers, which the text task does not have",
        "error_bound": "an error rate needs right and wrong answers, which the text task does not have",
        "tuning": "tuning needs right and wrong answers; for text, `eval` lists the F1 at each threshold",
        "weights": "weights are learned from right and wrong answers, which the text task does not have",
    }

    def key(self, answer: str) -> Hashable:
        return as_json(answer) or answer


class _Counting(Counting[Text], of=Text):
    plain_vote = "central"

    def ballot_features(self, ballot: Ballot) -> Mapping[str, Floats]:
        if ballot.candidates and (backing := json_backing(ballot.candidates, ballot.shares)) is not None:
            return {"overlap": backing}
        return {"overlap": overlaps(ballot.candidates) @ ballot.shares if ballot.candidates else ballot.shares}

    def likeness_to(self, answer: str, others: Sequence[str], question: str) -> list[float]:
        """The cosine of the words that each adds to the question. It is halved if only one of the two denies."""
        asked = set(scores.content_words(question))

        def added(reply: str) -> set[str]:
            words = scores.content_words(reply)  # If it adds none, it is their order that answers.
            return set(words) - asked or set(map(" ".join, pairwise(["", *words])))

        own, denies = added(answer), bool(_DENIAL.search(answer))
        cosines = (len(own & words) / sqrt(len(own) * len(words) or 1) for words in map(added, others))
        return [one / (1 + (denies != bool(_DENIAL.search(other)))) for one, other in zip(cosines, others, strict=True)]

    def lead_with(self, verdict: Verdict, answer: str, chance: float | None) -> Verdict:
        if chance is None:  # It is then exactly as sure as was decided before the fuser was paid.
            return replace(verdict, composed=answer)
        ballot, words = verdict.ballot, set(unigrams(answer))
        held = np.array([len(words.intersection(unigrams(reply))) / len(words) for reply in ballot.candidates])
        backing = float((held @ ballot.shares).mean())
        return replace(verdict, composed=answer, confidence=chance * ballot.turnout, composed_backing=backing)


class _Grading(Grading[Text], of=Text):
    is_by_overlap = True

    def grade_answers(self, answers: Sequence[str | None], gold: Gold) -> list[Grade]:
        marks = [(scores.exact_match(text, gold), scores.f1(text, gold)) if text else (False, 0.0) for text in answers]
        return [Grade(is_exact, f1, f1) for is_exact, f1 in marks]

    def summary_scores(
        self, answers: Sequence[str | None], golds: Sequence[Gold], grades: Sequence[Grade]
    ) -> dict[str, Any]:
        rows = list(map(scores.all_scores, answers, golds))
        means = {key: float(np.mean([row[key] for row in rows])) for key in scores.TITLES}
        return means | {"interval": list(mean_interval([row["f1"] for row in rows]))}

    def pruning_episodes(self, ballot: Ballot, credit: Sequence[float], gold: Gold) -> Ints:
        """One for each word of the reference. A member fails it if its most central sample lacks the word."""
        said = [set[str]() for _ in ballot.picks]
        for member in np.flatnonzero(ballot.picks != NO_PICK):
            centrality = ballot.features["overlap"][:, member].round(9) * (ballot.shares[:, member] > 0)
            said[member] = set(scores.content_words(ballot.candidates[centrality.argmax()]))
        reference = dict.fromkeys(scores.content_words(scores.closest_reference(gold, ballot.candidates)))
        return np.array([[0 if word in words else NO_PICK for words in said] for word in reference])
