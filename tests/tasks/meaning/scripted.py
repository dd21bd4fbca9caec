from collections.abc import Callable, Sequence

from topla_lc.meaning import Judge, Verdicts
from topla_lc.tasks.meaning.judge import Pair


class ScriptedJudge(Judge):
    """Gives `entails(premise, hypothesis)`, and keeps each batch that it was asked."""

    def __init__(self, entails: Callable[[str, str], float | None]) -> None:
        super().__init__()
        self.entails = entails
        self.batches: list[list[Pair]] = []

    @property
    def asked(self) -> list[Pair]:
        return [pair for batch in self.batches for pair in batch]

    def weigh(self, question: str, pairs: Sequence[Pair]) -> Verdicts:
        self.batches.append(list(pairs))
        return Verdicts([self.entails(*pair) for pair in pairs])


def judge_of(*meanings: Sequence[str]) -> ScriptedJudge:
    """Answers entail each other when one of `meanings` holds both."""
    return ScriptedJudge(lambda a, b: float(any(a in meaning and b in meaning for meaning in meanings)))
