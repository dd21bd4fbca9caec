"""All that differs between kinds of answer."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from types import MappingProxyType
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from topla_lc._util import MAX_REPLY_CHARS, Floats, Ints, mean_interval, wilson_interval
from topla_lc.data import (
    NO_PICK,
    WHOLE,
    Ballot,
    HelperCost,
    Output,
    Record,
    Request,
    Sample,
    Verdict,
    Votes,
    entropy_of,
    instructed,
    last_question,
)
from topla_lc.errors import UsageError
from topla_lc.tasks.prose.reasoning import visible_text, without_reasoning
from topla_lc.tasks.prose.refusals import is_refusal
from topla_lc.tasks.prose.statements import is_stated
from topla_lc.tasks.second_reading import SecondReading
from topla_lc.tasks.verifying import Verifying

Feature = Literal["adaptive", "chat_fuser", "error_bound", "no_gold", "paper", "summary", "tuning", "weights"]
Gold = tuple[str, ...]
"""The accepted answers to a question."""
VotingRule = tuple[float, ...]
"""The setting of a task's own way to count a vote, as it is saved. Empty for its default."""


class Reading(NamedTuple):
    """A sample's answer, or else why it has none, such as "empty", "refusal", "cut_off" or "unreadable"."""

    answer: str | None
    no_vote: str | None

    @classmethod
    def of(cls, answer: str | None, otherwise: str = "unreadable") -> "Reading":
        return cls(answer, otherwise if answer is None else None)


class Grade(NamedTuple):
    """How good one answer is. A set of rows scores the sum of `earned` over the sum of `possible`."""

    is_right: bool
    credit: float
    """What a confidence estimates: 1 or 0 as it is right, or partial credit."""
    earned: float
    possible: float = 1.0


class Mistake(NamedTuple):
    """A field in which an answer differs from the gold. Its values are JSON, or None where there is no such field."""

    path: str
    """As in the gold, so that two answers' mistakes can be compared."""
    given: str | None
    wanted: str | None


ABSENT = ""
"""The value of a part that an answer leaves out."""
_GRADES = Grade(False, 0.0, 0.0), Grade(True, 1.0, 1.0)


class Task(ABC):
    """What an answer is: how to ask for it, read it, and tell when two are equal.

    Only `read` is required:

        class Verdict(Task):
            def instruction(self):
                return "End with the word 'safe' or 'unsafe'."

            def read(self, reply):
                words = re.findall(r"\\b(?:un)?safe\\b", reply.lower())
                return words[-1] if words else None

    docs/architecture.md lists the methods that a subclass may override. The others serve the package's own tasks.
    They have names of two words, so that they do not meet the attributes of a user's subclass.
    """

    name: ClassVar[str] = "custom"
    plain_vote: ClassVar[str] = "vote"
    """The kind of combiner that decides until the ensemble is fitted."""
    is_free_text: ClassVar[bool] = False
    """Whether an answer is the reply itself, and earns partial credit in place of being right or wrong."""
    counts_invalid: ClassVar[bool] = False
    """Whether a vetoed answer, or one that has no say on a part, lowers the confidence as a lost vote does."""
    confidence_rule: ClassVar[str] = "min_confidence"
    """The threshold that takes the place of `min_confidence`, if it is set."""
    section_name: ClassVar[str | None] = None
    """The key under which the report scores each section apart."""
    unsupported_features: ClassVar[Mapping[Feature, str]] = {
        "chat_fuser": "a chat model fuses replies to the text task, not to {name}"
    }
    """Each with the message for a user who asks for it."""
    permutes_options: bool = False
    """Whether samples are shown the options in different orders."""
    fixed_options: tuple[str, ...] = ()
    """The candidates, if the question lists them."""
    question_features: Mapping[str, Floats] = MappingProxyType({})
    """What a fitted ensemble read from this question. A student's chances are in the order of `student_labels`."""
    copied_from: "Task | None" = None
    second_reading: SecondReading | None = None
    verifying: Verifying | None = None

    # Asking and reading

    def instruction(self) -> str:
        """Text added after the question, to ask for an answer that `read` can find."""
        return ""

    def build_request(self, messages: Sequence[Any], stop: Sequence[str] = ()) -> Request:
        errors = None if type(self).validation_error is Task.validation_error else self.validation_errors
        asked = instructed(messages, after=self.instruction())
        return Request(asked, last_question(messages), stop=tuple(stop), validation_errors=errors)

    @abstractmethod
    def read(self, reply: str) -> str | None:
        """The answer in a finished reply, or None for no vote. Reasoning blocks are already removed."""

    def read_cut_off(self, reply: str) -> str | None:
        """The answer in a reply that hit the token limit, if it was surely given whole before the cut."""
        return None

    def normalise(self, answer: str) -> str | None:
        """A gold or recorded answer in the form that `read` gives, or None if it is no answer."""
        return answer.strip() or None

    def read_sample(self, sample: Sample) -> Reading:
        if sample.finish == "refusal":
            return Reading(None, "refusal")
        if len(sample.text) > MAX_REPLY_CHARS:
            return Reading(None, "unreadable")
        if sample.already_read:
            return Reading.of(self.normalise(sample.text)) if sample.text.strip() else Reading(None, "empty")
        visible = without_reasoning(sample.text)
        text, cut_off = visible.text.strip(), sample.finish == "length"
        if not text:
            return Reading(None, "cut_off" if cut_off or visible.still_reasoning else "empty")
        if cut_off:
            # A final newline shows that the last line was whole.
            answer = None if visible.still_reasoning else self.read_cut_off(visible.text.lstrip())
        else:
            answer = self.read(text)
        if is_refusal(text) and (answer is None or not is_stated(answer, text)):
            return Reading(None, "refusal")
        return Reading.of(answer, "cut_off" if cut_off else "unreadable")

    def posed_as(self, question: str) -> "Task":
        """The task that reads replies to this question."""
        return self

    def as_shown(self, order: Sequence[int]) -> "Task":
        """The task that reads a reply to the options in this order."""
        raise UsageError(f"an `order` of options belongs to the choice task, not to {self.name}")

    def validation_error(self, sample: Sample) -> str | None:
        """What is wrong with a reply that its member could mend, in one line that names the field."""
        return None

    def validation_errors(self, samples: Sequence[Sample]) -> Sequence[str | None]:
        """What is wrong with each of a question's samples. Empty if any is valid."""
        try:
            is_answered = any(self.read_sample(sample).answer is not None for sample in samples)
            return () if is_answered else [self.validation_error(sample) for sample in samples]
        except Exception:  # The vote reports it, and the samples are paid for.
            return ()

    def last_resort_samples(self, samples: Sequence[Sample]) -> Sequence[Sample]:
        """A member's samples as they are read again if no member casts a vote. Empty for no second reading."""
        return ()

    def read_fused(self, text: str) -> str | None:
        """The answer in what a trained fuser wrote."""
        return self.normalise(text)

    # Equality and parts

    def key(self, answer: str) -> Hashable:
        """Answers with equal keys are one vote."""
        return answer

    def group(self, answers: Sequence[str]) -> list[int]:
        """For each answer, the position of the first that equals it. Override where no key can tell."""
        first: dict[Hashable, int] = {}
        return [first.setdefault(self.key(answer), position) for position, answer in enumerate(answers)]

    def likeness_to(self, answer: str, others: Sequence[str], question: str) -> list[float]:
        """How far each of the others bears the answer out, from 0 to 1."""
        *groups, own = self.group([*others, answer])
        return [float(group == own) for group in groups]

    def choose_spelling(self, equal_answers: Sequence[str], shares: Mapping[str, float]) -> str:
        """The one of these that stands for them all. They are in order of arrival."""
        return max(equal_answers, key=shares.__getitem__)

    def split_answer(self, answer: str) -> Mapping[str, str]:
        """The answer's parts by name. Each is voted on by itself. Leaving one out is a vote for its absence."""
        return {WHOLE: answer}

    def split_answers(self, answers: Sequence[str]) -> Sequence[Mapping[str, str | None]]:
        """The same parts for all the answers to one question. None is no vote on a part."""
        split = [self.split_answer(answer) for answer in answers]
        tasks = {name: self.part_task(name) for parts in split for name in parts}
        return [
            {name: task.normalise(parts[name]) if name in parts else ABSENT for name, task in tasks.items()}
            for parts in split
        ]

    def split_gold(self, answers: Sequence[str], gold: Gold) -> Mapping[str, Gold]:
        """The accepted values of the parts of these answers."""
        split = self.split_answers([*answers, *gold])[len(answers) :]
        return {name: tuple(one for parts in split if (one := parts[name]) is not None) for name in split[0]}

    @property
    def splits_answers(self) -> bool:
        return type(self).split_answer is not Task.split_answer

    def join_parts(self, parts: Mapping[str, str]) -> str | None:
        """The answer with these parts. With None they do not go together, and the vote on whole answers decides."""
        return None

    def join_verdicts(self, whole: Verdict, parts: Mapping[str, Verdict]) -> Verdict:
        """`whole`, with the parts' winners as its answer if they go together."""
        try:
            answer = self.join_parts({name: part.answer for name, part in parts.items() if part.answer})
        except LookupError:  # It needs a part that lost to its absence.
            return whole
        return whole if answer is None else replace(whole, composed=answer, parts=parts)

    def part_task(self, part: str) -> "Task":
        """The task that normalises the values of this part, and tells when two are equal."""
        return Verbatim()

    # Deciding

    def with_features(self, features: Mapping[str, Floats]) -> "Task":
        return self.for_question(question_features=features)

    def for_question(self, **attributes: Any) -> "Task":
        """A copy with these, as many questions may share a task."""
        if not any(value or getattr(self, name) for name, value in attributes.items()):
            return self
        own = copy(self)
        vars(own).update(attributes, copied_from=self.copied_from or self)  # It may be frozen.
        return own

    def verified_as(self, answer: str) -> Hashable:
        """Answers for which this is equal are verified once. Two that vote together may still differ to a verifier."""
        return answer

    @property
    def student_labels(self) -> tuple[str, ...]:
        """What a classifier of the question's text could choose from."""
        return self.fixed_options

    def student_targets(self, gold: Gold) -> Mapping[str, float]:
        """What it should give each of them. The values sum to more than 1 only where labels apply together."""
        return dict.fromkeys(gold, 1 / len(set(gold)))

    def closed_candidates(self, team: Sequence[Votes]) -> tuple[str, ...]:
        """The ballot, if it is not made of what the members answered. It must hold their answers."""
        return self.fixed_options

    def ballot_features(self, ballot: Ballot) -> Mapping[str, Floats]:
        return {}

    def vote_entropy(self, ballot: Ballot, support: Floats) -> float:
        return entropy_of(support)

    def apply_rule(self, verdict: Verdict, rule: VotingRule) -> Verdict:
        """For a task whose `plain_vote` leaves the choice to it: the verdict by its own rule."""
        return verdict

    def voting_rules(self) -> Mapping[VotingRule, str]:
        """The rules among which `fit` chooses, each with its name for the report. The first wins a tie."""
        return {}

    def answers_by_rule(self, ballot: Ballot, support: Floats, rules: Sequence[VotingRule]) -> list[str | None]:
        """What `apply_rule` would answer under each of the `voting_rules`, or None where it has no answer."""
        raise NotImplementedError

    def lead_with(self, verdict: Verdict, answer: str, chance: float | None) -> Verdict:
        """Puts a fuser's answer at the head of the members' verdict. The distribution stays theirs."""
        ballot, support = verdict.ballot, verdict.support
        leader = self.group([*ballot.candidates, answer])[-1]
        if leader == len(ballot.candidates):
            shares, support = np.pad(ballot.shares, ((0, 1), (0, 0))), np.append(support, 0.0)
            ballot = replace(ballot, candidates=(*ballot.candidates, answer), shares=shares)
        confidence = verdict.confidence if chance is None else chance * ballot.turnout
        return replace(verdict, ballot=ballot, support=support, leader=leader, confidence=confidence)

    def hand_over(self, verdict: Verdict, outputs: Mapping[str, Output]) -> "Handover | None":
        """The task that gives the answer, if this verdict only says which kind of answer it is."""
        return None

    # Showing

    def show_answer(self, answer: str) -> Any:
        """As it stands in the decision's JSON."""
        return answer

    def value_of(self, answer: str) -> Any:
        """As the user's program gets it, and so as a grader does."""
        return self.show_answer(answer)

    def outline_of(self) -> Mapping[str, str]:
        """What its schema or its tools take, by path."""
        return {}

    def decision_keys(self, verdict: Verdict, votes: Sequence[Votes]) -> Mapping[str, Any]:
        """Further keys of the decision."""
        return {}

    def judge_spending(self) -> HelperCost | None:
        """What comparing this question's answers has cost, if a judge does that."""
        return None

    def helpers_spending(self) -> dict[str, HelperCost]:
        costs = {"judge": self.judge_spending(), "reader": self.second_reading and self.second_reading.spending}
        return {role: cost for role, cost in costs.items() if cost}

    def compose_reply(self, answer: str, sample: Sample | None) -> Sample:
        """The ensemble's reply, given a member's that reached the answer, if there is one."""
        if sample is None:
            return Sample(answer)
        return replace(sample, text=sample.text.strip() if sample.already_read else visible_text(sample.text))

    def row_keys(self) -> Mapping[str, Any]:
        """What a record needs besides its question, to be read by this task again."""
        return {"choices": list(self.fixed_options)} if self.fixed_options else {}

    def saved_settings(self) -> dict[str, Any] | None:
        """JSON from which the package can make this task again. With None the user passes it to `load`."""
        return None

    # Scoring

    @classmethod
    def read_golds(cls, rows: Sequence[tuple[Record, Any]]) -> Iterator[Gold]:
        """The accepted answers of each record, which comes with its task. Empty for one that has no label."""
        for record, task in rows:
            if record.has_json_gold:
                raise record.error(
                    f"`gold` must be text or a number for the {task.name} task; an object needs a schema"
                )
            accepted = tuple(answer for answer in map(task.normalise, record.gold or ()) if answer is not None)
            if record.gold and not accepted:
                raise record.error(f"the gold answer {record.gold[0]!r:.60} is no answer to the {task.name} task")
            yield accepted

    def grade_answers(self, answers: Sequence[str | None], gold: Gold) -> list[Grade]:
        given = [answer for answer in answers if answer is not None]
        groups = self.group([*given, *gold])
        right = {answer for answer, group in zip(given, groups, strict=False) if group in groups[len(given) :]}
        return [_GRADES[answer in right] for answer in answers]

    def summary_scores(
        self, answers: Sequence[str | None], golds: Sequence[Gold], grades: Sequence[Grade]
    ) -> dict[str, Any]:
        """A line of the report, for one answer to each of many questions."""
        right = sum(grade.is_right for grade in grades)
        return {"accuracy": right / len(grades), "interval": list(wilson_interval(right, len(grades)))}

    def further_scores(self, answer: str | None, gold: Gold) -> Mapping[str, float]:
        """Measures whose means join the report's line."""
        return {}

    def grade_fields(self, answer: str, gold: Gold) -> Mapping[str, bool]:
        """Whether each of the verdict's `fields` is right. One that cannot be wrong is left out."""
        return {}

    def mistakes_in(self, answer: str | None, gold: Gold) -> list[Mistake]:
        """Empty for a task without fields. No answer misses every field of the gold."""
        return []

    def grade_sections(self, answer: str | None, gold: Gold) -> list[tuple[str, bool]] | None:
        """Marks, each for a section of the report. With None the whole answer's mark goes to its section."""
        return None

    def section_of_field(self, path: str) -> str:
        return path

    def section_of_answer(self, answer: str) -> str | None:
        return None

    def pruning_episodes(self, ballot: Ballot, credit: Sequence[float], gold: Gold) -> Ints:
        """(episodes, members) for focal diversity: 0 for a success, NO_PICK for no answer, else which wrong answer."""
        codes = [0 if earned >= 0.5 else candidate for candidate, earned in enumerate(credit, 1)]
        return np.array([*codes, NO_PICK])[ballot.picks[None]]

    @classmethod
    def supports_feature(cls, feature: Feature) -> bool:
        return feature not in cls.unsupported_features

    @classmethod
    def require_feature(cls, feature: Feature) -> None:
        if not cls.supports_feature(feature):
            raise UsageError(cls.unsupported_features[feature].format(name=cls.name))


def mean_scores(grades: Sequence[Grade]) -> dict[str, Any]:
    """A line of the report where answers earn partial credit."""
    shares = [grade.earned / grade.possible if grade.possible else grade.credit for grade in grades]
    if set(shares) <= {0, 1}:
        return {"accuracy": float(np.mean(shares)), "interval": list(wilson_interval(shares.count(1), len(shares)))}
    return {"accuracy": float(np.mean(shares)), "interval": list(mean_interval(shares))}


class Handover(NamedTuple):
    task: Task
    outputs: Mapping[str, Output]
    """The samples that this task is to read."""
    key: str
    """Where the decision keeps the first vote."""


class Verbatim(Task):
    """The whole reply is the answer, and only equal strings vote together."""

    name = "exact"

    def read(self, reply: str) -> str | None:
        return reply.strip() or None


class Part(Verbatim):
    """The task of a part, which also takes a vote for the part's absence."""
