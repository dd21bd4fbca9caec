"""Reasoning blocks and chat-template tokens, which are no part of the reply."""

import re
from typing import NamedTuple

_NAMES = r"(?:\w{1,12}:)?(?:think|thinking|thoughts?|reasoning|reflection|scratchpad)"
# A tag in backticks, or called a tag, is being talked about.
_TAG = re.compile(
    rf"(?<!`)(?:(?P<open><{_NAMES}>|\[THINK\]|◁think▷|<\|begin_of_thought\|>|<\|channel\|>analysis"
    r"|<\|START_THINKING\|>)"
    rf"|</{_NAMES}>|\[/THINK\]|◁/think▷|<\|end_of_thought\|>|<\|channel\|>final<\|message\|>|<\|END_THINKING\|>"
    r"|\bassistantfinal)(?!`[^`]| tags?\b)",
    re.IGNORECASE,
)
_END_OF_TURN = re.compile(
    r"(?<!`)(?:<\|(?:im_end|endoftext|eot_id|end_of_text|end|return)\|>|<end_of_turn>|<｜end▁of▁sentence｜>)"
)


class Visible(NamedTuple):
    text: str
    still_reasoning: bool
    """The reply ended inside a block."""


def without_reasoning(reply: str) -> Visible:
    """What stands outside the blocks. A template may have opened the first, and a limit may have cut the last."""
    kept: list[str] = []
    position, inside = 0, False
    open_names: set[str] = set()
    may_have_tags = any(sign in reply for sign in ("<", "[", "◁", "assistantfinal"))
    for tag in _TAG.finditer(reply) if may_have_tags else ():
        name = tag[0].replace("/", "").casefold()
        if tag["open"]:
            if not inside:
                kept.append(reply[position : tag.start()])
            open_names.add(name)
            inside = True
        else:
            if not inside:
                kept.clear()
            # A block of another name may be nested in this one.
            open_names = open_names - {name} if name in open_names else set()
            inside = bool(open_names)
        position = tag.end()
    if not inside:
        kept.append(reply[position:])
    text = "\n".join(part for part in kept if part.strip())
    if may_have_tags and (end := _END_OF_TURN.search(text)):
        text = text[: end.start()] + "\n"
    if "<s>" not in text[1:]:
        text = text.removesuffix("</s>")
    return Visible(text, inside)
