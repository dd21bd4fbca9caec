"""A local natural-language-inference model as the judge."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from topla_lc._util.extras import require_local
from topla_lc.errors import MemberError, UsageError
from topla_lc.tasks.meaning.judge import Judge, Pair, Verdicts

if TYPE_CHECKING:
    from topla_lc.local.nli import Classifier

NLI_PREFIX = "nli:"
DEFAULT_MODEL = "cross-encoder/nli-deberta-v3-small"
# A long prompt is mostly context, and usually ends with what it asks.
_QUESTION_CHARS = 400


class NLIJudge(Judge):
    unlike_pairs = 3

    def __init__(self, name: str) -> None:
        if not name.strip():
            raise UsageError(f'a model\'s name or folder must follow "{NLI_PREFIX}"')
        super().__init__()
        self.name = name.strip()
        self._classifier: Classifier | None = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_classifier": None}

    def prepare(self) -> None:
        self._loaded()

    def describe(self) -> str:
        return NLI_PREFIX + self.name

    def weigh(self, question: str, pairs: Sequence[Pair]) -> Verdicts:
        # Only the premise holds the question: shared words make these models see entailment, and they take time.
        asked = " ".join(question.split())[-_QUESTION_CHARS:]
        texts = [(f"{asked} {_stated(premise)}".lstrip(), _stated(hypothesis)) for premise, hypothesis in pairs]
        chances = self._loaded().entailment(texts)
        unread = chances.count(None)
        errors = [MemberError(f"{unread} pairs of answers are too long for {self.name}")] if unread else []
        return Verdicts(chances, errors=errors)

    def _loaded(self) -> "Classifier":
        if self._classifier is None:
            require_local(f"the judge {self.describe()!r}")
            from topla_lc.local.nli import load_classifier

            self._classifier = load_classifier(self.name)
        return self._classifier


def _stated(answer: str) -> str:
    """NLI models are trained on sentences, not on bare names."""
    return f"The answer is {' '.join(answer.split()).rstrip('.')}."
