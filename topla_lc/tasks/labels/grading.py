"""Sets of topics are scored by F1."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from topla_lc.data import Record
from topla_lc.errors import UsageError
from topla_lc.tasks.base import Gold
from topla_lc.tasks.grading import Grade, Grading
from topla_lc.tasks.labels.aggregation import (
    NO_TOPIC,
    Topics,
    decoded,
)
from topla_lc.tasks.labels.task import Labels


class TopicGrading(Grading[Labels], of=Labels):
    @classmethod
    def read_golds(cls, rows: Sequence[tuple[Record, Labels]]) -> Iterator[Gold]:
        """An empty list is a label too: no topic applies."""
        for record, task in rows:
            try:
                yield () if record.gold is None else (task.gold(record.gold),)
            except UsageError as error:
                raise record.error(error) from None

    def grade_answers(self, answers: Sequence[str | None], gold: Gold) -> list[Grade]:
        """Summed over rows, these give the micro F1."""
        return [_grade(answer, gold[0]) for answer in answers]

    def summary_scores(
        self, answers: Sequence[str | None], golds: Sequence[Gold], grades: Sequence[Grade]
    ) -> dict[str, Any]:
        sets = [decoded(gold[0]) for gold in golds], [decoded(answer or "[]") for answer in answers]
        return super().summary_scores(answers, golds, grades) | _f1_scores(*sets)


@lru_cache(maxsize=4096)
def _grade(answer: str | None, gold: str) -> Grade:
    given, wanted = decoded(answer or "[]"), decoded(gold)
    is_right = answer is not None and given == wanted
    return Grade(is_right, float(is_right), 2.0 * len(given & wanted), float(len(given) + len(wanted)))


def _f1_scores(golds: Sequence[Topics], answers: Sequence[Topics]) -> dict[str, float]:
    """The macro average is over the topics that some gold set or answer holds."""
    from sklearn.metrics import f1_score

    topics = sorted(NO_TOPIC.union(*golds, *answers))
    if not topics:
        return {"micro_f1": 0.0, "macro_f1": 0.0}
    # scikit-learn takes a lone column for two classes, so an empty one is added and left unscored.
    true, found = ([[topic in one for topic in (*topics, None)] for one in sets] for sets in (golds, answers))
    return {
        f"{average}_f1": float(f1_score(true, found, labels=range(len(topics)), average=average, zero_division=0))
        for average in ("micro", "macro")
    }
