"""The `short` task for one question, with answers equal when they mean the same."""

from collections.abc import Hashable, Mapping, Sequence
from typing import ClassVar

import numpy as np

from topla_lc._util import Floats, ForkSafeLock
from topla_lc.data import Ballot, HelperCost, Usage
from topla_lc.errors import MemberError, UsageError
from topla_lc.tasks.base import Feature
from topla_lc.tasks.counting import Counting
from topla_lc.tasks.grading import Grading
from topla_lc.tasks.meaning.classes import Classes, blended_entropy, similarities
from topla_lc.tasks.meaning.judge import Judge, Pair
from topla_lc.tasks.meaning.wording import wording_of
from topla_lc.tasks.short import Short

# Not on the task, which stays free to copy.
_counting = ForkSafeLock()


class ByMeaning(Short):
    """Its `group` and `entropy` block while the judge works, so keep them off any event loop.

    Attributes:
        usage, calls: What the judge has spent on this object's behalf. Recalled verdicts cost nothing.
        errors: Why verdicts are missing. A missing verdict joins nothing.
    """

    unsupported_features: ClassVar[Mapping[Feature, str]] = {
        **Short.unsupported_features,
        "summary": "the summary method needs a task with one answer, and no judge",
    }

    def __init__(self, judge: Judge, question: str | None) -> None:
        self.judge = judge
        self.question = question or ""
        self.usage = Usage()
        self.calls = 0
        self.errors: list[MemberError] = []
        self._spellings: dict[Hashable, str] = {}
        self._latest: Classes | None = None

    def group(self, answers: Sequence[str]) -> list[int]:
        spellings = self._as_first_spelt(answers)
        classes = self._latest = self._classes(spellings)
        label = {answer.text: first for answer, first in zip(classes.answers, classes.first, strict=True)}
        labels = [label[spelling] for spelling in spellings]
        return list(map(labels.index, labels))

    def entropy(self, answers: Sequence[str], weights: Sequence[float]) -> float:
        """The uncertainty of a vote in nats, from its answers and their shares, which need not sum to 1."""
        if len(answers) != len(weights) or not all(0 <= weight < np.inf for weight in weights):
            raise UsageError("entropy needs one weight from 0 up for each answer")
        if not any(weights):
            return 0.0
        spellings = self._as_first_spelt(answers)
        classes = self._latest
        # The ballot's own classes, so that failed verdicts are not asked for again with another outcome.
        if classes is None or {answer.text for answer in classes.answers} != set(spellings):
            classes = self._classes(spellings)
        position = {answer.text: at for at, answer in enumerate(classes.answers)}
        shares = np.bincount([position[spelling] for spelling in spellings], weights) / sum(weights)
        return blended_entropy(shares, similarities(classes.answers, classes.first))

    def _takes_whole(self, sentence: str) -> bool:
        """The judge can compare sentences in any language."""
        return True

    def _as_first_spelt(self, answers: Sequence[str]) -> list[str]:
        """One spelling for equal strings in every call, so that the judge recalls its verdicts."""
        return [self._spellings.setdefault(self.key(answer), answer) for answer in answers]

    def _classes(self, spellings: Sequence[str]) -> Classes:
        given_up = False

        def ask(pairs: Sequence[Pair]) -> Sequence[float | None]:
            nonlocal given_up
            if given_up:
                return [None] * len(pairs)
            verdicts = self.judge.verdicts(self.question, pairs)
            with _counting:
                self.usage += verdicts.usage
                self.calls += verdicts.calls
                self.errors += verdicts.errors
            # A judge that is down would make every later round wait out its retries too.
            silent = len(verdicts.errors) == len(pairs) > 1 and not verdicts.calls
            given_up = silent or any(error.permanent for error in verdicts.errors)
            return verdicts.chances

        wordings = [wording_of(spelling, self.question) for spelling in dict.fromkeys(spellings)]
        return Classes(wordings, ask, self.judge.unlike_pairs)


class _Counting(Counting[ByMeaning], of=ByMeaning):
    def vote_entropy(self, ballot: Ballot, support: Floats) -> float:
        return self.task.entropy(list(ballot.spellings), list(ballot.spellings.values()))

    def judge_spending(self) -> HelperCost:
        return HelperCost(self.task.usage, self.task.calls, tuple(self.task.errors))


class _Grading(Grading[Short], of=ByMeaning):
    """By spelling, because a judge that also marked its own work would inflate the score."""

    def __init__(self, task: Short) -> None:
        super().__init__(Short())
