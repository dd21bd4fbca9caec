"""Cuts a reply where a base model goes on to invent the next question and answer that too."""

import re
from itertools import islice

from topla_lc.tasks.prose.sentences import caseless
from topla_lc.tasks.prose.statements import find_statements

_MAX_TURNS = 4
_NEW_TURN = re.compile(
    r"(?:\n[ \t]{0,9}+(?P<markdown>[#*]{1,4} ?)?| (?<=[.!?] )(?=Q:|Question:))"
    r"(?:(?:(?:Next|New|Another) )?(?:Q|[Qq]uestion|QUESTION|Problem|Exercise|Example|User|USER"
    r"|Human|Instruction|Input)"
    r"(?: ?#?\d{1,3}[:.)]|\*{0,2}:)|\[(?:Question|INST)\]|<\|(?:im_start|user)\|>)",
)
_PREAMBLE = caseless(
    r"\W*(?:sure|okay|ok|certainly|of course|let's|let me|here|given|we (?:need|are|have|know)|to (?:solve|find|answer)"
    r"|step|first)\b|\s*(?:[-*•#]|\d+\. )|.*:\W*$"
)


def first_turn(reply: str) -> tuple[str, bool]:
    """The reply up to the first invented question, and whether it had one. A restated question does not count."""
    reply = f"\n{reply}"
    start, restated = 0, False
    for turn in islice(_NEW_TURN.finditer(reply), _MAX_TURNS):
        before = reply[start : turn.start()].strip()
        last_line = before.rpartition("\n")[2][-300:]
        looks_answered = "\n" in before if restated else not _PREAMBLE.match(last_line) or "=" in last_line
        if find_statements(before) or (before and not turn["markdown"] and looks_answered):
            return reply[start : turn.start()], True
        start, restated = turn.start(), True
    return reply, False
