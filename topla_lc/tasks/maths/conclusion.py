"""Chooses the answer among the values in a sentence, or in a reply that has no answer line."""

import re
from collections.abc import Callable
from itertools import pairwise

from topla_lc.tasks.maths.canonical import canonical
from topla_lc.tasks.maths.equality import equality_key
from topla_lc.tasks.maths.mentions import ValueMention, find_mentions
from topla_lc.tasks.maths.numerals import BELOW_ZERO, MAX_CHARS, plain_value
from topla_lc.tasks.maths.scales import in_plain_digits
from topla_lc.tasks.maths.units import Unit, unit_of, with_unit
from topla_lc.tasks.prose.languages import is_foreign
from topla_lc.tasks.prose.refusals import gives_up, is_placeholder
from topla_lc.tasks.prose.sentences import (
    CONCLUDES,
    IS_ASIDE,
    bold_spans,
    caseless,
    split_sentences,
    without_list_mark,
    without_markdown,
    without_quotes,
)
from topla_lc.tasks.prose.statements import UNCLEAR, Unclear

_ENDING_CHARS = 3_000
_ROUGHLY = r"(?:(?:about|approximately|approx\.|around|roughly|exactly|just|only|probably|likely|\\approx|~) ?)"
_UNIT_WORDS = r"(?: ?[a-z%$/]{1,15}){0,2}?"
_LEADS = caseless(rf"[\W_]*{_ROUGHLY}*(?-i:[A-Z]{{3}} )?")
_ALTERNATIVE = caseless(
    rf"{_UNIT_WORDS}(?: if [a-z ]{{1,60}})?[ ,(]*(?:or|or (?:maybe|perhaps|possibly|else)|maybe"
    rf"|perhaps|possibly),? {_ROUGHLY}?"
)
_RANGE = caseless(r" ?(?:to|through|-) ?")
_LISTED = caseless(r" ?(?:,|,? and) ?")
_COMPOUND = caseless(r" ?(?:hours?|hrs?|h|minutes?|feet|foot|ft|pounds?|lbs?|dollars?|years?|weeks?|days?),? (?:and )?")
_SMALLER_UNIT = caseless(r" ?(?:min|sec|inch|in\b|ounce|oz|cent|month|day|hour)")
_OPERATION = caseless(rf"{_UNIT_WORDS} ?(?:[-+*x/]|\\times|plus|minus|times|divided by|over|to the power of) ?")
_EQUALS = caseless(r"=|\\approx|\bequals?\b")
_CLAUSE_BREAK = caseless(r"[,;] |\b(?:because|since|as|which|where|when|if|but|so)\b")
_NEGATED = caseless(rf"(?:\bnot|n't(?: be)?|\brather than|\binstead of|\bnor) {_ROUGHLY}?$")
_BOUNDED = caseless(r"(?:\b(?:is|be|^)\W*(?:more|less|greater|fewer) than|\bbetween|^[<>]) ?$")
_OPEN_ENDED = caseless(
    rf" (?:or (?:more|less|fewer|so)|squared|cubed|factorial)\b|\?| ?[-+]$|[^\d,;.(]{{0,25}}?(?:{BELOW_ZERO})"
)
_LABEL = caseless(r"\b(?:step|part|day|week|month|year|question|problem|option|case|grade|chapter|figure|no\.) #?$|#$")
_CIRCUMSTANCE = caseless(
    r"\b(?:in|for|after|over|on|during|per|with|by|from|at|among|across|within|into|than|each|every|all|the|these|those"
    r"|his|her|their|its|out of|first|last|next|other|original|buy|buying|make|when|if)(?: an?)? $"
)
_PREDICATE = caseless(
    rf"(?:\b(?:is|are|was|were|be|equals|total of|get|gives|leaves|comes to|totals|totaling)|[=:]|'s) ?{_ROUGHLY}?$"
)
_REASON = caseless(
    r",? (?:because|since|which(?! (?:equals|is|gives|simplifies|rounds))|assuming|given that|as (?:he|she"
    r"|it|they|there))\b|; "
)
_PLAN = caseless(r"\W*(?:first|next|now|then|let's|let me|let|we need|I need|to find|step \d)\b")
_CHECK = caseless(r"[\W\d]*(?:(?:we|you) can |let's |let me |to )?(?:double-)?(?:check|verif)[\w ]{0,20}:\W*$")
_CALCULATES = caseless(
    r"\b(?:we(?:'ll| will| can| then| need to)* (?:multiply|divide|add|subtract|convert)|multiplied by|divided by|plus"
    r"|minus(?<!is minus)|sum of|adding|subtracting|dividing|multiplying)\b"
)
_RESULT = caseless(
    r"(?:=|\\approx|\b(?:equals|equal to|to get|we get|gives(?: us)?|results? in|resulting in|yield\w*|which is"
    rf"|simplifies to|round\w*(?: \w+)? to))(?: an? \w+ of)? ?{_ROUGHLY}?$"
)
_PREMISE = caseless(r"(?:\W*\w+, )?\W*(?:since|if|because|given|as|after|with|when|to|for|at)\b(?:[^,]|,\d)*+, ")
_PURPOSE = caseless(r"\bto (?!get|be|have|pay|spend|a |about )[a-z]+ (?:an? \w+ of |[a-z]+ )?$")
_LABELLED = re.compile(r"[^\d:：]{1,24}[:：] ?\W?\d[\d.,/]*(?: ?\S+)?")
_JUDGES = caseless(r"\b(?:score|rating|grade|rate (?:it|this|the)|give (?:it|this))\b|\d out of (?:5|10|100)\b")
_CONDITION = caseless(r"\b(?:when|if|for|at|where|with|given)(?: that)? [$\\(]*$")
_TURN = re.compile(r", (?:so|therefore|(?:and )?thus|leaving|for a total|which (?:means|leaves)) ")
_UNABLE = caseless(r"\b(?:no|not|unable|cannot|sorry|unfortunately)\b|n't\b")
_YEAR = re.compile(r"(?<![$,.\d])(?:19|20)\d\d(?![,.]?\d)")
_BARE_ONE = caseless(r"(?:one|(?:a )?half)$")
_STILL_WORKING = caseless(r"(?:[-+*/=,:(]|\b(?:the|an?|of|to|is|and|so|we|by|for|that|which))$")


def stated_value(statement: str) -> str | Unclear | None:
    """The value that follows an answer marker, with its unit."""
    statement = without_quotes(statement.strip())
    if re.fullmatch(r"[1-9][0-9]{0,99}", statement):  # Most are, and the rest of the way is slow.
        return statement
    if statement.startswith('{"'):
        return _only_field(statement)
    if is_placeholder(statement):
        return None
    for sentence in split_sentences(statement)[:3]:
        if (value := _value_in(sentence, stated=True, foreign=is_foreign(sentence))) is not None:
            return value
        if gives_up(sentence):
            return UNCLEAR
        if not re.search(r"\bis\b|\bnot\b", sentence):
            break
    return None


def concluded_value(text: str) -> str | None:
    """The value that a reply without an answer marker gives at its start or at its end."""
    text = re.sub(r"<<[^<>\n]{0,80}>>", "", text).strip()
    if text.startswith(("{", "```json")) and '":' in text[:200]:
        return _only_field(text)
    if len(text) > _ENDING_CHARS:
        ending = split_sentences(text[-_ENDING_CHARS:])[1:]
    else:
        ending = split_sentences(_on_one_line(text))
    ending = _without_asides(ending)
    if not ending:
        return None
    opening = next(iter(split_sentences(text[:MAX_CHARS])), "")
    if len(ending) > 1 and not CONCLUDES.match(ending[-1]) and (value := _announced_value(opening)) is not None:
        return value
    if _may_open_with_the_answer(ending):
        return None
    foreign = is_foreign(" ".join(ending))
    if gives_up(ending[-1]) and not re.search(r"\bbut\b", ending[-1]):
        return None
    is_counting = len(set(ending[-3:])) == 3 and all(re.fullmatch(r"[\d.]+", line) for line in ending[-3:])
    if is_counting or re.search(r"\b(?:could|might|may) also\b", ending[-1]):
        return None
    if _STILL_WORKING.search(without_markdown(ending[-1])) or ending[-1].endswith("?"):
        return None
    for sentence in reversed(ending[-2:]):
        if len(sentence) > MAX_CHARS or (_PLAN.match(sentence) and "=" not in sentence):
            return None
        found = _value_in(without_list_mark(sentence), stated=False, foreign=foreign)
        if found is not None or _CALCULATES.search(sentence):
            return None if found is UNCLEAR else found
    return None


def _may_open_with_the_answer(sentences: list[str]) -> bool:
    """Whether the last number may be a remark on the first: nothing is worked out or concluded between them."""
    first, *rest = map(without_markdown, sentences)
    if not rest or re.search("[=:：]", "".join(rest)) or CONCLUDES.match(rest[-1]):
        return False
    if _LABELLED.fullmatch(first):
        return True
    values = [{mention.value for mention in _candidates(one)} for one in (first, rest[-1]) if _JUDGES.search(first)]
    return bool(values) and all(values) and values[0] != values[1] and not bold_spans(sentences[-1])


def _without_asides(sentences: list[str]) -> list[str]:
    """Drops side remarks, or a check of the answer that takes up the rest of the reply."""
    if sentences and not CONCLUDES.match(sentences[-1]):
        for position, sentence in enumerate(sentences):
            if position and _CHECK.match(sentence):
                return sentences[:position]
    return [sentence for sentence in sentences if not IS_ASIDE.match(sentence)]


def _on_one_line(text: str) -> str:
    return re.sub(r"(?s)\$\$.{1,400}?\$\$|\\\[.{1,400}?\\\]", lambda display: " ".join(display[0].split()), text)


def _only_field(text: str) -> str | None:
    """The number in JSON that has no answer key, if one field holds a number and no other does."""
    fields = re.findall(r'":\s{0,9}"?(-?\$?\d[\d,.]{0,40}?)"?\s{0,9}(?:,\s|\})', text)
    return canonical(fields[0]) if len(fields) == 1 else None


def _announced_value(opening: str) -> str | None:
    """A value that comes before the working, either alone or in bold within a full sentence."""
    if re.fullmatch(r"\d{1,2}[.)]", opening) or len(opening.split()) > 30:
        return None
    bare = without_markdown(opening).rstrip(".")
    if len(bare.split()) <= 2 and not bare.endswith(":") and plain_value(in_plain_digits(bare)) is not None:
        return with_unit(canonical(bare) or bare, unit_of(bare))
    if opening.endswith((".", ".**")) and len(bold := bold_spans(opening)) == 1 and opening[0].isalpha():
        value = _value_in(bold[0], stated=True)
        return None if value is UNCLEAR else value
    return None


def _value_in(marked_up: str, *, stated: bool, foreign: bool = False) -> str | Unclear | None:
    sentence = " ".join(in_plain_digits(without_markdown(marked_up)).split())
    mentions = _candidates(sentence)
    if not mentions:
        return UNCLEAR if re.match(r"\W*not \W*\d", sentence, re.IGNORECASE) and stated else None
    if _LEADS.fullmatch(sentence, 0, mentions[0].start) and (listing := _listing(sentence, mentions)) is not None:
        return listing if stated else UNCLEAR
    mentions = _without_working(sentence, mentions)
    leads = bool(_LEADS.fullmatch(sentence, 0, mentions[0].start))
    bold = {mention.value for span in bold_spans(marked_up) for mention in find_mentions(in_plain_digits(span))}
    if foreign and not _is_plain(sentence, mentions, bold, leads and (stated or len(sentence.split()) <= 3)):
        return UNCLEAR
    if leads and stated and "=" in sentence[: mentions[0].end] and _TURN.search(sentence, 0, mentions[-1].start):
        return UNCLEAR  # In "a = 2, so b = 4", either may be what was asked for.
    chosen = mentions[0] if leads and stated else _choose(sentence, mentions, bold)
    if chosen is None or chosen.value is None or _is_qualified(sentence, mentions, chosen):
        return UNCLEAR
    if not stated and _YEAR.match(sentence, chosen.start) and _UNABLE.search(sentence, 0, chosen.start):
        return UNCLEAR  # "There is no data after 2023."
    if not stated and re.fullmatch(r"[\d.()]+(?:(?:[-+*]|\\times)[\d.()/]+)+", chosen.value):
        return UNCLEAR  # A sum that was never worked out.
    # In "Over 5 days he ran 5 miles", the value was chosen but not the mention.
    units = {_unit(sentence, one) for one in ([chosen] if leads and stated else mentions) if one.value == chosen.value}
    return with_unit(chosen.value, units.pop()) if len(units) == 1 else chosen.value


def _unit(sentence: str, mention: ValueMention) -> Unit:
    return unit_of(sentence[mention.start : mention.end], _before(sentence, mention), sentence[mention.end :])


def _is_plain(sentence: str, mentions: list[ValueMention], bold: set[str | None], leads: bool) -> bool:
    """Whether one value stands out by form alone. Words that are not understood may mean "minus", "or" or "not"."""
    first, *others = [mention for mention in mentions if not _is_in_brackets(sentence, mention)] or mentions
    if any(other.value != first.value for other in others):
        return False
    is_result = "=" in sentence[first.start : first.end] or re.search(r"[=:|]\W*$", _before(sentence, first))
    return bool(leads or is_result or first.value in bold)


def _before(sentence: str, mention: ValueMention) -> str:
    return sentence[max(0, mention.start - 40) : mention.start]


def _candidates(sentence: str) -> list[ValueMention]:
    """The mentions that are not denied, nor labels ("Step 2"), pronouns ("one of them") or conditions ("at x = 2")."""

    def counts(mention: ValueMention) -> bool:
        before, after = _before(sentence, mention), sentence[mention.end :]
        if _NEGATED.search(before) or _LABEL.search(before):
            return False
        if mention.spelled and _BARE_ONE.match(sentence[mention.start : mention.end]):
            return len(after.split()) <= 2 and bool(_LEADS.fullmatch(before) or _PREDICATE.search(before))
        return True

    def is_condition(mention: ValueMention) -> bool:
        written = sentence[mention.start : mention.end]
        return bool(re.fullmatch(r"\W*[a-zA-Z] ?=[^=]*", written) and _CONDITION.search(_before(sentence, mention)))

    mentions = list(filter(counts, find_mentions(sentence)))
    mentions = [mention for mention in mentions if not is_condition(mention)] or mentions
    if all(mention.spelled for mention in mentions):
        return mentions
    return [mention for mention in mentions if not mention.spelled or mention.start == 0]


def _listing(sentence: str, mentions: list[ValueMention]) -> str | None:
    """The answer, if the sentence is a list of solutions such as "-2, 1 and 5"."""
    if len(mentions) < 2 or re.search(r"\w", sentence[mentions[-1].end :]):
        return None
    gaps = [sentence[left.end : right.start] for left, right in pairwise(mentions)]
    items = [sentence[mention.start : mention.end] for mention in mentions]
    are_solutions = all("=" in item for item in items)
    if all(_LISTED.fullmatch(gap) or (are_solutions and gap == " or ") for gap in gaps):
        return canonical(", ".join(item.strip("$") for item in items))
    return None


def _without_working(sentence: str, mentions: list[ValueMention]) -> list[ValueMention]:
    """Drops the terms of a calculation whose result follows, as in "9 eggs * $2 each = $18"."""
    kept: list[ValueMention] = []
    clause_start = 0
    for left, right in pairwise([ValueMention(0, 0, None, False), *mentions]):
        gap = sentence[left.end : right.start]
        opens_aside = gap.count("(") > gap.count(")") and not re.search(r"\).*=", sentence[right.start :])
        if _CLAUSE_BREAK.search(gap) or opens_aside:
            clause_start = len(kept)
        elif _EQUALS.search(gap) or ("=" in sentence[right.start : right.end] and not _is_in_brackets(sentence, right)):
            del kept[clause_start:]
        kept.append(right)
    return kept


def _choose(sentence: str, mentions: list[ValueMention], bold: set[str | None]) -> ValueMention | None:
    """Filters the mentions by one clue after another, strongest first, until a single value is left."""
    premise = _PREMISE.match(sentence)
    turns = list(_TURN.finditer(sentence))
    claim_start = turns[-1].end() if turns else premise.end() if premise else 0
    reason = _REASON.search(sentence, max(claim_start, mentions[0].end))
    results = [
        mention
        for mention in mentions
        if not _is_in_brackets(sentence, mention)
        and ("=" in sentence[mention.start : mention.end] or _RESULT.search(_before(sentence, mention)))
    ]
    last = mentions[-1]
    if re.search(r"\bis $", _before(sentence, last)) and not re.search(r"\w", sentence[last.end :]):
        results.append(last)  # "The sum of the 3 roots is 4."
    if not results and not bold and _CALCULATES.search(sentence, claim_start):
        return None  # The calculation is described but not done.
    clues: list[Callable[[ValueMention], object]] = [
        lambda mention: mention.value in bold,
        lambda mention: not _is_in_brackets(sentence, mention),
        lambda mention: mention.start >= claim_start,
        lambda mention: reason and mention.start < reason.start(),
        lambda mention: mention in results[-1:],
        lambda mention: not re.match(r"(?:st|nd|rd|th)\b|-[a-z]", sentence[mention.end : mention.end + 3]),
        lambda mention: not _CIRCUMSTANCE.search(_before(sentence, mention)),
        lambda mention: not _PURPOSE.search(_before(sentence, mention)),
        lambda mention: _PREDICATE.search(_before(sentence, mention)) and " and " not in sentence[mention.end :],
    ]
    for clue in clues:
        if len({mention.value for mention in mentions}) == 1:
            break
        mentions = list(filter(clue, mentions)) or mentions
    return mentions[0] if len({mention.value for mention in mentions}) == 1 else None


def _is_in_brackets(sentence: str, mention: ValueMention) -> bool:
    """Whether it is part of a remark in brackets. `\\(` opens maths, and `(1, 2)` is a value."""
    before = sentence[: mention.start]
    if before.count("(") - before.count("\\(") > before.count(")") - before.count("\\)"):
        return True
    is_tuple = ", " in (mention.value or "")
    return not is_tuple and bool(re.fullmatch(r"\([^()]*\)", sentence[mention.start : mention.end]))


def _is_qualified(sentence: str, mentions: list[ValueMention], chosen: ValueMention) -> bool:
    """Whether the value is only one alternative, one end of a range, a bound, or a part of the whole."""
    if _BOUNDED.search(_before(sentence, chosen)) or _OPEN_ENDED.match(sentence, chosen.end):
        return True
    for left, right in pairwise(mentions):
        if chosen not in (left, right):
            continue
        gap = sentence[left.end : right.start]
        if equality_key(left.value or "") == equality_key(right.value or ""):
            units = {_unit(sentence, left), _unit(sentence, right)}
            if _ALTERNATIVE.fullmatch(gap) and len(Unit().meanings_among(units)) > 1:
                return True
        elif _ALTERNATIVE.fullmatch(gap):
            if not _restates(sentence, left, right):
                return True
        elif (_COMPOUND.fullmatch(gap) and _SMALLER_UNIT.match(sentence, right.end)) or (
            any(pattern.fullmatch(gap) for pattern in (_RANGE, _OPERATION)) and not re.search(r"\w over", gap)
        ):
            return True
    return False


def _restates(sentence: str, left: ValueMention, right: ValueMention) -> bool:
    """Whether "or" is followed by the same amount: rounded, as a percentage, or in another unit."""
    gap = sentence[left.end : right.start]
    left_unit, right_unit = (
        re.match(r" ?(?!or\b|if\b|dep)([a-z]{2,})", sentence[side.end :]) for side in (left, right)
    )
    if left_unit and right_unit and left_unit[1].rstrip("s") != right_unit[1].rstrip("s"):
        return not re.search("maybe|perhaps|possibly", gap)
    exact, other = plain_value(left.value or ""), plain_value(right.value or "")
    if other is None or right.value is None:
        return False
    places = len(right.value.partition(".")[2])
    if exact is None:
        return places > 0
    if sentence[right.end - 1] == "%" and sentence[left.end - 1] != "%":
        exact *= 100
    return round(exact, places) == other and (exact == other or "/" in (left.value or ""))
