from collections.abc import Callable, Sequence

from langchain_core.messages import AIMessage

from tests.support import says
from topla_lc.meaning import Judge, Verdicts, build_judge

Pair = tuple[str, str]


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


def chance_read_from(reply: str, finish: str = "stop") -> float | None:
    """The verdict of a chat judge that gives this reply."""
    judge = build_judge(says(AIMessage(reply, response_metadata={"finish_reason": finish})))
    return judge.weigh("Where?", [("Paris", "It is Paris")]).chances[0]
