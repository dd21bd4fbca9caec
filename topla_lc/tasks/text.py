"""The task whose answer is the whole reply."""

from topla_lc.tasks.base import Task


class Text(Task):
    """Replies are not counted but compared: the most central one wins, or a fuser writes one from all."""

    name = "text"

    def read(self, reply: str) -> str | None:
        return reply.strip() or None
