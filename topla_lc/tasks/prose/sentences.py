"""Splits text into sentences, and removes its markdown."""

import re
from functools import partial

caseless = partial(re.compile, flags=re.IGNORECASE)

_BOUNDARY = re.compile(r"\n|(?<![.!?])[.!?]++[\"'”’*_)]{0,4}+(?=\s)|[。！？]")
_ABBREVIATION = re.compile(
    r"(?:(?<![\w'’°/])[A-Z]|\b[a-z]\.[a-z]|\b(?:Mrs?|Ms|Dr|St|Mt|Jr|Sr|Prof|Gen|Capt|Lt|Col|Rev|Bros|Inc|Ltd|Co|vs?"
    r"|approx|Rs|sq|Vol|Op|ca?))\.$"
)
_OPENS_A_SENTENCE = re.compile(
    r"\s+(?:The|This|That|It|He|She|They|We|I|So|Wait|Actually|But|However|Because|Let|Therefore|Thus|Options?|Hmm)\b"
)
_LIST_MARK = re.compile(r"^[ \t]*(?:#{1,6} |[-*•>] |\d{1,2}[.)] (?=\S))")
_MARKUP = re.compile(r"(?<![\w)])\*\*+|\*\*+(?![\w(])|`+|(?<!\w)__|__(?!\w)|</?(?:b|i|em|strong|u|p|code)>")
_ITALICS = re.compile(r"(?<![\w)}*])([*_])(?=\S)([^*_\n]{1,200}+)(?<=\S)\1(?![\w({])")
_BOLD = re.compile(r"\*\*(?=\S)([^*\n]{1,200}+)\*\*")
_QUOTES = {'"': '"', "'": "'", "“": "”", "‘": "’", "«": "»", "「": "」"}

CONCLUDES = caseless(
    r"\W*(?:so|therefore|thus|hence|in (?:total|conclusion|all|short|summary)|overall|altogether|finally|consequently"
    r"|that (?:leaves|means|makes|gives)|this (?:leaves|means|gives))\b"
)
IS_ASIDE = caseless(
    r"[\s*_]*(?:\([^()]{12,}\)\W*$|(?:note|n\.b|p\.s|check(?:ing)?|verif\w+|to (?:check|verify)|(?:we|you) can (?:check"
    r"|verify)|double-check|let me know|(?:I )?hope|feel free|would you like|do you want|if you|please|confidence"
    r"|sources?)\b)"
)


def split_sentences(text: str) -> list[str]:
    """Splits at line breaks and after closing punctuation, but not at the full stops of `Dr.` or `J. K.`."""
    sentences, start = [], 0
    for boundary in _BOUNDARY.finditer(text):
        end = boundary.end()
        if boundary[0] == ".":
            before = text[max(start, end - 12) : end]
            if _ABBREVIATION.search(before) and not _OPENS_A_SENTENCE.match(text, end, end + 20):
                continue
            if before.endswith("No.") and text[end + 1 : end + 2].isdigit():
                continue
        elif boundary[0] != "\n" and re.match(r" [a-z=*/\\]", text[end : end + 2]):
            continue
        sentences.append(text[start:end].strip())
        start = end
    return [sentence for sentence in (*sentences, text[start:].strip()) if re.search(r"[^\s`*_#$\\\[\]{}-]", sentence)]


def both_ends(text: str, chars: int) -> str:
    """Drops the middle of a long text, because the answer is at its start or its end."""
    return f"{text[:chars]}\n{text[-chars:]}" if len(text) > 2 * chars else text


def without_markdown(text: str) -> str:
    return _ITALICS.sub(r"\2", _MARKUP.sub("", text)).strip()


def without_list_mark(line: str) -> str:
    return _LIST_MARK.sub("", line)


def without_quotes(text: str) -> str:
    """Removes enclosing quotes, and the brackets that a model copies from the instruction's `<answer>`."""
    if bracketed := re.fullmatch(r"\[?[<\[{]([^<>\[\]{},:]+)[>\]}]\]?\.?", text):
        text = bracketed[1].strip()
    while len(text) > 2 and _QUOTES.get(text[0]) == text[-1] and text[-1] not in text[2:-2]:
        text = text[1:-1].strip()
    return text


def bold_spans(text: str) -> list[str]:
    """The spans in bold, apart from labels such as `**Step 1:**`."""
    return [
        found[1]
        for found in _BOLD.finditer(text)
        if not found[1].endswith(":") and text[found.end() : found.end() + 1] != ":" and not found[1].startswith("Step")
    ]
