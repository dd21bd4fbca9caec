"""Finds the places where a reply states its answer, such as "Final answer:", a LaTeX box or a JSON key."""

import json
import re
from collections import deque
from contextlib import suppress
from enum import Enum
from typing import Literal, NamedTuple

from topla_lc.tasks.prose.sentences import caseless, without_list_mark

MAX_STATEMENT_CHARS = 1_000
_MAX_STATEMENTS = 24
_MAX_KEYWORDS = 1_000

Form = Literal["box", "field", "line"]

_GAP = r"[ \t*_]{0,6}+"
_COMPARISON = r"(?:\w{3,12} )?\w(?: ?[<>=~≈≫≪≠≤≥]{1,3} ?(?:\w{3,12} )?\w){1,5}"
_IN_BRACKETS = (
    rf"\[\[ ?(?:\w[\w.]{{0,4}}(?: ?/ ?\d{{1,3}})?|[a-z]{{3,12}}(?: [a-z\d]|[ a-z]{{0,20}})|{_COMPARISON}) ?\]\]"
)
_MARKS = "score|rating|grade|verdict|result"
_WHOSE = "overall|final|my|correctness|quality|evaluation"
_KINDS = {
    "box": r"\\(?:boxed|fbox) ?\{|\x08oxed\{",
    "tag": r"<(?:final_?)?answer>|<\|begin_of_box\|>",
    "key": r"""(?:\\?["']|(?<=[{,] )|(?<=\{))(?:final[_ ]?)?answer\\?["']?\s{0,9}+:(?<=["'\s]:)\s{0,40}+"""
    r"""|(?<=\{)(?<![a-z]\{)answer: ?|\bfinal_answer: ?""",
    "hashes": r"(?<!#)####(?!#)[ \t]{0,9}+(?!\W{0,4}(?:final|answer|step))(?=[^\n]{1,60}$)",
    "label": rf"\b(?:(?:final|correct|best|right) (?:option|choice)|final (?:result|value)|answer|ans){_GAP}"
    rf"(?:\([a-z ]{{1,20}}\){_GAP})?(?:\}}?[:：=]|[-–—](?= )|(?:→|->))"
    rf"|^[ \t#*_]{{0,9}}+(?:final )?answer{_GAP}$|(?:答案|答え)[是为は]?[:：]?"
    r"|\b(?:respuesta|réponse|antwort|resposta|risposta|ответ)(?: finale?| correcta)?(?: ?:| (?:es|est|ist|é|è)\b:?)",
    "score": rf"(?:^|(?<=[.!] ))[ \t#*_>-]{{0,9}}+(?:(?:{_WHOSE}) |(?<![\s\S]{{6}})(?!conf)\w{{1,14}} )?"
    rf"(?:{_MARKS}){_GAP}(?:\([^()\n]{{1,20}}\){_GAP})?(?::|[=-](?= )|$)"
    rf"|(?<![a-z\[])(?<![a-z]\()(?<!= )(?={_IN_BRACKETS}(?!\]))\[|\[(?:result|score|rating|verdict)\]"
    r"|<(?:score|rating|verdict)>|\"(?:score|rating|verdict)\" ?:"
    r"|\b(?:the|my) (?:score|rating) is\b"
    r"|\bI(?: would|'d)? (?:rate|give) (?:it|this(?: [a-z]{2,12})?)(?: an?)?(?: (?:score|rating) of)? "
    r"(?=\**(?>\d+(?:\.\d+)?)\**+(?! (?!out |star|point|because)))",
    "phrase": r"\b(?:answer(?: to (?:the|this|your|that) (?:\w{1,12} )?(?:question|problem|riddle|puzzle))?"
    r"|(?:correct|best|right|(?:most )?(?:likely|appropriate|accurate|suitable)|closest) (?:option|choice))"
    rf"(?:,? (?:here|then|therefore),?)?{_GAP}(?:is|must be|should be|would be|will be|has to be|remains|seems to be"
    rf"|appears to be)\b(?:,? (?:therefore|thus|then|indeed|still|actually|simply|clearly|definitely)\b,?)?{_GAP}:?",
}
_MARKER = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _KINDS.items()), re.I | re.M)
_MARK_WORDS = [case(one) for one in _MARKS.split("|") for case in (str.lower, str.title, str.upper)]
# Each branch starts with a letter, so that `re` skips ahead to those letters.
_KEYWORD = re.compile(
    r"ans(?:wer|\b)|Ans(?:wer|\b)|ANS|oxed|fbox|_box|####|option|Option|OPTION|choice|Choice|CHOICE|inal [RrVv]|答"
    r"|\[\[|rate (?:it|this)|give (?:it|this)|espuesta|éponse|ntwort|esposta|isposta|твет"
    + "".join(rf"|{word}(?=[ *_]{{0,4}}(?:[-=:(\]>\"\n]|is\b))" for word in _MARK_WORDS)
)
_SUPPOSED = caseless(
    r"(?:^\W*(?:note\W+)?(?:but |however, |and )?(?:if|had|suppose|otherwise)\b(?! we\b)|\b(?:whether|if|assume|suppose"
    r"|(?:might|may|could|would|often|people|students|some|many) (?:\w+ )?(?:think|say|guess|believe|assume)s?"
    r"|(?:not|n't) (?:think|mean|say))(?: that)?(?: the| this| my| our| an?)?(?: \w+)? $"
    r"|\b(?:wrong|incorrect|tempting|naive|intuitive|common|previous|earlier|original|initial|first|student's|your)"
    r" (?:final )?$|\bwith [\"“](?:final )?$)"
)
_VERDICT = caseless(rf"\[|\W*(?:score|rating|grade|verdict|{_WHOSE}|I)\b")
_BRACE = re.compile(r"\\.|[{}]")
_BETWEEN_BOXES = re.compile(r"(?:\\text\{|\\q?quad|\\[()\[\] ]|[\s$}]|[a-z] ?=)*+(,? ?or|,? ?and|,)(?![a-z])")
_AROUND_BOXES = re.compile(r"(?:\\q?quad|\\[()\[\] ]|[\s$}]|[a-z] ?=)*+")
_STRING = re.compile(r"""(\\?["'])(.*?)(?:(?<!\\)\1(?=\s*(?:[,}\]`/]|$))|$)""", re.MULTILINE)
_ESCAPE = re.compile(r"""\\(?:u[0-9a-fA-F]{4}(?:\\u[0-9a-fA-F]{4})?|["'\\/]|[nt](?!eq?\b|imes|ext|frac|an|heta))""")
_LIST = re.compile(r"\W{0,3}+(?:A[.)].*\n\s*+\W{0,3}+B[.)]|1[.)] .*\n(?:.*\n){0,4}?\W{0,6}+2[.)] )")
_DISPLAY = re.compile(r"\$\$.+?\$\$|\\\[.+?\\\]", re.DOTALL)


class Unclear(Enum):
    """A statement that gives several answers or says that there is none. Earlier ones then do not count."""

    UNCLEAR = "unclear"


UNCLEAR = Unclear.UNCLEAR


class Statement(NamedTuple):
    text: str
    start: int
    end: int
    """Where the text ends in the reply. For a `line`, it may go on past the answer."""
    form: Form
    final: bool
    """Whether it is presented as the final answer, and not just called the answer in passing."""
    closed: bool
    """Whether its brace, quote or line was closed, which shows that it was not cut off."""
    heading: bool = False
    """Whether it is a plain "Answer:", which may introduce the whole working instead of the result."""
    label: Literal["score", "result"] | None = None
    """Set for a line such as "Rating: 7" or "Result: 7", of which a reply may have one for each part."""
    is_verdict: bool = False
    """Whether it is a judge's mark, such as "Score: 7", `[[7]]` or "I rate it 7"."""
    after: str = ""
    """The next few words, which may hold the unit of a box or a field."""


def find_statements(reply: str) -> list[Statement]:
    """The last few statements, in order. What the reply only supposes, or says that others think, is left out."""
    statements: list[Statement] = []
    for marker in _last_markers(reply):
        kind = marker.lastgroup
        previous = statements[-1] if statements else None
        if kind != "key" and not marker[0].startswith("[") and _is_supposed(reply, marker):
            continue
        if kind == "box":
            if previous and previous.form == "box" and marker.start() < previous.end:
                continue
            statement = _box(reply, marker)
            if previous and previous.form == "box" and (joint := _joint(reply[previous.end : marker.start()])):
                statement = statement._replace(text=f"{previous.text}{joint}{statement.text}", start=previous.start)
                statements.pop()
        else:
            statement = {"tag": _tag, "key": _json_value}.get(kind or "", _line)(reply, marker)
            if kind == "hashes" and _is_heading(statement.text, reply[statement.end : statement.end + 40]):
                continue
        statements.append(statement._replace(after=reply[statement.end : statement.end + 60]))
    return statements


def _last_markers(reply: str) -> deque[re.Match[str]]:
    """Looks for markers only near their keywords, which is many times faster than searching the whole reply."""
    markers: deque[re.Match[str]] = deque(maxlen=_MAX_STATEMENTS)
    end = 0
    for keyword in deque(_KEYWORD.finditer(reply), maxlen=_MAX_KEYWORDS):
        if keyword.start() >= end:
            for marker in _MARKER.finditer(reply, max(end, keyword.start() - 24), keyword.end() + 120):
                if marker.start() > keyword.start():
                    break
                markers.append(marker)
                end = marker.end()
    return markers


def _is_supposed(reply: str, marker: re.Match[str]) -> bool:
    before = re.split(r"[.!?]\s|\n", reply[max(0, marker.start() - 200) : marker.start()])[-1]
    supposed = _SUPPOSED.search(before)
    if supposed is None:
        return False
    # "If x = 2, the answer is 4" concludes, unless another answer came before it.
    is_condition = supposed.start() == 0 and supposed.end() < len(before)
    window = max(0, marker.start() - len(before) - 2_000), marker.start() - len(before)
    return not is_condition or bool(_last_markers(reply[slice(*window)]))


def _is_heading(text: str, following: str) -> bool:
    """Tells the markdown heading `#### 2. Costs` from `#### 14`, which marks an answer as in GSM8K."""
    is_title = bool(re.match(r"\W*(?:\d+[.):] +\W*)?[^\W\d]{3}", text))
    return is_title and bool(following.strip())


def _joint(between: str) -> str | None:
    """The separator for two boxes that form one answer, or None if they are separate answers."""
    found = _BETWEEN_BOXES.match(between) if len(between) < 60 else None
    if found is None or not _AROUND_BOXES.fullmatch(between, found.end()):
        return None
    return " or " if "or" in found[1] and "=" not in between else ", "


def _box(reply: str, marker: re.Match[str]) -> Statement:
    depth = 1
    for brace in _BRACE.finditer(reply, marker.end(), marker.end() + MAX_STATEMENT_CHARS):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            text = reply[marker.end() : brace.start()].strip()
            return Statement(text, marker.start(), brace.end(), "box", True, True)
    return Statement("", marker.start(), marker.end(), "box", True, False)


def _tag(reply: str, marker: re.Match[str]) -> Statement:
    window = reply[marker.end() : marker.end() + MAX_STATEMENT_CHARS]
    closer = re.search(r"</(?:final_?)?answer>|<\|end_of_box\|>", window)
    text = window[: closer.start()] if closer else window
    return Statement(text.strip(), marker.start(), marker.end() + len(text), "field", True, bool(closer))


def _json_value(reply: str, marker: re.Match[str]) -> Statement:
    """The value after a key. Models' JSON is too often broken for a parser: raw newlines, quotes and LaTeX."""
    window = reply[marker.end() : marker.end() + MAX_STATEMENT_CHARS]
    if string := _STRING.match(window):
        text, length = _ESCAPE.sub(_unescaped, string[2]), string.end()
        closed = string.end() > string.end(2)
    else:
        bare = re.match(r"\[[^\[\]]*\]|\{[^{}]*\}|(?:[^\n,}]|,(?=\d))*", window)
        text = bare[0] if bare else ""
        length, closed = len(text), len(text) < len(window)
        if text.startswith(("[", "{")):
            text = " ".join(re.sub(r"""["'][^"'\n]*["']\s*:|["']""", "", text[1:-1]).split())
    return Statement(text.strip(), marker.start(), marker.end() + length, "field", True, closed)


def _unescaped(escape: re.Match[str]) -> str:
    with suppress(ValueError):
        return str(json.loads(f'"{escape[0]}"')).encode(errors="ignore").decode()
    return escape[0][1:]


def _line(reply: str, marker: re.Match[str]) -> Statement:
    """The rest of the marker's line, or else the next line or displayed formula."""
    window = reply[marker.end() : marker.end() + MAX_STATEMENT_CHARS]
    lead = re.match(r"(?:[*_]{1,3}(?=[\s:]|$))?[ \t:}]*(?:\**\s*\n(?:```\w*\n)?\s*)?", window)
    start = lead.end() if lead else 0
    if display := _DISPLAY.match(window, start):
        text, end, closed = " ".join(display[0].split()), display.end(), True
    else:
        text, newline, _ = window[start:].partition("\n")
        end, closed = start + len(text), bool(newline)
        if not closed and marker.end() + end < len(reply):  # Longer than any answer: keep its whole sentences.
            text = text[: text.rfind(". ") + 1]
            end, closed = start + len(text), True
        if _LIST.match(window, start):
            text, end = ":", 0  # The answer is somewhere in or after the list.
        elif "\n" in window[:start]:
            text = without_list_mark(text)
    if text and reply.endswith(" **", 0, marker.end() + start):  # The marker's match included the answer's opening **.
        text = f"**{text}"
    before = reply[max(0, marker.start() - 12) : marker.start()]
    is_score = marker.lastgroup == "score"
    final = marker.lastgroup == "hashes" or bool(
        re.search("(?i)final|overall [sr]", before * (not is_score) + marker[0])
    )
    if is_score and marker[0].startswith(('"', "<")):
        text = re.split(r"<|\}|,(?!\d)", text)[0].strip('"')
    elif is_score and (bracketed := re.match(r"\W*?\[([^\[\]]+)\]\]", text)):
        text = bracketed[1]
    if is_tag := is_score and marker[0].startswith("["):
        text = re.sub(r"^[-–—=] | \[\w+\].*", "", text.strip())
    label: Literal["score", "result"] | None = (
        ("result" if "result" in marker[0].lower() and not is_tag else "score") if is_score else None
    )
    heading, is_verdict = marker.lastgroup == "label" and not final, label == "score" and _VERDICT.match(marker[0])
    span = marker.start(), marker.end() + end
    return Statement(text.strip(), *span, "line", final or is_tag, closed, heading, label, bool(is_verdict))


def is_stated(answer: str, text: str) -> bool:
    """Whether the reply marks an answer, in a common way or with a label of a user's own task."""
    if find_statements(text):
        return True
    last_line = text.rpartition("\n")[2]
    ending = re.split(r"[:.!?] ", last_line)[-1]
    return ending != text and ending.strip(" .*").casefold() == answer.casefold()
