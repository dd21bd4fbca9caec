"""Several LLMs as one LangChain chat model that is right more often and says how sure it is."""

from topla_lc.ensemble import ChatEnsemble
from topla_lc.errors import (
    BudgetError,
    EnsembleError,
    MemberError,
    StorageError,
    ToplaError,
    ToplaWarning,
    UndecidedError,
    UsageError,
)
from topla_lc.fusion.chat import ChatCoRE
from topla_lc.labels.classifier import TopicClassifier
from topla_lc.labels.task import Labels
from topla_lc.members.spec import Member
from topla_lc.runnable import RunnableEnsemble
from topla_lc.tasks import Task

__all__ = [
    "BudgetError",
    "ChatCoRE",
    "ChatEnsemble",
    "EnsembleError",
    "Labels",
    "Member",
    "MemberError",
    "RunnableEnsemble",
    "StorageError",
    "Task",
    "TopicClassifier",
    "ToplaError",
    "ToplaWarning",
    "UndecidedError",
    "UsageError",
]
