"""Finds the numbers and expressions in a sentence."""

import re
from typing import NamedTuple

from topla_lc.tasks.maths.canonical import canonical
from topla_lc.tasks.maths.number_words import AND_A_PART, NUMBER_WORDS, SCALE
from topla_lc.tasks.maths.numerals import CURRENCY, DIGITS, FUNCTIONS

_LONE_COMMA = r"(?<!\d,)(?:0,\d++|\d+,\d\d?(?!\d)|\d{4,},\d++|\d+,\d{4,}+)(?![.,]\d)"
_KINDS = {
    # A dollar sign opens maths only if another closes it with no prose between: "$5 and $6" are prices.
    "maths": r"\$\$.+?\$\$|\\\(.+?\\\)|\\\[.+?\\\]|\\begin\{\w+\}.+?\\end\{\w+\}"
    r"|(?<!\\)\$(?:\\(?:text|mathrm)\w*\{[^{}]*+\}|\\[a-zA-Z]++|\\.|(?! [a-zA-Z]{2,}+ )[^$\\])++\$(?!\d)",
    "number": rf"{CURRENCY} ?[\d.,]+ [kmKMBT]\b(?![-/^&'])|(?i:(?:negative|minus) )?(?:\\?{CURRENCY} ?-?)?"
    rf"(?:\d+ (?:and )?\d+/\d+|\d+(?:(?:\{{,\}}|\\,|,\\!)\d+)+|\d+\.\d*\\overline\{{\d+\}}"
    rf"|(?:{_LONE_COMMA}|{DIGITS})(?:[eE][-+]?\d+|{AND_A_PART}|(?::\d+)+)?)"
    rf"(?i: ?{SCALE}s?\b){{0,3}}(?:mn\b| ?[kKM](?= ?[€£]))?(?: ?(?:\\?%|€(?!\d)))?",
    "spelled": rf"(?i:(?:(?:negative|minus) )?{NUMBER_WORDS})",
    "operator": r"[-+*/=^_<>]|\\(?:times|cdot|div|pm|approx|cup|[lg]eq?|in)(?![a-zA-Z])",
    "command": rf"\\(?:text|mathrm)\w*\{{[^{{}}]*+\}}|\\(?:left|right)\b|\\[a-zA-Z]+|(?:{FUNCTIONS})(?![a-zA-Z])",
    "word": r"(?:[a-zA-Z]{2,}+|(?<=\d )[a-zA-Z](?=[/^]))(?:'[a-z]+|-?\d+[a-zA-Z]*|/[a-z]+|\^\{?-?\d\}?)*"
    r"|[a-zA-Z]'[a-z]+|[A-Z]\d\w*|[^\W\d_a-zA-Z]+",
    "letter": r"[a-zA-Z]",
    "open": r"\\?\{|[(\[]",
    "close": r"\\?\}|[)\]]",
    "space": r"(?:\s|\\[,;! ])+",
    "other": r".",
}
_TOKEN = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _KINDS.items()))
_OPERANDS = ("number", "command", "letter", "group")


class ValueMention(NamedTuple):
    start: int
    end: int
    value: str | None
    """None for something numeric that is no single value, such as a range."""
    spelled: bool


class _Token(NamedTuple):
    kind: str
    start: int
    end: int


def find_mentions(sentence: str) -> list[ValueMention]:
    """Each number, number in words and expression, in order."""
    tokens = _tokens(sentence)
    mentions = []
    position = 0
    while position < len(tokens):
        first = tokens[position]
        last = position if first.kind in ("maths", "spelled") else _end_of_expression(sentence, tokens, position)
        if last is None:
            position += 1
            continue
        written = "".join(_spelled_out(sentence, token) for token in tokens[position : last + 1])
        is_algebra = first.start == 0 and re.search(r"[a-z] ?[-+^] ?[a-z]", written)
        if first.kind == "spelled" or is_algebra or re.search(r"\d|\\(?:pi|infty|frac|sqrt|emptyset)|\bpi\b", written):
            mentions.append(ValueMention(first.start, tokens[last].end, canonical(written), first.kind == "spelled"))
        position = last + 1
    return mentions


def _spelled_out(sentence: str, token: _Token) -> str:
    """In prose, and outside brackets, the comma of "7,5" is a decimal sign."""
    text = sentence[token.start : token.end]
    is_decimal = token.kind == "number" and re.match(rf"\D*{_LONE_COMMA}", text)
    return text.replace(",", ".") if is_decimal else text


def _tokens(sentence: str) -> list[_Token]:
    """Splits a sentence into tokens. A pair of brackets with no words inside becomes one `group` token."""
    tokens: list[_Token] = []
    openers: list[int] = []
    for found in _TOKEN.finditer(sentence):
        kind, start = found.lastgroup or "other", found.start()
        if kind == "open":
            openers.append(len(tokens))
        elif kind == "close" and openers:
            opener = openers.pop()
            kind, start = "group", tokens[opener].start
            del tokens[opener:]
        elif kind in ("word", "spelled") and not (openers and sentence[tokens[openers[-1]].start] == "{"):
            openers.clear()
        tokens.append(_Token(kind, start, found.end()))
    return tokens


def _end_of_expression(sentence: str, tokens: list[_Token], first: int) -> int | None:
    """The index of the expression's last token. A space ends it, unless an operator or a command is next to it."""
    kind, start, end = tokens[first]
    is_sign = sentence[start:end].strip() in ("-", "\\pm") and not sentence[start - 1 : start].isalnum()
    if is_sign and sentence[start] == "-" and start and sentence[end : end + 1] == " ":
        return None
    if kind not in _OPERANDS and not is_sign:
        return None
    last = None if is_sign else first
    previous, spaced = kind, False
    for position in range(first + 1, len(tokens)):
        kind, start, end = tokens[position]
        if kind == "space":
            spaced = True
            continue
        is_factorial = sentence[start] == "!" and re.match(r" ?[=/*)\\]", sentence[end : end + 2])
        if kind in _OPERANDS:
            if spaced and previous not in ("operator", "command") and kind != "command":
                break
            last = position
        elif kind != "operator" and not is_factorial:
            break
        previous, spaced = kind, False
    return last
