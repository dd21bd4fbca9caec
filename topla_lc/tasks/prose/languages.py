"""Tells whether the rules for English prose apply. Other prose counts only where its form makes the answer plain."""

import re

import regex

_WORD = regex.compile(r"\\[a-z]+|\p{Han}{1,2}|[\p{Hiragana}\p{Katakana}\p{Thai}]{1,3}|[\p{L}\p{M}]{2,}")
_ENGLISH = re.compile(
    r"\b(?:the|and|not|if|from|with|than|after|about|are|were|has|does|did|would|must|it|its|his|she|you|they|their"
    r"|there|this|that|which|each|only|more|then|thus|hence|therefore|because|since|left|makes?|gets?|got|needs?|paid"
    r"|gives?|spent|made|costs?|equals?|hours|days|years|[a-z]{3,}(?:tly|ely|lly|rly))\b"
)
_ALSO_ELSEWHERE = re.compile(
    r"\b(?:an|or|but|no|so|as|of|to|in|on|at|by|for|per|is|was|be|have|had|will|can|he|her|we|all|total|answer|option"
    r"|dollars|[a-z]{3,}(?:ing|ed))\b"
)
_NAME_AND_VERB = re.compile(r"[A-Z][a-z]{2,} [a-z]{3,}s \W?\d")
_WORDS_PER_SIGN = 5
_SAMPLE_CHARS = 1_000
NEGATION = (
    r"\b(?:nicht|kein\w*|ne|n'\w+|no|non|não|niet|inte|ikke|nie|nu|ei|değil\w*|tidak|bukan|không|не|δεν|لا|ليس|नहीं)"
    r"(?!\w)|[不没沒无無非]|ない|ません|없|않|아니|아닙|ไม่"
)
"""A pattern for "not" in the most widely used languages besides English."""


def is_foreign(text: str) -> bool:
    """Whether it has words, and too few of them are the commonest English ones."""
    text, lower = text[-_SAMPLE_CHARS:], text[-_SAMPLE_CHARS:].lower()
    words = sum(word[0] != "\\" for word in _WORD.findall(lower))
    signs = _WORDS_PER_SIGN * len(_ENGLISH.findall(lower)) + len(_ALSO_ELSEWHERE.findall(lower))
    return words > _WORDS_PER_SIGN * (signs + len(_NAME_AND_VERB.findall(text)))
