"""Finds the ratings that a reply gives. None among them is one that cannot be taken, such as "3 or 4" or "8/10"."""

import re
from collections.abc import Iterable
from contextlib import suppress
from math import inf, isfinite

from topla_lc.tasks.prose.quotations import own_words
from topla_lc.tasks.prose.reasoning import first_turn
from topla_lc.tasks.prose.statements import find_statements

Scale = tuple[float, float]

_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_NUMBER = rf"(?:[-−+]?\d{{1,9}}(?:[.,]\d{{1,20}})?|(?:{'|'.join(_WORDS)})\b)"
_VALUE = (
    rf"(?<![\w.,/])(?P<value>{_NUMBER})(?P<half> ?½| and a half| 1/2)?(?: stars?| points?)?"
    rf"(?P<hedge>(?:[-–]| to | or |, maybe ){_NUMBER}| [-–] {_NUMBER}(?! [a-z])|\+|(?:st|nd|rd|th)\b)?"
    rf"(?:(?: ?/ ?|(?: \w+)? (?:\(?out of|of|von|sur|de|su|em|из) (?:a possible )?)(?P<top>{_NUMBER})"
    r"(?: stars?)?|(?P<percent> ?%| per ?cent))?(?![\w/])"
)
_NAME = r"(?:score|rating|grade|stars|verdict)"
_OPENS = r"(?:^[^\w\n]{0,6}|[\"'<]|[.!] )"
_COLON = r"[\"']?(?: ?\([^()\n]{0,40}\))?(?: ?[:=：>\]]| [-–—] (?=[\d.]+(?:/|$))|\n)[\s\"'(\[<$]{0,9}(?:an? (?:\w+ )?)?"
_TAG = r"(?:\[\[ ?|\[(?:result|score|rating)\](?: [-–—] )?[\s:=(\[]{0,9}(?:score:? )?)"
# "The final answer is 3" in a judge's prose is about what it grades, and so is no mark.
_MARKS = tuple(
    (re.compile(rf"{pattern}(?: points\.?$)?", re.IGNORECASE | re.MULTILINE), last_counts)
    for pattern, last_counts in (
        (rf"{_OPENS}(?:my )?final[ _](?:{_NAME}|answer){_COLON}{_VALUE}", True),
        (rf"{_OPENS}(?:overall(?:[ _]{_NAME})?|total[ _]{_NAME})(?:{_COLON}|,? (?=[\d.]+/)){_VALUE}", True),
        (rf"{_TAG}{_VALUE}", False),
        (rf"{_OPENS}{_NAME}{_COLON}{_VALUE}", False),
    )
)
_ANY_VALUE = re.compile(_VALUE, re.IGNORECASE)
_RATES = re.compile(
    r"\b(?:I(?:['’](?:d|ll))?(?: \w+)? (?:rate|give|score|award|assign|go with|lower|raise)|rated|deserves|earns)\b"
    rf"(?: [a-z]+){{0,4}}? \Z|\b(?:it|this|that)(?: is|['’]s) an? \Z|\bI(?:['’]d| would) say (?:an? )?\Z"
    rf"|\b{_NAME}(?:{_COLON}| (?:is|of|would be) (?:an? )?)\Z",
    re.IGNORECASE,
)
_ALONE = re.compile(r"\W*(?:(?:answer|score)\W+|\\boxed\{)?", re.IGNORECASE)
_ONLY_LABEL = re.compile(
    r"\A(?:bewertung|wertung|punktzahl|note|nota|notation|évaluation|puntuación|calificación|valoración|pontuação"
    r"|avaliação|voto|punteggio|valutazione|beoordeling|cijfer|ocena|betyg|puan|оценка|评分|評分|分数|得分|評価|点数"
    r"|スコア|점수|평점) ?[:：] ?(?=[\d.,]+\Z)",
    re.IGNORECASE,
)
"""The word for a rating in other languages, where it and a number are the whole reply."""
_DENIES = re.compile(r"(?:\b(?:not|never|cannot|than|if|unless|to get|for a)|n['’]t)\b[^.,;:!\n]*\Z", re.IGNORECASE)
_COUNTS = re.compile(r"[- ](?!(?:because|as|for|since|on|overall|due|given|but|and|here|in)\b)[a-z]")
_REST_OF_THE_CLAUSE = re.compile(r" (?:for|on) [^\n.;(]{0,80}")
_STARS = re.compile(r"[★⭐]+☆*")
_SCALE_IN_WORDS = re.compile(
    rf"\bscale (?:of |from )?{_NUMBER}(?: ?[-–] ?| to )({_NUMBER})|{_NUMBER}(?:[-–]| to )({_NUMBER})(?: \w+)? scale\b"
    rf"|({_NUMBER})[- ](?:point|star) scale\b|(?<=core |ting )\((?:out of |\d+ ?[-–] ?)(\d+)\)"
    rf"|{_NUMBER} (?:=|being|means) ",
    re.IGNORECASE,
)
_LOOK_BACK = 60


def marked_rating(reply: str, scale: Scale) -> set[float | None]:
    """Those under the most final mark that it uses: "Final answer:", "Overall:", "[[4]]" or "Score:"."""
    text = _plain(reply)
    for mark, last_counts in _MARKS:
        if found := _marks(mark, text):
            found = found[-1:] if last_counts else found
            if "answer" in found[0][0].lower():  # Before another mark, it may be the answer that is graded.
                later = [one for other, _ in _MARKS[1:] for one in _marks(other, text) if one.end() > found[0].end()]
                found = [one for one in later if one[0].startswith("[")] or found + later
            # "Score: 5/5 for style but 2/5 overall" has two.
            rests = (_REST_OF_THE_CLAUSE.match(text, one.end()) for one in found if one["top"])
            rivals = [one for rest in rests if rest for one in _ANY_VALUE.finditer(rest[0]) if _is_a_rival(one, scale)]
            return _values(found + rivals, scale) | _other_scales(text, scale)
    return set()


def unmarked_rating(reply: str, scale: Scale) -> set[float | None]:
    """Numbers that read as ratings: "4/5", "four stars", "I give it a 4", or one that stands alone."""
    text = _ONLY_LABEL.sub("", _SCALE_IN_WORDS.sub("", plain := _plain(reply)).strip())
    if stars := _STARS.findall(text):
        is_odd = "½" in text or any(len(run) != scale[1] and ("☆" in run or scale[1] != 5) for run in stars)
        return {None} if is_odd else {float(len(run.rstrip("☆"))) for run in stars}
    found = [one for one in _ANY_VALUE.finditer(text) if _is_a_rating(one) and not _DENIES.search(_before(one))]
    return _values(found, scale) | _other_scales(plain, scale)


def score_in(reply: str) -> tuple[float, float | None] | None:
    """The one rating that a reply gives on a scale of its own choice, and the top of that scale if it names one."""
    with suppress(ValueError):
        if isfinite(number := float(reply)):
            return number, None
    text = _plain(reply)
    named = [*map(_top, _ANY_VALUE.finditer(text)), *_tops_in_words(text)]
    for top in (None, *dict.fromkeys(filter(None, named))):
        found = marked_rating(reply, (0, top or inf)) or unmarked_rating(reply, (0, top or inf))
        if len(found) == 1 and (value := found.pop()) is not None:
            return (value, top) if top is None or 0 <= value <= top else None
    return None


def _marks(mark: re.Pattern[str], text: str) -> list[re.Match[str]]:
    return [one for one in mark.finditer(text) if one["hedge"] or not _COUNTS.match(text, one.end())]


def _top(found: re.Match[str]) -> float | None:
    return 100 if found["percent"] else _number(found["top"]) if found["top"] else None


def _tops_in_words(text: str) -> list[float]:
    return [_number(top) for said in _SCALE_IN_WORDS.finditer(text) for top in said.groups() if top]


def _is_a_rival(found: re.Match[str], scale: Scale) -> bool:
    return bool(found["top"]) and _number(found["top"]) == scale[1] and _is_a_rating(found)


def _other_scales(text: str, scale: Scale) -> set[float | None]:
    return {None} if set(_tops_in_words(text)) - {scale[1]} else set()


def _plain(reply: str) -> str:
    return re.sub("[*`\ufe0f]", "", first_turn(own_words(reply, _holds_a_rating))[0])


def _holds_a_rating(text: str) -> bool:
    return bool(find_statements(text) or any(map(_is_a_rating, _ANY_VALUE.finditer(text))))


def _before(found: re.Match[str]) -> str:
    return found.string[max(0, found.start("value") - _LOOK_BACK) : found.start("value")]


def _is_a_rating(found: re.Match[str]) -> bool:
    text, before = found.string, _before(found)
    if _COUNTS.match(text, found.end()):  # As in "2 of 5 facts" and "a 3 star hotel".
        return False
    if found["top"] or "star" in found[0] or _RATES.search(before):
        return True
    after = text[found.end() : found.end() + _LOOK_BACK]
    starts_a_line = found.start() < _LOOK_BACK or "\n" in before
    if not starts_a_line or not _ALONE.fullmatch(before.rpartition("\n")[2]):
        return False
    # "1. It is clear" opens a list, while "4 - good" opens with its rating.
    return not re.match(r"[^\n\w]*\w", after) or ("\n" not in before and bool(re.match(r" ?[-–—:,(]", after)))


def _values(found: Iterable[re.Match[str]], scale: Scale) -> set[float | None]:
    return {
        None if one["hedge"] or _top(one) not in (None, scale[1]) else _number(one["value"]) + 0.5 * bool(one["half"])
        for one in found
    }


def _number(written: str) -> float:
    word = written.casefold()
    return _WORDS.index(word) if word in _WORDS else float(written.replace(",", ".").replace("−", "-"))
