"""What TOPLA-Summary reads of a question, whatever its task."""

from topla_lc.local.summary.layout import Passage
from topla_lc.pipeline.fusers.base import Case, Reply
from topla_lc.tasks import Choice


def passage_of(case: Case, reads_working: bool) -> Passage:
    """A network that was trained on answers alone must not be shown the working."""

    def shown(reply: Reply) -> str:
        return f"{reply.answer}\n{reply.working}" if reads_working and reply.working else reply.answer

    task, lines = case.task, [case.request.question.strip()]
    if isinstance(task, Choice):
        lines += [f"{letter}. {option}" for letter, option in zip(task.letters, task.choices, strict=True)]
    return Passage("\n".join(lines), tuple(tuple(map(shown, own)) for own in case.replies))
