"""Reads the topics in a labelled table's cells, with or without the list of topics."""

from collections.abc import Iterable, Mapping, Sequence

from topla_lc.errors import UsageError
from topla_lc.tasks.labels.aggregation import NO_TOPIC, Topics, decoded
from topla_lc.tasks.labels.names import TopicNames, folded
from topla_lc.tasks.labels.task import Labels


class WrittenTopics:
    """Without a list, the topics are those in the models' `cells`, and any that a person adds."""

    def __init__(self, topics: Sequence[str] | Mapping[str, str | None] | None, cells: Iterable[str]) -> None:
        found = {folded(name): name for cell in dict.fromkeys(cells) for name in _names(cell)}
        self._is_open, self._read = topics is None, {"": NO_TOPIC, "[]": NO_TOPIC}
        self._task = Labels(list(found.values()) if topics is None else topics) if found or topics else None
        self.topics = list(self._task.choices) if self._task else []
        self.added: list[str] = []

    def read(self, cell: str) -> Topics:
        if cell not in self._read:
            self._read[cell] = self._known(cell) if not self._is_open else self._known_or_new(cell)
        return self._read[cell]

    def _known(self, cell: str) -> Topics:
        if self._task is None and folded(cell) == "none":
            return NO_TOPIC
        try:
            if self._task:
                return decoded(self._task.gold([cell]))
        except UsageError:
            pass
        raise UsageError(f"{cell!r:.80} is not `ok`, `none` or a list of the topics")

    def _known_or_new(self, cell: str) -> Topics:
        try:
            return self._known(cell)
        except UsageError:
            if (names := _names(cell)) != [cell]:
                return NO_TOPIC.union(*map(self.read, names))
        if near := self.topics and TopicNames(self.topics).nearest(cell):
            raise UsageError(f"{cell!r:.80} is no topic; write {near!r}, or list the topics with --topics")
        self.topics.append(cell)
        self.added.append(cell)
        self._task = Labels(self.topics)
        return frozenset([cell])


def _names(cell: str) -> list[str]:
    return [" ".join(name.split()) for name in cell.split(";") if name.strip()]
