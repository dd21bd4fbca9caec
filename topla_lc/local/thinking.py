"""What a thinking model's template and special tokens say about where its reasoning starts and ends."""

import re
from collections.abc import Collection

from topla_lc.data.reasoning_tags import CLOSING, OPENING

_TAG = re.compile(f"{OPENING}|{CLOSING}", re.IGNORECASE)
_LEFT_OPEN = re.compile(rf"(?:{OPENING})(?:<\|message\|>)?\s*\Z", re.IGNORECASE)
_JUST_CLOSED = re.compile(rf"(?:{CLOSING})\s*\Z", re.IGNORECASE)
_LONGEST_TAG = 80
# gpt-oss spells its tags with several tokens, and its template leaves the choice of a channel to the model.
_HARMONY = {"<|start|>", "<|channel|>", "<|message|>", "<|constrain|>", "<|end|>"}
_HARMONY_TURN, _HARMONY_REPLY = "<|start|>assistant", "<|channel|>final<|message|>"
_IRREGULAR_CLOSINGS = {
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel>": "<channel|>",
    "<|channel|>": f"<|end|>{_HARMONY_TURN}{_HARMONY_REPLY}",
}


def tags_among(tokens: Collection[str]) -> set[str]:
    """Those that mark reasoning."""
    return {token for token in tokens if _TAG.fullmatch(token) or (token in _HARMONY and "<|channel|>" in tokens)}


def left_open(prompt: str) -> str:
    """The tag with which a template has opened the reply's reasoning, or nothing."""
    found = _LEFT_OPEN.search(prompt[-_LONGEST_TAG:])
    return found[0] if found else ""


def is_just_closed(prompt: str) -> bool:
    """Whether it ends with the empty block that switches thinking off."""
    return bool(_JUST_CLOSED.search(prompt[-_LONGEST_TAG:]))


def closed(prompt: str) -> str:
    """The prompt, with all that must come before an answer that has no reasoning."""
    if not (opening := left_open(prompt)):
        return prompt + _HARMONY_REPLY * prompt.endswith(_HARMONY_TURN)
    tag = opening.rstrip()
    closing = next((end for start, end in _IRREGULAR_CLOSINGS.items() if start in tag), f"{tag[0]}/{tag[1:]}")
    # Qwen and DeepSeek were trained on "<think>\n\n</think>\n\n".
    return prompt + (f"\n{closing}\n\n" if opening.endswith("\n") and tag not in "<|channel>thought" else closing)
