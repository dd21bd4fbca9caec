"""Finds the ratings that a reply gives. None among them is one that cannot be taken, such as "3 or 4" or "8/10"."""

import re
from collections.abc import Iterable

from topla_lc.tasks.prose.reasoning import first_turn

Scale = tuple[float, float]

_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_NUMBER = rf"(?:[-−+]?\d{{1,9}}(?:[.,]\d{{1,9}})?|(?:{'|'.join(_WORDS)})\b)"
_VALUE = (
    rf"(?<![\w.,/])(?P<value>{_NUMBER})(?P<half> ?½| and a half| 1/2)?(?: stars?| points?)?"
    rf"(?P<hedge>(?:[-–]| [-–] | to | or |, maybe ){_NUMBER}(?! [a-z])|[%+]|(?:st|nd|rd|th)\b)?"
    rf"(?:(?: ?/ ?|(?: \w+)? (?:out of|of|von|sur|de|su|em|из) (?:a possible )?)(?P<top>{_NUMBER}))?(?![\w/])"
)
_NAME = r"(?:score|rating|grade|stars|answer|verdict|result)"
_ASIDE = r"(?: ?\([^()\n]{0,40}\))?"
_IS = rf"[\"']?{_ASIDE}(?: ?[:=：>\]]| is| of| would be)[\s\"'(\[$]{{0,9}}(?:an? (?:\w+ )?)?"
_MARKS = tuple(
    (re.compile(pattern, re.IGNORECASE | re.MULTILINE), last_counts)
    for pattern, last_counts in (
        (rf"(?:\bfinal[ _]{_NAME}{_IS}|\\boxed\{{){_VALUE}", True),
        (rf"\b(?:overall|total)(?:[ _]{_NAME})?{_IS}{_VALUE}", True),
        (rf"(?:\[\[ ?|\[RESULT\] ?){_VALUE}", False),
        (rf"(?:^\W{{0,4}}|[\"'<]|[.!] |\b(?:my|the|an?) ){_NAME}{_IS}{_VALUE}", False),
    )
)
_ANY_VALUE = re.compile(_VALUE, re.IGNORECASE)
_RATES = re.compile(
    rf"\b(?:rated?|give|gave|score[ds]?|award|assign|deserves|earns|gets|it is|it['’]s)\b(?: [a-z]+){{0,4}}? \Z"
    rf"|\b{_NAME}{_IS}\Z",
    re.IGNORECASE,
)
_DENIES = re.compile(r"(?:\b(?:not|never|cannot|than|if|unless)|n['’]t)\b[^.,;:!\n]*\Z", re.IGNORECASE)
_COUNTS = re.compile(r" (?!(?:because|as|for|since|on|overall|due|given|but|and|here|in|stars?)\b)[a-z]")
_STARS = re.compile(r"[★⭐]+")
_SCALE_IN_WORDS = re.compile(
    rf"\bscale (?:of |from )?{_NUMBER}(?: ?[-–] ?| to ){_NUMBER}|{_NUMBER}(?:[-–]| to ){_NUMBER}(?: \w+)? scale\b"
    rf"|{_NUMBER}[- ](?:point|star) scale\b|{_NUMBER} (?:=|being|means) ",
    re.IGNORECASE,
)
_LOOK_BACK = 60


def marked_rating(reply: str, scale: Scale) -> set[float | None]:
    """Those under the most final mark that it uses: "Final answer:", "Overall:", "[[4]]" or "Score:"."""
    text = _plain(reply)
    for mark, last_counts in _MARKS:
        if found := [one for one in mark.finditer(text) if not _DENIES.search(_before(one))]:
            return _values(found[-1:] if last_counts else found, scale)
    return set()


def unmarked_rating(reply: str, scale: Scale) -> set[float | None]:
    """Numbers that read as ratings: "4/5", "four stars", "I give it a 4", or one that stands alone at the start."""
    text = _SCALE_IN_WORDS.sub("", _plain(reply)).strip()
    if stars := _STARS.findall(text):
        return {float(len(run)) for run in stars} if "½" not in text else {None}
    found = [one for one in _ANY_VALUE.finditer(text) if _is_a_rating(one) and not _DENIES.search(_before(one))]
    return _values(found, scale)


def _plain(reply: str) -> str:
    return re.sub("[*`\ufe0f]", "", first_turn(reply)[0])


def _before(found: re.Match[str]) -> str:
    return found.string[max(0, found.start("value") - _LOOK_BACK) : found.start("value")]


def _is_a_rating(found: re.Match[str]) -> bool:
    text = found.string
    if "star" in found[0]:
        return True
    if _COUNTS.match(text, found.end()):  # As in "2 of 5 facts" and "it gives 3 examples".
        return False
    is_opening = not text[: min(found.start(), _LOOK_BACK)].strip("[(\"'# ")
    return bool(found["top"] or _RATES.search(_before(found))) or (is_opening and not re.search(r"\n\W*2[.)] ", text))


def _values(found: Iterable[re.Match[str]], scale: Scale) -> set[float | None]:
    return {
        None
        if one["hedge"] or (one["top"] and _number(one["top"]) != scale[1])
        else _number(one["value"]) + 0.5 * bool(one["half"])
        for one in found
    }


def _number(written: str) -> float:
    word = written.casefold()
    return _WORDS.index(word) if word in _WORDS else float(written.replace(",", ".").replace("−", "-"))
