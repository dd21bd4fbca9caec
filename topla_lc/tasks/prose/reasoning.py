"""Removes reasoning blocks and chat-template tokens from a reply."""

import re
from typing import NamedTuple

from topla_lc.tasks.prose.sentences import caseless

_NAMES = r"(?:\w{1,12}:)?(?:think|thinking|thoughts?|reasoning|reflection|scratchpad)"
# A tag in backticks, or followed by the word "tag", is only being mentioned.
_TAG = caseless(
    rf"(?<!`)(?:(?P<open><{_NAMES}>|\[THINK\]|◁think▷|<\|begin_of_thought\|>|<\|channel\|>analysis"
    r"|<\|START_THINKING\|>)"
    rf"|</{_NAMES}>|\[/THINK\]|◁/think▷|<\|end_of_thought\|>|<\|channel\|>final<\|message\|>|<\|END_THINKING\|>"
    r"|\bassistantfinal)(?!`[^`]| tags?\b)"
)
_END_OF_TURN = re.compile(
    r"(?<!`)(?:<\|(?:im_end|endoftext|eot_id|end_of_text|end|return)\|>|<end_of_turn>|<｜end▁of▁sentence｜>)"
)


class Visible(NamedTuple):
    text: str
    still_reasoning: bool
    """The reply ended inside a block."""


def without_reasoning(reply: str) -> Visible:
    """The text outside the blocks. The first block may lack its opening tag, and the last its closing tag."""
    kept: list[str] = []
    position = 0
    open_names: set[str] = set()
    may_have_tags = any(sign in reply for sign in ("<", "[", "◁", "assistantfinal"))
    for tag in _TAG.finditer(reply) if may_have_tags else ():
        name = tag[0].replace("/", "").casefold()
        if tag["open"]:
            if not open_names:
                kept.append(reply[position : tag.start()])
            open_names.add(name)
        else:
            if not open_names:
                kept.clear()
            # A block of another name may be nested in this one.
            open_names = open_names - {name} if name in open_names else set()
        position = tag.end()
    if not open_names:
        kept.append(reply[position:])
    text = "\n".join(part for part in kept if part.strip())
    if may_have_tags and (end := _END_OF_TURN.search(text)):
        text = text[: end.start()] + "\n"
    if "<s>" not in text[1:]:
        text = text.removesuffix("</s>")
    return Visible(text, bool(open_names))
