"""Labels whose topics were renamed or merged after the models had been asked."""

from collections.abc import Mapping, Sequence

from langchain_core.messages import BaseMessage

from topla_lc.data import Request
from topla_lc.tasks.labels.task import Labels


class Renamed(Labels):
    """The models are shown the earlier topics, so that their samples are found again. Votes go to the new names."""

    def __init__(self, task: Labels, asked: Mapping[str, tuple[str, str]]) -> None:
        """`asked` has each earlier topic's description and present name."""
        options = {"aggregation": task.aggregation, "threshold": task.threshold, "orders": task.orders}
        super().__init__(task.choices, **options)  # type: ignore[arg-type]
        self._asked = Labels({name: about for name, (about, _) in asked.items()}, **options)  # type: ignore[arg-type]
        self._names = {name: now for name, (_, now) in asked.items()}

    def instruction(self) -> str:
        return self._asked.instruction()

    def build_request(self, messages: Sequence[BaseMessage], stop: Sequence[str] = ()) -> Request:
        return self._asked.build_request(messages, stop)

    def read(self, reply: str) -> str | None:
        return self._renamed(self._asked.read(reply))

    def read_cut_off(self, reply: str) -> str | None:
        return self._renamed(self._asked.read_cut_off(reply))

    def _renamed(self, answer: str | None) -> str | None:
        return answer and self.encode(map(self._names.__getitem__, self.decode(answer)))
