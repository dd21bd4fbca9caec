"""Tasks say what an answer is."""

from topla_lc.tasks.base import Task
from topla_lc.tasks.choice import Choice
from topla_lc.tasks.number import Number
from topla_lc.tasks.short import Short
from topla_lc.tasks.text import Text

__all__ = ["Choice", "Number", "Short", "Task", "Text"]
