"""Gives short answers that differ only in spelling the same key."""

import re
import unicodedata

from topla_lc.tasks.maths.number_words import NUMBER_WORDS, ORDINALS, SCALE
from topla_lc.tasks.maths.numerals import in_digits

_FOLDS = str.maketrans(
    {
        "ø": "o",
        "ł": "l",
        "đ": "d",
        "ð": "d",
        "ı": "i",
        "æ": "ae",
        "œ": "oe",
        "þ": "th",
        "&": " and ",
        "♯": "#",
        "⁄": "/",
    }
    | dict.fromkeys("−–‐‑", "-")
    | dict.fromkeys("’‘`ʼ", "'")
)
# Only Latin and Greek letters lose their accents. Elsewhere a mark makes another letter: й is not и, nor が か.
_ACCENTS = re.compile(r"(?<=[a-zα-ω])[\u0300-\u036f]+")
_LEADING_ARTICLE = re.compile(
    r"^[\"'“*_ ]*(?:the|an|a(?! (?:minor|major|flat|sharp|positive|negative|and|or)\b)) +(?!(?:the"
    r"|an?)\W*$)(?=[\"'“]?\w)"
)
_NUMBER = re.compile(
    rf"(?<![\d.,])(?:\d{{1,3}}(?:,\d{{3}})+(?!\d)|\d+(?:\.\d+)? {SCALE}\b|\d+\.0+(?!\.?\d))|{NUMBER_WORDS}"
)
_ORDINAL = re.compile(rf"\b(?:{'|'.join(ORDINALS)})\b|(?<=\d)(?:st|nd|rd|th)\b")
_MONTH = "january|february|march|april|may|june|july|august|september|october|november|december"
_DATE = re.compile(rf"\b(?:(\d\d?)(?:th)? (?:of )?({_MONTH})|({_MONTH}) (?:the )?(\d\d?)(?:th)?)\b")
_MEANINGFUL_PUNCTUATION = re.compile(
    r"(?<=\d)[.:/-](?=\d)|(?<![\w)])-(?=[$€£]?\.?\d)|(?<!\w)\.(?=\d|net\b)|(?<=[a-z])#|%|(?<=\b[abo])[-*]$|(?<=\bab)-$"
    r"|(?<=\b[a-z]) ?[-/*] ?(?=[a-z\d]\b)"
)


def spelling_key(answer: str) -> str:
    """A key shared by `The Beatles.` and `beatles`, but not by `C++` and `C#`, `-5` and `5`, or `3.5` and `35`."""
    text = re.sub("[¼-¾⅐-⅞]", r" \g<0>", re.sub("[⁰¹²³⁴-⁹]+", r"^\g<0>", answer))
    text = unicodedata.normalize("NFKD", text).casefold().translate(_FOLDS)
    text = " ".join(_ACCENTS.sub("", text).split()).rstrip(".")
    if re.fullmatch(r"[-+]?[\d,]*\.?\d+|[\d ]+/\d+", text) and not re.match(r"0\d|\d+/", text):
        return in_digits(text) or text
    text = re.sub(r"(?<=\d) ?per ?cent\b", "%", _NUMBER.sub(lambda number: in_digits(number[0]) or number[0], text))
    text = _LEADING_ARTICLE.sub("", re.sub(r"\b(?:minus|negative) (?=\d)", "-", text))
    text = _ORDINAL.sub(lambda ordinal: f"{ORDINALS.get(ordinal[0], '')}th", text)
    text = _DATE.sub(lambda date: f"{date[1] or date[4]} {date[2] or date[3]}", text)
    kept = {place for found in _MEANINGFUL_PUNCTUATION.finditer(text) for place in range(*found.span())}
    text = "".join(
        character if place in kept or unicodedata.category(character)[0] not in "PC" else " "
        for place, character in enumerate(text)
    )
    # Spaces matter only between digits: "J. K. Rowling" is "JK Rowling", but "1 2" is not "12".
    return re.sub(r"(?<!\d) | (?!\d)", "", " ".join(text.split())) or answer.strip()
