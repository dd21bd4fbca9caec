"""The task whose answer is a set of topics."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain, count
from typing import Any, ClassVar

import numpy as np
from langchain_core.messages import BaseMessage

from topla_lc._util import MAX_CHOICES, MAX_K, Floats
from topla_lc.data import STUDENT, Ballot, Record, Request, Sample, Verdict, instructed, last_question
from topla_lc.errors import UsageError
from topla_lc.tasks.base import Feature, Gold, Grade, Task, VotingRule
from topla_lc.tasks.labels import wording
from topla_lc.tasks.labels.aggregation import (
    DEFAULT_RULE,
    DEFAULT_THRESHOLDS,
    NO_TOPIC,
    SEVERAL_MODES,
    Rule,
    Tally,
    Topics,
    aggregated,
    decoded,
    encoded,
    tally_of,
)
from topla_lc.tasks.labels.names import TopicNames, folded
from topla_lc.tasks.labels.reading import TopicReader

DEFAULT_ORDERS = 8
_THRESHOLDS = (0.5, 0.4, 0.6, 0.3, 0.7, 0.2, 0.8, 0.1, 1.0)
_OPEN_RULES = ("frequency", "near_top", "exact", "union", "intersection")
_STUDENT_SHARES = (0.25, 0.5, 0.75)
_THRESHOLDS_WITH_A_STUDENT = (0.4, 0.5, 0.3, 0.2, 0.6)
_LEAST_CHANCE = 0.02
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1b\x7f]")


class Labels(Task):
    """An answer is a set of topics, perhaps empty. Give it as an ensemble's `task` to change the defaults.

    Args:
        choices: The topics, or a dict from each to its description.
        aggregation: How the samples become one set. With "mode" (one topic), "above" and "near_top" each sample names
            one topic. With "frequency", the default, "exact", "union" and "intersection" it names all that apply.
        threshold: The least share of the vote for "above" and "frequency", or of the top topic's for "near_top".
        orders: How many orders of the topics the samples take in turn. Each is a prompt of its own.
    """

    name = "labels"
    plain_vote = "label-vote"
    unsupported_features: ClassVar[Mapping[Feature, str]] = {
        **Task.unsupported_features,
        "no_gold": "no row has a `gold` answer: add that column",
        "paper": "the paper's method needs at least 2 models, and a task with one answer",
        "summary": "the summary method needs a task with one answer, and no judge",
        "weights": "topics are aggregated from equal members",
    }

    def __init__(
        self,
        choices: Sequence[str] | Mapping[str, str | None],
        *,
        aggregation: str | None = None,
        threshold: float | None = None,
        orders: int = DEFAULT_ORDERS,
    ) -> None:
        self.choices, self._descriptions = _checked_topics(choices)
        self.aggregation, self.threshold, self.orders = aggregation, threshold, orders
        self.rule = Rule.checked(DEFAULT_RULE if aggregation is None else aggregation, threshold)
        if not isinstance(orders, int) or not 1 <= orders <= MAX_K:
            raise UsageError(f"orders must be a whole number from 1 to {MAX_K}, not {orders!r}")
        self._one_topic = self.rule.name in ("mode", *SEVERAL_MODES)
        names = TopicNames(self.choices)
        wordings = chain(["None of the above"], ("No topic applies" + " at all" * n for n in count()))
        self._no_topic = next(option for option in wordings if names.exact(option) is None)

    def settings(self) -> dict[str, Any]:
        """JSON from which `from_settings` makes it again."""
        return {
            "choices": list(self.choices),
            "descriptions": dict(self._descriptions),
            "aggregation": self.aggregation,
            "threshold": self.threshold,
            "orders": self.orders,
        }

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> "Labels":
        options = dict(settings)
        topics, descriptions = options.pop("choices"), options.pop("descriptions", {})
        return cls({topic: descriptions.get(topic) for topic in topics}, **options)

    def instruction(self) -> str:
        return self._instruction(self.choices)

    def request(self, messages: Sequence[BaseMessage], stop: Sequence[str] | None) -> Request:
        text = last_question(messages)
        orders = wording.topic_orders(self.choices, text, self.orders)
        variants = [instructed(messages, after=self._instruction(order)) for order in orders]
        return Request(
            variants[0],
            text,
            stop=tuple(stop or ()),
            variants=variants if len(variants) > 1 else (),
            schema=wording.reply_schema([*self.choices, self._no_topic], self._one_topic),
        )

    def build_request(self, messages: Sequence[Any], stop: Sequence[str] = ()) -> Request:
        return self.request(messages, stop)

    def read(self, reply: str) -> str | None:
        return self._answer(self._reader.read(reply))

    def read_cut_off(self, reply: str) -> str | None:
        return self._answer(self._reader.read_cut_off(reply, self._one_topic))

    def normalise(self, answer: str) -> str | None:
        return self.read(answer)

    def gold(self, written: Sequence[str]) -> str:
        """A record's gold values as one answer. Raises UsageError for one that is no topic."""
        topics: set[str] = set()
        for value in written:
            if (found := self._reader.read_gold(value)) is None:
                raise UsageError(f"the gold answer {value!r:.80} is not one of the topics, nor a list of them")
            topics |= found
        return self.encode(topics)

    def encode(self, topics: Iterable[str]) -> str:
        """An answer is a sorted JSON list."""
        return encoded(frozenset(topics))

    def decode(self, answer: str) -> list[str]:
        return list(json.loads(answer))

    def apply_rule(self, verdict: Verdict, rule: VotingRule) -> Verdict:
        is_pair = self.threshold is None and (verdict.ballot.asked == 2 or sum(verdict.ballot.drawn) == 2)
        own = Rule.from_saved(rule) if rule else self.rule.for_a_pair() if is_pair else self.rule
        return aggregated(verdict, own, len(self.choices), self._chances())

    def voting_rules(self) -> Mapping[VotingRule, str]:
        """What the user set is kept."""
        rules = [self.rule]
        if self.threshold is None:
            for name in _OPEN_RULES if self.aggregation is None else (self.aggregation,):
                rules += [Rule(name, cut) for cut in _THRESHOLDS] if name in DEFAULT_THRESHOLDS else [Rule(name)]
        if STUDENT in self.question_features and (self.rule.selects_topics or self.rule.name == "mode"):
            is_open = self.threshold is None and self.rule.selects_topics
            cuts = _THRESHOLDS_WITH_A_STUDENT if is_open else (self.rule.threshold,)
            rules += [Rule(self.rule.name, cut, share) for share in _STUDENT_SHARES for cut in cuts]
        return {rule.saved(): f"topics by {rule}" for rule in rules}

    def answers_by_rule(self, ballot: Ballot, support: Floats, rules: Sequence[VotingRule]) -> list[str | None]:
        tally, chances = tally_of(ballot, support), self._chances()
        if not tally and not chances:
            return [None] * len(rules)
        results = (rule.aggregate(rule.with_student(tally, chances)) for rule in map(Rule.from_saved, rules))
        return [None if result.objection else encoded(result.answer) for result in results]

    @property
    def student_labels(self) -> tuple[str, ...]:
        """Each topic, and last no topic."""
        return (*self.choices, "")

    def student_targets(self, gold: Gold) -> Mapping[str, float]:
        return dict.fromkeys(decoded(gold[0]) or [""], 1.0)

    def ballot_features(self, ballot: Ballot) -> Mapping[str, Floats]:
        """The candidates are not the student's labels, so the ballot holds only how sure it is."""
        chances = self.question_features.get(STUDENT)
        return {} if chances is None else {STUDENT: chances.max(keepdims=True)}

    def _chances(self) -> Tally:
        chances = self.question_features.get(STUDENT, np.zeros(0))
        likely = np.flatnonzero(chances >= _LEAST_CHANCE).tolist()
        return {frozenset(self.choices[at : at + 1]): float(chances[at]) for at in likely}

    def show_answer(self, answer: str) -> list[str]:
        return self.decode(answer)

    def compose_reply(self, answer: str, sample: Sample | None) -> Sample:
        """The set may be one that no single reply gave."""
        return replace(sample or Sample(), text="\n".join(self.decode(answer) or ["None of the above"]))

    def row_keys(self) -> Mapping[str, Any]:
        return {"choices": list(self.choices)}

    def saved_settings(self) -> dict[str, Any] | None:
        return self.settings() if type(self) is Labels else None

    @classmethod
    def read_golds(cls, rows: Sequence[tuple[Record, "Labels"]]) -> Iterator[Gold]:
        """An empty list is a label too: no topic applies."""
        for record, task in rows:
            try:
                yield () if record.gold is None else (task.gold(record.gold),)
            except UsageError as error:
                raise record.error(error) from None

    def grade_answers(self, answers: Sequence[str | None], gold: Gold) -> list[Grade]:
        """Summed over rows, these give the micro F1."""
        return [_grade(answer, gold[0]) for answer in answers]

    def summary_scores(
        self, answers: Sequence[str | None], golds: Sequence[Gold], grades: Sequence[Grade]
    ) -> dict[str, Any]:
        sets = [decoded(gold[0]) for gold in golds], [decoded(answer or "[]") for answer in answers]
        return super().summary_scores(answers, golds, grades) | _f1_scores(*sets)

    @property
    def _reader(self) -> TopicReader:
        # Not an attribute: those identify the task to LangChain's cache.
        return _reader_for(self.choices, self._descriptions, self._no_topic)

    def _instruction(self, order: Sequence[str]) -> str:
        return wording.instruction(order, dict(self._descriptions), self._no_topic, self._one_topic)

    def _answer(self, topics: Iterable[str] | None) -> str | None:
        return None if topics is None else self.encode(topics)


@lru_cache(maxsize=4096)
def _grade(answer: str | None, gold: str) -> Grade:
    given, wanted = decoded(answer or "[]"), decoded(gold)
    is_right = answer is not None and given == wanted
    return Grade(is_right, float(is_right), 2.0 * len(given & wanted), float(len(given) + len(wanted)))


def _f1_scores(golds: Sequence[Topics], answers: Sequence[Topics]) -> dict[str, float]:
    """The macro average is over the topics that some gold set or answer holds."""
    from sklearn.metrics import f1_score

    topics = sorted(NO_TOPIC.union(*golds, *answers))
    if not topics:
        return {"micro_f1": 0.0, "macro_f1": 0.0}
    # scikit-learn takes a lone column for two classes, so an empty one is added and left unscored.
    true, found = ([[topic in one for topic in (*topics, None)] for one in sets] for sets in (golds, answers))
    return {
        f"{average}_f1": float(f1_score(true, found, labels=range(len(topics)), average=average, zero_division=0))
        for average in ("micro", "macro")
    }


def labels_task(
    topics: Sequence[str] | Mapping[str, str | None],
    multi_label: bool | None,
    aggregation: str | None,
    threshold: float | None,
    orders: int,
) -> Labels:
    """One topic to a comment, unless `multi_label` or the aggregation asks for several."""
    chosen = "mode" if aggregation is None and not multi_label else aggregation
    task = Labels(topics, aggregation=chosen, threshold=threshold, orders=orders)
    if multi_label is not None and bool(multi_label) == (chosen == "mode"):
        gives, wanted = ("one topic", "several are") if multi_label else ("several topics", "one is")
        raise UsageError(f"the aggregation {chosen} gives {gives}, but {wanted} asked for")
    return task


@lru_cache(maxsize=64)
def _reader_for(topics: tuple[str, ...], descriptions: tuple[tuple[str, str], ...], no_topic: str) -> TopicReader:
    return TopicReader(topics, dict(descriptions), no_topic)


def _checked_topics(choices: object) -> tuple[tuple[str, ...], tuple[tuple[str, str], ...]]:
    """The names, and the descriptions of those that have one, each on one line."""
    if isinstance(choices, str | bytes) or not isinstance(choices, Iterable):
        raise UsageError("the topics must be a list of names, or a dict from names to descriptions")
    given = list(choices.items()) if isinstance(choices, Mapping) else [(name, None) for name in choices]
    if not 1 <= len(given) <= MAX_CHOICES:
        raise UsageError(f"there must be 1 to {MAX_CHOICES} topics, not {len(given)}")
    names: dict[str, str] = {}
    descriptions = []
    for name, description in given:
        if not isinstance(name, str) or not name.strip():
            raise UsageError(f"a topic's name must be text, not {name!r:.60}")
        if _CONTROL.search(name):
            raise UsageError(f"the topic {name!r:.60} holds a control character")
        if not isinstance(description, str | None):
            raise UsageError(f"the description of {name!r} must be text, not {description!r:.60}")
        if folded(name) in names:
            raise UsageError(f"the topic {name!r} is there twice")
        names[folded(name)] = " ".join(name.split())
        if description and description.strip():
            descriptions.append((names[folded(name)], " ".join(description.split())))
    return tuple(names.values()), tuple(descriptions)
