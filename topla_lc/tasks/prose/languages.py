"""Tells whether the rules for English prose apply. Other prose counts only where its form makes the answer plain."""

import re
from itertools import islice

import regex

from topla_lc.tasks.prose.statements import find_statements

_WORD = regex.compile(r"\\[a-z]+|\p{Han}{1,2}|[\p{Hiragana}\p{Katakana}\p{Thai}]{1,3}|[\p{L}\p{M}]{2,}")
_ENGLISH = re.compile(
    r"\b(?:the|and|not|if|from|with|than|after|about|are|were|has|does|did|would|must|it|its|his|she|you|they|their"
    r"|there|this|that|which|each|only|more|then|thus|hence|therefore|because|since|left|makes?|gets?|got|needs?|paid"
    r"|gives?|spent|made|costs?|equals?|hours|days|years|how|many|what|seems|best"
    r"|[a-z]{3,}(?:tly|ely|lly|rly))\b"
)
_ALSO_ELSEWHERE = re.compile(
    r"\b(?:an|or|but|no|so|as|of|to|in|on|at|by|for|per|is|was|be|have|had|will|can|he|her|we|all|total|answer|option"
    r"|dollars|[a-z]{3,}(?:ing|ed|'s))\b"
)
_NOT_ENGLISH = re.compile(
    r"[à-öø-ɏ\u0400-\u1fff\u3040-\ud7af]|\b(?:der|das|und|ist|sind|eine?|ich|nicht|het|een|ik|zijn"
    r"|niet|les|est|une|pas|el|la|lo|es|con|por|que|che|nie|inte|yang)\b"
)
_NAME_AND_VERB = re.compile(r"[A-Z][a-z]{2,} [a-z]{3,}s \W?\d")
_CAPITALISED = re.compile(r"\b[A-Z]\w*")
_WORDS_PER_SIGN = 25
_SAMPLE_CHARS = 1_000
NEGATION = (
    r"\b(?:nicht|nein|kein\w*|ne|n'\w+|pas|no|non|não|niet|ne[ej]|inte|ikke|nie|nu|ei|değil\w*|tidak|bukan|không"
    r"|нет?|δεν|لا|ليس|नहीं)(?![\w-])|[不没沒无無]|ない|ません|없|않|아니|아닙|ไม่"
)
"""A pattern for "not" in the most widely used languages besides English."""
_QUESTION = "Frage|Aufgabe|Pregunta|Problema|Pergunta|Domanda|Question|Vraag|Вопрос|Задача|问题|問題|题目|질문|문제"
HALF = r"(?:et demie?|y medi[oa]|e mezz[oa]|e mei[oa]|buçuk|с половиной)\b|半"
"""A pattern for the "and a half" that may follow a number."""
_LABELLED_LINE = re.compile(
    r"(?<=[\n。])[ #*【]{0,6}+(?P<label>[^\W\d][^\s:：】]{0,15}+(?: \w{1,15}+)?)\**+ ?[:：】]\**+"
    r"\s{0,9}+(?P<rest>.{0,999}+)"
)
_ASKS = re.compile(r"(?:[?？؟]|か。)[\s*]*$")
_MAX_TURNS = 4


def is_foreign(text: str) -> bool:
    """Whether it has words and no sign of English, or signs of another language and too few of English."""
    text, lower = text[-_SAMPLE_CHARS:], text[-_SAMPLE_CHARS:].lower()
    words = sum(word[0] != "\\" for word in _WORD.findall(lower))
    if _NOT_ENGLISH.search(_CAPITALISED.sub("", text)):
        return words > _WORDS_PER_SIGN * len(_ENGLISH.findall(lower))
    return bool(words) and not (_ENGLISH.search(lower) or _ALSO_ELSEWHERE.search(lower) or _NAME_AND_VERB.search(text))


def invented_question(reply: str) -> int | None:
    """Where a line such as "Frage: ...?" follows an answer."""
    lines = _LABELLED_LINE.finditer(reply)
    asking = (line for line in lines if re.match(rf"(?:{_QUESTION})\b", line["label"]) or _ASKS.search(line["rest"]))
    for line in islice(asking, _MAX_TURNS):
        before = reply[: line.start()].strip()
        label, colon, value = before[-300:].replace("：", ":").rpartition(":")
        is_apart = reply.endswith("\n\n", 0, line.start())
        # A label that does not come again is on something given.
        label = "\n" + label.rpartition("\n")[2]
        looks_answered = label in reply[line.end() :] if colon else is_apart and re.search(r"\d", value)
        if is_foreign(line[0]) and (looks_answered or find_statements(before)):
            return line.start()
    return None
