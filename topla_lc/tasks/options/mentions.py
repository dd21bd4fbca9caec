"""Finds the options that a sentence names, and whether it rejects them."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from topla_lc.tasks.options.index import OptionIndex
from topla_lc.tasks.prose.sentences import caseless

_LETTER = re.compile(
    r"(?i:\b(?:option|choice|letter|answer|alternative)s? )[(\[\"']?(?P<named>[A-Z]{1,2}|[b-z]|a(?! \w))\b[)\]\"']?"
    r"|(?<![\w)])[(\[](?P<bracketed>[A-Z]{1,2}|[a-z])[)\]]"
    r"|^[\"'$]?(?P<lower>[a-z])(?:[).:,](?!\w)|[\"'$]?$|(?= because))"
    r"|(?<![a-zA-Z\d°'/^_&+\\-])(?<!circ )(?<![A-Za-z]\.)(?P<bare>[A-Z]{1,2})(?![a-zA-Z\d+#^_&]|['.-][a-zA-Z\d])\)?"
    r"|(?:(?<=\bis )|(?<=it's ))(?P<last>[b-h])\.?$"
    r"|(?<=[A-Z]/)(?P<second>[A-Z])\b"
)
# These words follow A and I as option letters, but not the article "A" or the pronoun "I".
_AFTER_A_LETTER = re.compile(
    r" (?:is|isn't|and|or|nor|because|since|as|which|seems|looks|appears|fits|matches|best|here|then|for|with|given"
    r"|(?:would|must|should) be (?:the|correct|right|my))\b|\W*$| ?[^\w\s]"
)
_BEFORE_A_LETTER = caseless(
    r"(?:^|[^\w\s]|[^\x00-\x7f]|\b(?:is|be|it's|not|or|and|nor|either|neither|both|between|choose|chose|pick|select"
    r"|say|with|to|out|than|of|but|so|therefore|thus|hence|probably|likely|definitely|clearly|maybe|perhaps|think"
    r"|guess|only|leaves|leaving|eliminate|except|for|actually|mean|that)) ?$"
)
_DENIED_BEFORE = caseless(
    r"(?:\bnot|n't|\bcannot|\bnever|\bneither|\bnor|\bunlike|\bexcept|\brather than|\binstead of|\brul\w+ out"
    r"|\beliminat\w+|\bexclud\w+|\bnon-?)(?: (?:be|think it's|think it is|choose|pick|really|very|at all|an?|the"
    r"|options?))* ?[\"'(]?$"
)
_DENIED_AFTER = caseless(
    r"[\"')]?(?: (?:is|are|was|seems|would be|can be|must be)(?: also| clearly| therefore| both| all)?|:| -|\.)? ?\(?"
    r"(?:(?:not|never|incorrect|wrong|false|unlikely|ruled out|eliminated|excluded|tempting"
    r"|out)\b(?! [(\"']?(?-i:[A-Z])\b)"
    r"|(?:is|are|does|do|ca|wo|would)n't\b|(?:does|do) not\b|cannot\b|fails\b|[✗❌])"
)
_JOINED = caseless(r"[\"')]? ?(?:,|/|,? ?\(?(?:and|or|nor|&)(?: (?:maybe|perhaps|possibly))?,?) ?(?:an? |the )?[\"'(]?")
_LABELS = caseless(r"[\s.):,\"'“(—$-]*(?:(?:which is|i\.e\.|that is),? )?(?:an? |the )?")
_DETERMINER = re.compile(r"(?i:no|none|all|both|one|other|neither) (?!because|since|as\b|is\b|or\b|and\b)[a-z]")


class OptionMention(NamedTuple):
    start: int
    end: int
    option: int | None
    """None for a letter that no option has, or a letter given with another option's text."""
    lettered: bool
    denied: bool = False


def find_mentions(sentence: str, index: OptionIndex) -> list[OptionMention]:
    """Each letter and option text, in order. `B) wood` is one mention."""
    not_texts = {*index.by_letter, "a", "i", "I"}
    texts = [
        OptionMention(start, end, option, lettered=False)
        for start, end, option in index.occurrences(sentence)
        # A lone letter is never an option's text, and neither is the "no" of "no doubt".
        if sentence[start:end] not in not_texts
        and not (sentence[start:end].isalpha() and _DETERMINER.match(sentence, start))
    ]
    covered = {place for text in texts for place in range(text.start, text.end)}
    letters = [letter for letter, place in _letters(sentence, index) if place not in covered]
    mentions: list[OptionMention] = []
    for mention in sorted(texts + letters):
        previous = mentions[-1] if mentions else None
        if previous and previous.lettered != mention.lettered:
            gap = sentence[previous.end : mention.start]
            agree = previous.option == mention.option
            is_label = "," not in gap and not re.match(r" [a-z]", sentence[mention.end : mention.end + 2])
            if _LABELS.fullmatch(gap) and (agree or is_label):
                option = mention.option if agree else None
                mentions[-1] = OptionMention(previous.start, mention.end, option, lettered=True)
                continue
        mentions.append(mention)
    return _with_denials(sentence, mentions)


def are_joined(sentence: str, left: OptionMention, right: OptionMention) -> bool:
    """Whether the two stand in one list, as in "A or B"."""
    return bool(_JOINED.fullmatch(sentence, left.end, right.start))


def _letters(sentence: str, index: OptionIndex) -> Iterator[tuple[OptionMention, int]]:
    for found in _LETTER.finditer(sentence):
        form = found.lastgroup or ""
        letter = found[form].upper()
        option = index.by_letter.get(letter)
        if option is None and len(letter) > 1:
            continue
        if form == "bare":
            is_clear = found[0].endswith(")") or _AFTER_A_LETTER.match(sentence, found.end())
            if not is_clear and (letter in "AI" or option is None or re.match(r" cells?\b", sentence[found.end() :])):
                continue
            before = sentence[max(0, found.start() - 16) : found.start()]
            if not found[0].endswith(")") and not _BEFORE_A_LETTER.search(before):
                continue  # Vitamin C, point B.
        elif option is None and found[form].islower() and found.start():
            continue
        yield OptionMention(found.start(), found.end(), option, lettered=True), found.start(form)


def _with_denials(sentence: str, mentions: list[OptionMention]) -> list[OptionMention]:
    """Marks the rejected options. "Not A or B" and "A and B are wrong" reject both."""
    before = [bool(_DENIED_BEFORE.search(sentence[max(0, start - 40) : start])) for start, *_ in mentions]
    after = [bool(_DENIED_AFTER.match(sentence, mention.end)) for mention in mentions]
    links = [position for position, pair in enumerate(pairwise(mentions)) if are_joined(sentence, *pair)]
    # A comma alone may end the clause, as in "not A, B" and "B, A is wrong". It links only within a longer list.
    in_list = [
        position
        for position in links
        if sentence[mentions[position].end : mentions[position + 1].start].strip() != "," or position + 1 in links
    ]
    for position in in_list:
        before[position + 1] |= before[position]
    for position in reversed(in_list):
        after[position] |= after[position + 1]
    return [mention._replace(denied=before[place] or after[place]) for place, mention in enumerate(mentions)]
