"""Decides which of the options named in a reply is its answer."""

import re
from itertools import pairwise

from topla_lc.tasks.options.comparisons import compared_option
from topla_lc.tasks.options.index import OptionIndex, plain
from topla_lc.tasks.options.mentions import OptionMention, are_joined, find_mentions
from topla_lc.tasks.prose.languages import NEGATION, is_foreign
from topla_lc.tasks.prose.refusals import gives_up
from topla_lc.tasks.prose.sentences import (
    CONCLUDES,
    IS_ASIDE,
    bold_spans,
    both_ends,
    caseless,
    split_sentences,
    without_list_mark,
)
from topla_lc.tasks.prose.statements import UNCLEAR, Unclear

_EDGE_CHARS = 3_000
_LEADS = caseless(r"[\W_]*(?:(?:probably|likely|most likely|either|both|the|an?) )*[\W_]*")
_PICKED_BEFORE = caseless(
    r"\b(?:I(?:'d|'ll| would| will)? (?:choose|pick|select|say|go with|go for)|going with|points? to|corresponds to"
    r"|matches|my (?:choice|pick) is|it(?:'s| is| must be| has to be)|(?:that|which) leaves|leaving"
    r"|classif\w+ (?:\w+ ){0,2}as):?(?: an?| the)? [\"']?$"
)
_PICKED_AFTER = caseless(
    r"[\"')]?,? (?:is|seems|appears|must be|would be)(?: to be| therefore| clearly)? (?:the |my )?"
    r"(?:correct|right|true|best|better|preferred|answer|most (?:likely|accurate|appropriate)"
    r"|only (?:correct|one|option))\b"
)
_DESCRIBED = re.compile(r"(?<=\b[A-Z])\)? (?:is|was) (?!the |my |it\b)\w+(?: \w+)?(?:[,;]|\W*$)")
_NONE_FITS = caseless(r"\W*none\b|.*\b(?:none of (?:the|these)|not (?:listed|among))\b")
_LIST_ITEM = re.compile(r"[ \t>*#•-]{0,9}+(?:Option )?\(?([A-Z]{1,2}|[a-z])[*]{0,2}[).:]")
_INLINE_ITEM = re.compile(r"(?<!\w)\(?[A-Z][).] ")
_TICKED = caseless(r"[✓✔✅]|(?:[-–—:(.]|\bis) ?\**(?:correct|right answer)\b")
_CONCESSION = re.compile(r"(?:Although|Though|Even though|While|Whereas|Since|Because)\b[^,]*, ")
_REASON = re.compile(r"\b(?:because|since|as|while|whereas|although|though)\b|;")


def stated_option(statement: str, index: OptionIndex) -> int | Unclear | None:
    """The option that follows an answer marker."""
    text = plain(statement)
    if (compared := compared_option(text, index)) is not None:
        return compared
    mentions = find_mentions(text, index)
    picks = [mention for mention in mentions if not mention.denied]
    if _is_beyond_the_rules(text, picks, is_stated=True):
        return UNCLEAR
    if picks and _LEADS.fullmatch(text, 0, picks[0].start):
        return _unless_hedged(text, picks, picks[0])
    if _NONE_FITS.match(text) or gives_up(text) or (mentions and not picks):
        return UNCLEAR
    sentences = split_sentences(text)
    first_end = len(sentences[0]) if sentences else 0
    picks = [mention for mention in picks if mention.start < first_end] or picks
    return _only_pick(text, picks) if picks else None


def picks_outright(sentence: str, index: OptionIndex) -> bool:
    """Whether the sentence gives a letter or a bare option, and does not merely speak of one."""
    text = plain(sentence)
    return any(mention.lettered or _stands_alone(text, mention) for mention in find_mentions(text, index))


def unmarked_option(reply: str, index: OptionIndex) -> int | None:
    """The option that a reply with no answer marker opens with, endorses or ends on."""
    lines, ticked = _without_option_list(reply.splitlines())
    verdict = _verdict(both_ends("\n".join(lines).strip(), _EDGE_CHARS), index)
    if verdict is None and len(ticked) == 1:
        return index.by_letter.get(ticked[0].upper())
    return None if verdict is UNCLEAR else verdict


def _verdict(text: str, index: OptionIndex) -> int | Unclear | None:
    marked_up = [sentence for sentence in split_sentences(text) if not IS_ASIDE.match(sentence)]
    sentences = [plain(without_list_mark(sentence)) for sentence in marked_up]
    if not sentences:
        return None
    mentions = [find_mentions(sentence, index) for sentence in sentences]
    picks = [
        [one for one in found if not (sentence.endswith("?") or one.denied or _is_only_described(sentence, one))]
        for sentence, found in zip(sentences, mentions, strict=True)
    ]
    if is_foreign(" ".join(sentences)):
        plainly = zip(marked_up, sentences, picks, strict=True)
        picks = [[] if _is_beyond_the_rules(text, found, "**" in marked) else found for marked, text, found in plainly]
    last, last_picks = sentences[-1], picks[-1]
    if (compared := compared_option(last, index)) is not None and not re.search("[a-z]{2} [a-z]{2}", last):
        return compared
    own_words = last  # An option may itself be "cannot be determined" or "none of these".
    for mention in reversed(last_picks):
        own_words = own_words[: mention.start] + own_words[mention.end :]
    if (gives_up(own_words) and " but " not in last) or _NONE_FITS.match(own_words):
        return UNCLEAR
    if last_picks and (CONCLUDES.match(last) or _stands_alone(last, last_picks[0])):
        earlier = {found[0].option for line, found in zip(sentences, picks, strict=True) if _is_bare(line, found)}
        return _only_pick(last, last_picks) if len(earlier) < 2 else UNCLEAR
    for sentence, found in zip(sentences[::-1], picks[::-1], strict=True):
        if endorsed := [mention for mention in found if _is_endorsed(sentence, mention)]:
            return _only_pick(sentence, found, endorsed)
    if picks[0] and _stands_alone(sentences[0], picks[0][0]):
        return _unless_hedged(sentences[0], picks[0], picks[0][0])
    bold = {mention.option for span in bold_spans(text) for mention in find_mentions(plain(span), index)}
    named = {mention.option for found in picks for mention in found}
    rejected = {mention.option for found in mentions for mention in found if mention.denied}
    for options in (bold & named, named):
        if len(options) == 1 and not options & rejected:
            for sentence, found in ((last, last_picks), (sentences[0], picks[0])):
                if chosen := [mention for mention in found if mention.option in options]:
                    return _unless_hedged(sentence, found, chosen[0])
    return _only_pick(last, last_picks) if len(sentences) == 1 and last_picks else None


def _is_beyond_the_rules(sentence: str, picks: list[OptionMention], is_stated: bool = False) -> bool:
    """Whether words of another language may reject the option, or offer a second."""
    for mention in reversed(picks):
        sentence = f"{sentence[: mention.start]}\0{sentence[mention.end :]}"
    if (
        not picks
        or re.match(r"\W*\0(?:[.。):]| (?:star|point)s?\b| ?[,;(—-](?!.{0,9}[A-Z\0]\W*$))", sentence)
        or not is_foreign(sentence)
    ):
        return False
    several = len({mention.option for mention in picks}) > 1 or re.search(r"(?<![a-zA-Z])[A-H](?![a-zA-Z])", sentence)
    return bool(several or re.search(NEGATION, sentence.lower()) or not (is_stated or re.search(r"\0\W*$", sentence)))


def _is_only_described(sentence: str, mention: OptionMention) -> bool:
    """Whether it is said to be something that the rules do not know, as in "A is weak" or, in Dutch, "A is fout"."""
    return bool(_DESCRIBED.match(sentence, mention.end)) and not _PICKED_AFTER.match(sentence, mention.end)


def _without_option_list(lines: list[str]) -> tuple[list[str], list[str]]:
    """Drops the lines that list the options. Also returns the letters of the listed ones that are marked correct."""
    items = {place: item[1] for place, line in enumerate(lines) if (item := _LIST_ITEM.match(line))}
    listed: set[int] = set()
    for (place, letter), (next_place, next_letter) in pairwise(items.items()):
        if ord(next_letter[-1]) - ord(letter[-1]) in (1, -25):
            listed |= {place, next_place}
    ticked = [items[place] for place in listed if _TICKED.search(lines[place])]
    kept = [line for place, line in enumerate(lines) if place not in listed and not _is_inline_list(line)]
    return kept, ticked


def _is_inline_list(line: str) -> bool:
    return ")" in line and len(_INLINE_ITEM.findall(line[:_EDGE_CHARS])) > 2 and not re.search(r"\b(?:is|not)\b", line)


def _stands_alone(sentence: str, mention: OptionMention) -> bool:
    """Whether the sentence is the option, with at most a reason after it."""
    rest = sentence[mention.end :]
    is_label = mention.lettered and sentence[mention.start : mention.end + 1].endswith((") ", "."))
    ends = is_label or re.match(r"\W*$|[\"')]? ?[,:;(—-]| (?:because|since)\b", rest)
    return bool(ends and _LEADS.fullmatch(sentence, 0, mention.start))


def _is_bare(sentence: str, picks: list[OptionMention]) -> bool:
    return bool(picks) and not re.search(r"\w", sentence[: picks[0].start] + sentence[picks[0].end :])


def _is_endorsed(sentence: str, mention: OptionMention) -> bool:
    before = sentence[max(0, mention.start - 40) : mention.start]
    if re.search(r"\b(?:if|whether|might think|may think)\b", before, re.IGNORECASE):
        return False
    ends_clause = mention.lettered or not re.match(r" (?!because|since|as\b|or\b)\w", sentence[mention.end :])
    return bool(_PICKED_AFTER.match(sentence, mention.end) or (ends_clause and _PICKED_BEFORE.search(before)))


def _only_pick(sentence: str, picks: list[OptionMention], among: list[OptionMention] | None = None) -> int | Unclear:
    """The sentence's single pick. Letters outrank option texts, and the main clause outranks its reasons."""
    left = among or [mention for mention in picks if _is_endorsed(sentence, mention)] or picks
    left = [mention for mention in left if mention.lettered] or left
    if concession := _CONCESSION.match(sentence):
        left = [mention for mention in left if mention.start >= concession.end()] or left
    if reason := _REASON.search(sentence, left[0].end):
        left = [mention for mention in left if mention.start < reason.start()]
    if len({mention.option for mention in left}) > 1:
        return UNCLEAR
    return _unless_hedged(sentence, picks, left[0])


def _unless_hedged(sentence: str, picks: list[OptionMention], chosen: OptionMention) -> int | Unclear:
    for left, right in pairwise(picks):
        if chosen in (left, right) and left.option != right.option and are_joined(sentence, left, right):
            # "D, iron being magnetic" and "D, and iron is too heavy" add a remark, not a second pick.
            gap, rest = sentence[left.end : right.start], sentence[right.end :]
            if not (gap.startswith(",") and " or " not in gap and re.match(r" (?!or |and )\w", rest)):
                return UNCLEAR
    return UNCLEAR if chosen.option is None else chosen.option
