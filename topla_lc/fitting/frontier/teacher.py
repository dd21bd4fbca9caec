"""With no labels, one member's answers stand in for them."""

from collections.abc import Mapping, Sequence

from topla_lc.data import Record
from topla_lc.errors import UsageError
from topla_lc.fitting.examples import FEWEST_QUESTIONS, Example, labelled
from topla_lc.fitting.plain_votes import PlainVotes
from topla_lc.fitting.splits import Split
from topla_lc.members.spec import Member
from topla_lc.tasks import TaskSpec


def awaiting_labels(records: Sequence[Record], spec: TaskSpec, members: Mapping[str, Member]) -> list[Example]:
    examples = labelled(records, spec, members, lambda row, answer: False)
    for example in examples:
        example.own_grader = None
    return examples


def label_by(teacher: str, examples: list[Example], rows: Split) -> int:
    """Takes the rows that it did not answer out of all these lists, and returns their number."""
    answers = PlainVotes(examples, [teacher]).answers([teacher])
    for example, answer in zip(examples, answers, strict=True):
        example.gold = () if answer is None else (answer,)
        example.inform(example.task)  # Its ballots were counted with no gold.
    for own in (examples, *vars(rows).values()):
        own[:] = [example for example in own if example.gold]
    if len(examples) < FEWEST_QUESTIONS or not rows.test:
        raise UsageError(f"{teacher} answered only {len(examples)} rows, and at least {FEWEST_QUESTIONS} are needed")
    return answers.count(None)
