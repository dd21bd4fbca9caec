"""Base models answer, and then make up the next question and answer that too."""

import re
from itertools import islice

from topla_lc.tasks.prose.statements import find_statements

_MAX_TURNS = 4
_NEW_TURN = re.compile(
    r"(?:\n[ \t]{0,9}+(?P<markdown>[#*]{1,4} ?)?| (?<=[.!?] )(?=Q:|Question:))"
    r"(?:(?:(?:Next|New|Another) )?(?:Q|[Qq]uestion|QUESTION|Problem|Exercise|Example|User|USER"
    r"|Human|Instruction|Input)"
    r"(?: ?#?\d{1,3}[:.)]|\*{0,2}:)|\[(?:Question|INST)\]|<\|(?:im_start|user)\|>)",
)
_PREAMBLE = re.compile(
    r"\W*(?:sure|okay|ok|certainly|of course|let's|let me|here|given|we (?:need|are|have|know)|to (?:solve|find|answer)"
    r"|step|first)\b|\s*(?:[-*•#]|\d+\. )|.*:\W*$",
    re.IGNORECASE,
)


def first_turn(reply: str) -> tuple[str, bool]:
    """The reply up to a question of its own making, and whether there was one. A restated question is not one."""
    reply = f"\n{reply}"
    start, restated = 0, False
    for turn in islice(_NEW_TURN.finditer(reply), _MAX_TURNS):
        before = reply[start : turn.start()].strip()
        if find_statements(before):
            return reply[start : turn.start()], True
        if before and not turn["markdown"]:
            last_line = before.rpartition("\n")[2][-300:]
            is_answer = "\n" in before if restated else not _PREAMBLE.match(last_line) or "=" in last_line
            if is_answer:
                return reply[start : turn.start()], True
        start, restated = turn.start(), True
    return reply, False
