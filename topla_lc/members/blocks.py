"""The text of a reply that comes in blocks."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

_TEXT_BLOCKS = ("text", "output_text")


def text_of(blocks: Sequence[Any], has_calls: bool) -> str:
    """Without the commentary that OpenAI's models write before their answer, unless it is all that goes with calls.

    Blocks with different ids are different messages, which must not run together: "42" and "42" are not 4242.
    """
    blocks = [{"type": "text", "text": block} if isinstance(block, str) else block for block in blocks]
    texts = [block for block in blocks if block.get("type") in _TEXT_BLOCKS and block.get("text")]
    answers = [block for block in texts if _phase(block) != "commentary"]
    messages = groupby(answers or (texts if has_calls else ()), key=lambda block: (block.get("id"), _phase(block)))
    return "\n\n".join("".join(str(block["text"]) for block in parts) for _, parts in messages)


def _phase(block: Mapping[str, Any]) -> object:
    return block.get("phase") or (block.get("extras") or {}).get("phase")
