"""Tasks say what an answer is."""

from topla_lc.tasks.aids import aids_of, with_aids
from topla_lc.tasks.base import Feature, Gold, Task, Verbatim, require, supports
from topla_lc.tasks.counting import Counting
from topla_lc.tasks.grading import Grade, Grading, Mistake, mean_scores
from topla_lc.tasks.spec import TASK_NAMES, Binding, TaskSpec, shared_options
from topla_lc.tasks.voting import count_parts, count_votes, flips_of, gold_of_parts, read_team, read_votes, task_of_part
