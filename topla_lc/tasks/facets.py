"""What the package does with a task's answers, kept apart from `Task` so that a user's subclass meets none of it."""

from typing import Any, ClassVar, Generic, Self, cast

from typing_extensions import TypeVar

from topla_lc.tasks.base import Task

T = TypeVar("T", bound=Task, covariant=True, default=Task)


class Facet(Generic[T]):
    """A subclass that is declared with `of=SomeTask` serves that task and its subclasses."""

    _by_task: ClassVar[dict[type[Task], Any]]

    def __init__(self, task: T) -> None:
        self.task = task

    def __init_subclass__(cls, of: type[Task] | None = None) -> None:
        super().__init_subclass__()
        if of is Task:
            cls._by_task = {}
        if of:
            cls._by_task[of] = cls

    @classmethod
    def of_kind(cls, kind: type[Task]) -> type[Self]:
        for base in kind.__mro__:
            if base in cls._by_task:
                return cast(type[Self], cls._by_task[base])
        return cls

    @classmethod
    def of(cls, task: Task) -> Self:
        return cls.of_kind(type(task))(task)  # type: ignore[arg-type]
