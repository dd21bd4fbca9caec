"""The one way in to the built-in tasks, for tables of replies that are too long to put through an ensemble.

Tests call only the documented hooks of these classes. Whatever else they need of a task goes through this module.
"""

from topla_lc import Task
from topla_lc.data import Sample
from topla_lc.tasks.choice import Choice
from topla_lc.tasks.number import Number
from topla_lc.tasks.short import Short
from topla_lc.tasks.text import Text

__all__ = ["Choice", "Number", "Short", "Text", "answer_in", "reading_of", "shown", "visible_in"]


def reading_of(task, reply, finish="stop"):
    """The answer that a member's reply votes for, and else the reason why it casts no vote."""
    answer, reason = task.read_sample(Sample(reply, finish))
    return answer, reason


def shown(task, answer):
    """As the decision gives it."""
    return answer and task.show_answer(answer)


def answer_in(task, reply, finish="stop"):
    return reading_of(task, reply, finish)[0]


class _WholeReply(Task):
    def read(self, reply):
        return reply


def visible_in(reply):
    """What a task's `read` gets of a reply."""
    return answer_in(_WholeReply(), reply) or ""
