"""The errors and the warning that the package raises."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import ValidationError


class ToplaError(Exception):
    """Base of every error that the package raises."""

    usage_metadata: Any = None
    """If it ends a chat model's call that has spent tokens: their counts, as on a reply."""


class UsageError(ToplaError, ValueError):
    """An argument, a setting or a file is wrong. The message is one line that says what to change."""


class MemberError(ToplaError):
    """A member could not answer.

    `permanent` marks causes that every later question would meet too, such as a bad key or a spent quota.
    """

    def __init__(self, message: str, permanent: bool = False) -> None:
        super().__init__(message)
        self.permanent = permanent


class OutageError(MemberError):
    """A member failed for a reason of its own, and not because of the question."""


class BudgetError(MemberError):
    """A call was not made, because a run's cost limit was reached."""


class StorageError(ToplaError):
    """Samples or results could not be written or read back."""


class UndecidedError(ToplaError):
    """The members replied, but no answer won. `decision` says what they said."""

    def __init__(self, message: str, decision: Mapping[str, Any] | None = None) -> None:
        super().__init__(message)
        self.decision = dict(decision or {})

    @classmethod
    def of(cls, decision: Mapping[str, Any]) -> "UndecidedError":
        return cls(f"undecided: {decision['reason']}", decision)


class EnsembleError(ToplaError):
    """No member answered, or fewer than the quorum. `causes` holds each member's errors by its name."""

    def __init__(self, summary: str, causes: Mapping[str, Sequence[MemberError]]) -> None:
        self.summary = summary
        self.causes = {name: list(errors) for name, errors in causes.items()}
        lines = dict.fromkeys(f"{name}: {error}" for name, errors in self.causes.items() for error in errors)
        super().__init__(f"{summary}: {'; '.join(lines)}" if lines else summary)

    @property
    def is_permanent(self) -> bool:
        """Whether every later question would fail too."""
        return all(any(error.permanent for error in errors) for errors in self.causes.values())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.summary, self.causes)


class ToplaWarning(UserWarning):
    """The work went on, but not quite as asked."""


def one_line(cause: object, limit: int = 300) -> str:
    """A library's or a server's message, folded and shortened to fit inside one of ours."""
    text = " ".join(str(cause).split()) or type(cause).__name__
    return text if len(text) <= limit else text[: limit - 3] + "..."


def shown_value(value: object) -> str:
    """A wrong argument, for an error. A dict, a list or an object may hold a key, so only its type is named."""
    is_plain = isinstance(value, str | int | float | None)
    return f"{value!r:.60}" if is_plain else f"a value of type {type(value).__name__}"


def as_usage_error(error: ValidationError) -> UsageError:
    """Pydantic's first complaint in one line, without the value, which may be a key."""
    problem = error.errors()[0]
    setting = problem["loc"][0] if problem["loc"] else "the settings"
    if problem["type"] == "extra_forbidden":
        return UsageError(f"{error.title} has no option {setting!r}")
    return UsageError(f"{error.title}: `{setting}`: {problem['msg']}")
