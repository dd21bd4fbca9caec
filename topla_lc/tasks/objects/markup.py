"""Finds a tool call that a model wrote into its text, because its server has no parser for that model's format."""

import re
from collections.abc import Iterable

_MARKER = re.compile(
    r"(?<!`)(?:<[|｜]?/?(?:\w{1,12}:|start_)?(?:tool|function)[_▁]?(?:calls?|use|code)[^<>\n]{0,30}>"
    r"|\[TOOL_(?:CALLS|REQUEST)\]|<\|(?:python_tag|python_start|START_ACTION|action_start)\|>|</?｜DSML｜"
    r"|<function(?:=| name=)|<invoke name=|\bto=functions\.)(?!`[^`]| tags?\b)|```tool_(?:code|call)",
    re.IGNORECASE,
)
_OPENING_FENCE = re.compile(r"\A```\w*\s*")
_REACH = 200


def start_of_call(text: str, tools: Iterable[str]) -> int | None:
    """A marker amid prose counts only if a tool's name follows, as a reply may be explaining the format."""
    if not (names := "|".join(map(re.escape, tools))):
        return None
    named, opening = re.compile(rf"\b(?:{names})\b"), len(text) - len(_OPENING_FENCE.sub("", text))
    for marker in _MARKER.finditer(text):
        is_at_an_end = marker.start() <= opening or marker.end() == len(text)
        if is_at_an_end or named.search(text, marker.end(), marker.end() + _REACH):
            return marker.start()
    bare = re.search(rf'\{{\s*(?:"type":\s*"function",\s*)?"name":\s*"(?:{names})",\s*"(?:arguments|parameters)"', text)
    return bare.start() if bare else None
