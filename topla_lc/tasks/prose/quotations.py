"""Removes what a reply only quotes, so that the answer that a judge grades is not taken for its verdict."""

import re
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

import regex

from topla_lc.tasks.prose.refusals import is_placeholder
from topla_lc.tasks.prose.sentences import IS_ASIDE, caseless, split_sentences
from topla_lc.tasks.prose.statements import find_statements

QUOTED = "“…”"
"""Stands where a quotation was."""
_MOST_PASSAGES = 50
_NEARBY_CHARS = 300
_SET_APART = re.compile(
    r"(?P<fence>```|~~~)(?s:.*?)(?:(?P=fence)|\Z)"
    r"|^ {0,3}>(?![>=]).*+(?:\n {0,3}>.*+)*+"
    r"|<(?P<tag>blockquote|quote|submission|student_\w+)>(?:[^<]|<(?!/?(?P=tag)>))*+</(?P=tag)>"
    # The keys and the values of JSON are no quotations.
    r"""|(?P<inline>(?<![^\s(*:])(?<!["']:)(?<!["']: )"""
    r"""(?:"[^"]{1,600}+"|“[^”]{1,600}+”|„[^“]{1,600}+“|«[^»]{1,600}+»|`[^`\n]{1,300}+`|['‘][^'’\n]{1,300}+['’])"""
    r"(?!\w|:))",
    re.MULTILINE,
)
_AUTHOR = "assistant|student|pupil|candidate|learner|model|reference|essay|first|second"
_WORK = "solution|answer|attempt|output|key|work|proof|argument|text"
_SAYS = r"says|said|state[sd]|writes|wrote|reads|claim(?:s|ed)|conclude[sd]|end(?:s|ed)|close[sd]|finishe[sd]"
_GIVES = (
    r"gives|gave|gets|got|chooses|chose|pick(?:s|ed)|select(?:s|ed)|answer(?:s|ed)|report(?:s|ed)|arrive[sd]|reache[sd]"
    r"|finds|found|obtain(?:s|ed)|outputs|return(?:s|ed)|provide[sd]|contains|shows|boxe[sd]|submit(?:s|ted)"
)
_ATTRIBUTION = regex.compile(  # It takes less than half the time of `re` here.
    rf"(?i)\b(?=response|reply|submi|{_AUTHOR}|{_WORK}|it |they)(?<!my |our |final |each |every |ing (?=it ))(?:"
    rf"(?:(?P<graded>response|reply|submission)|{_AUTHOR}|{_WORK}|it|they)"
    rf"(?: (?-i:[A-Z\d]))? (?:\w+ly |then |also )?(?:(?P<says>{_SAYS})|{_GIVES})\b"
    rf"|(?P<owner>response|reply|submission|{_AUTHOR})(?: (?-i:[A-Z\d]))?"
    r"(?:['’]s?(?= (?:\w+ )?(?:answer|line|result|solution|response)\b| [$\\])| was(?=:))"
    r"|(?P<heading>(?:student|candidate|reference|submitted)(?= (?:answer|response|solution):)"
    r"|submission(?=(?: is)?:)))"
)
_CLAUSE = re.compile(
    r"(?:(?!,? (?:so|thus|therefore|which|but|I|my)\b|[.!?;](?:\s|$)|\"[,}]|\[\[|\[RESULT).){0,300}+"
    r"(?:(?<=:)\s*\n(?P<below>.*))?"
)
_GRADES = caseless(
    r"(?:\b(?:is|are|was|this|that)|['’]s|^\W*) ?(?:\w+ly )?(?:wrong|incorrect|false|mistaken|not (?:right|correct))\b"
    r"|\d out of (?:5|10|100)\b(?! [a-z])|^\W*(?:\d+ ?/ ?(?:5|10|100)|correct)\W*$",
    flags=re.IGNORECASE | re.MULTILINE,
)
_MAY_GRADE = caseless(
    r"\b(?:that|this|which)(?: is right| is correct|['’]s right|['’]s correct| matches)\b"
    r"|(?:score|rating|overall)\W{0,3}:\W{0,3}\d|: \d+ ?/ ?(?:5|10)\b"
)
_AWAITS_THE_ANSWER = caseless(r"\b(?:answer|score|rating|grade|verdict|result|choice|option)(?: is)?[\s:*\]]*\Z")
_is_a_mark = re.compile(r"\W\[\[[^\[\]]{1,30}\]\]\.?\W").fullmatch
"""As "[[B]]", in the quotation marks that a judge's prompt had around it."""
_IS_STYLED = re.compile(r"[\s>]*(?:\*\*|#{1,3} |[✅✔🎯👉])")
_IS_DATA = re.compile(r"(?:```|~~~) ?(?:(?!text|txt|plain|markdown|md)[a-z]+\s|(?s:.*)[\"']\s*:)")


class _Passage(NamedTuple):
    start: int
    end: int
    is_attributed: bool = False
    is_surely_quoted: bool = False


def _states_an_answer(text: str) -> bool:
    return any(not is_placeholder(one.text) for one in find_statements(text))


def own_words(reply: str, holds_answer: Callable[[str], object] = _states_an_answer) -> str:
    """The reply with `QUOTED` in the place of each quotation.

    Models also set their own answer in a code fence or a block quote, and "the student got 5" may end a sum. So such a
    passage is a quotation only if the rest of the reply grades it, or goes on to say something of its own.
    """
    passages = _passages(reply, holds_answer)
    if not passages:
        return reply
    stated = find_statements(_without(reply, passages))
    has_verdict = any(one.is_verdict for one in stated)
    has_final_line = any(one.final and one.form == "line" for one in stated)

    def is_quoted(passage: _Passage) -> bool:
        words, after = reply[passage.start : passage.end], reply[passage.end : passage.end + _NEARBY_CHARS]
        if passage.is_surely_quoted or has_verdict or _GRADES.search(after):
            return True
        if _is_a_mark(words):
            return has_final_line
        if passage.is_attributed:
            around = reply[max(0, passage.start - _NEARBY_CHARS) : passage.start] + after
            return has_final_line or bool(_MAY_GRADE.search(around))
        if _IS_DATA.match(words) or _IS_STYLED.match(words):
            goes_on = any(one.heading and not one.text.endswith(":") for one in find_statements(after))
        else:
            remarks = (one for one in split_sentences(after) if not IS_ASIDE.match(one))
            goes_on = has_final_line or any(re.search(r"\w", one) for one in remarks)
        return goes_on and bool(holds_answer(_inside(words)))

    return _without(reply, list(filter(is_quoted, passages)))


def _passages(reply: str, holds_answer: Callable[[str], object]) -> list[_Passage]:
    """What may be a quotation, in order: text that is set apart, and an answer that is given to somebody else."""
    apart = list(islice(_SET_APART.finditer(reply), _MOST_PASSAGES))
    found = []
    for one in apart:
        before = reply[max(0, one.start() - 30) : one.start()]
        if not _AWAITS_THE_ANSWER.search(before) and (not one["inline"] or holds_answer(_inside(one[0]))):
            is_in_a_sentence = one["inline"] and re.search(r"\w[,:]? \Z", before) and find_statements(_inside(one[0]))
            found.append(_Passage(*one.span(), is_surely_quoted=bool(is_in_a_sentence and not _is_a_mark(one[0]))))
    for source in islice(_ATTRIBUTION.finditer(reply), _MOST_PASSAGES):
        clause = _CLAUSE.match(reply, source.end())
        assert clause is not None
        is_named = bool(source["graded"] or source["owner"] or source["heading"])
        if within := [one for one in apart if clause.start() <= one.start() < clause.end()]:
            is_sure = is_named or (source["says"] and holds_answer(_inside(within[-1][0])))
            if source["says"] or not _is_a_mark(within[-1][0]):
                found.append(_Passage(clause.start(), within[-1].end(), True, bool(is_sure)))
        elif source["says"] and holds_answer(clause["below"] or ""):
            found.append(_Passage(*clause.span(), True, True))
        # In "The response gets:" with "Score: 4" below it, the mark is the judge's.
        elif _states_an_answer(clause[0]) and not any(one.is_verdict for one in find_statements(clause[0])):
            found.append(_Passage(*clause.span(), True, is_named))
    merged: list[_Passage] = []
    for passage in sorted(found):
        if not merged or passage.start >= merged[-1].end:
            merged.append(passage)
        elif passage.is_surely_quoted and merged[-1].is_attributed:
            merged[-1] = merged[-1]._replace(is_surely_quoted=True)
    return merged


def _inside(passage: str) -> str:
    return re.sub(r"(?m)^ *> ?|(?:```|~~~)[a-z]*", "", passage).strip("\"“”„«»`'‘’")


def _without(reply: str, passages: list[_Passage]) -> str:
    for start, end, is_attributed, _ in reversed(passages):
        reply = reply[:start] + " " * is_attributed + QUOTED + reply[end:]
    return reply
