"""What TOPLA-Summary reads of a question, whatever its task."""

from topla_lc.decide.fuser import FusionCase, MemberReply
from topla_lc.local.summary.layout import Passage
from topla_lc.tasks.options.index import LETTERS


def passage_of(case: FusionCase, reads_working: bool) -> Passage:
    """A network that was trained on answers alone must not be shown the working."""

    def shown(reply: MemberReply) -> str:
        return f"{reply.answer}\n{reply.working}" if reads_working and reply.working else reply.answer

    options = (f"{letter}. {option}" for letter, option in zip(LETTERS, case.task.fixed_options, strict=False))
    lines = [case.request.question.strip(), *options]
    return Passage("\n".join(lines), tuple(tuple(map(shown, own)) for own in case.replies))
