"""Reads the backslashes that a model forgot to double in a JSON string, as in LaTeX, patterns and paths."""

import re

_ESCAPE = re.compile(r"(?s)\\(?:u[\da-fA-F]{4}|.)")
_OF_PYTHON = re.compile(r"\\(?:x[\da-f]{2}|U[\da-f]{8})")
_CONTROLS = "bfnrt"
# LaTeX's commands that begin as a control character does, and would leave no word after it.
_SURE = re.compile(
    r"\\(?:f[a-z]{2,}(?=\{)|frac|forall|flat|b[a-z]+|(?:triangle|right)[a-z]*|text[a-z]*(?=\{)|text(?:style|degree)"
    r"|times|theta|tfrac|tilde|therefore|tanh?(?=[(^])|tau(?! ?\w)|nabla|notin|n[lg]eq|neq(?= ?[\d\\$])"
    r"|(?<=\S \\)(?:to|neq?)(?= [^\s=])|rangle|rfloor|rceil|rho)(?![a-zA-Z])"
)
# Outside a formula, these are a new line or a tab before a word.
_LIKELY = re.compile(
    r"\\(?:t(?:anh?|au|op?)|n(?:e[qg]?|u|i|ot|mid|[lg]eq|ewline)|r(?:m|vert|brace|ef)|b?f)(?![a-zA-Z.)])"
)
_OF_LATEX = re.compile(r"\\(?:[a-z]{2}|[(\[])")
_FORMULA = re.compile(r"(?<![\w\\])\$[^$\s][^$;]*(?<!\s)(?<!\\[nrt])\$(?![\w{(?@#])")
_WORD_BOUND = re.compile(r"\\b[\w(\[]")
_STEP = r"\\[\w.$()~-][\w.$()~ -]*"
_PATH = re.compile(rf"(?<![\w\\])(?:[A-Za-z]:|\.\.?|%\w+%)(?:{_STEP}(?=\\))*\\[\w.$()~-]+")
_ONLY_A_PATH = re.compile(r".[C-H]:(?:\\(?:[bfr][\w.-]|[nt][a-z]{2})[\w.-]*|(?:\\[\w.-]{2,}){2,}).")
_ONE_WORD = re.compile(r".[\w.\\-]+.")


def with_meant_escapes(quoted: str) -> str:
    """Takes a string with its quotes. Raises ValueError if a backslash could be meant in either way."""
    doubtful = {one.start(): one[0][1] for one in _ESCAPE.finditer(quoted) if not _is_plain(one, quoted)}
    if not doubtful:
        return quoted
    invalid = {at for at, letter in doubtful.items() if letter not in f"{_CONTROLS}'"}
    sure = {at for at in doubtful if _SURE.match(quoted, at)}
    literal = invalid | sure
    if literal or any(_WORD_BOUND.match(quoted, at) for at in doubtful):  # Its writer does not double them.
        literal |= {at for at, letter in doubtful.items() if letter in "bf"}
    if sure or any(_OF_LATEX.match(quoted, at) for at in invalid):
        literal |= {at for at in doubtful if _LIKELY.match(quoted, at)}
    elif "\\\\" not in quoted:
        literal |= {at for inside in _within(_FORMULA, quoted) for at in inside if _LIKELY.match(quoted, at)}
    for inside in _within(_PATH, quoted):
        literal |= inside if inside & invalid or _ONLY_A_PATH.fullmatch(quoted) else set()
    if invalid and _ONE_WORD.fullmatch(quoted) and any(quoted[at + 2].isalnum() for at in doubtful.keys() - literal):
        raise ValueError("a backslash in a string must be doubled")  # A path, or words on two lines.
    meant = {
        at: r"\u0027" if one == "'" else rf"\\{one}" for at, one in doubtful.items() if one == "'" or at in literal
    }
    return _ESCAPE.sub(lambda one: meant.get(one.start(), one[0]), quoted)


def _is_plain(escape: re.Match[str], quoted: str) -> bool:
    is_pythons = quoted.startswith("'") and _OF_PYTHON.match(quoted, escape.start())
    return len(escape[0]) > 2 or escape[0][1] in '"\\/' or bool(is_pythons)


def _within(pattern: re.Pattern[str], quoted: str) -> list[set[int]]:
    """The places of the backslashes in each of its matches."""
    return [{at for at in range(*found.span()) if quoted[at] == "\\"} for found in pattern.finditer(quoted)]
