"""Tasks say what an answer is."""

from topla_lc.tasks.base import Feature, Gold, Grade, Mistake, Task, Verbatim, mean_scores
from topla_lc.tasks.spec import TASK_NAMES, Binding, TaskSpec, shared_options
from topla_lc.tasks.voting import count_parts, count_votes, flips_of, gold_of_parts, read_team, read_votes, task_of_part
