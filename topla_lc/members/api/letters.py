"""Option probabilities from the logprobs of a reply's answer letter."""

import math
import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

# If the letters together have less probability than this, the model was not choosing among them.
_LEAST_MASS = 0.5
# "I think that the correct option is" only leads in to the letter. More words than this work towards it.
_LONGEST_LEAD_IN = 12

_WORD_START_MARKS = str.maketrans("▁ĠĊ", "  \n")
_REASONING = re.compile(r"\A.*(</think(ing)?>|<\|message\|>|<channel\|>|\[/THINK\])|<think(ing)?>.*\Z", re.DOTALL)
_SPECIAL_TOKEN = re.compile(r"<\|\w+\|>|</s>|<eos>|<end_of_turn>|<turn\|>|</?answer>|\\(boxed|text(bf)?)")
_DECORATION = re.compile(r"\A[\W_]+|[\W_]+\Z")
# "A" and "I" before a word are words themselves, unless no article or pronoun could stand there.
_NOT_A_WORD = r"(?![AI] +(?!(?:is|because|since|or|and)\b)[\w\"'])(?!I['’])"
_CAPITAL = rf"(?<![^\W_]){_NOT_A_WORD}([A-Z])(?![^\W_]|['’-]\w|\.\w)"
_ALONE = re.compile(r"\A[\W_]*([A-Za-z])[\W_]*\Z")
_DECLARED = re.compile(
    rf"(?i:\b(?:answer|option|choice|letter)\b[*_\"]*(?: is| would be)?)[\W_]{{1,12}}"
    rf"(?:{_CAPITAL}|([a-z])(?=\)|[\W_]*\Z))"
)
_LEADING = re.compile(r"\A[\W_]*(?:([A-Z])(?=[).:\],*]+(?:\s|\Z)| *\n| +[-–(])|([a-z])(?=\)))")
_WORD = re.compile(r"[\u2e80-\u9fff]{1,2}|[^\W\u2e80-\u9fff]+")  # Chinese and Japanese have no spaces.
_NEGATION = re.compile(r"\b(not|wrong|incorrect)\b|n['’]t", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class ScoredToken:
    """One token of a reply, with the most likely tokens at its position (itself included) and their logprobs."""

    text: str
    rivals: Sequence[tuple[str, float]]


def can_tell_apart(letters: Sequence[str], top_logprobs: int) -> bool:
    """Whether one token's rivals can hold every option."""
    return len(letters) <= top_logprobs and all(len(letter) == 1 for letter in letters)


def shows_working(reply: str, letters: Sequence[str], options: Sequence[str]) -> bool:
    """After working, the letter is all but certain, and its probability says nothing of how sure the model was."""
    place = _find_answer(reply, dict(zip(letters, options, strict=True)))
    return len(_WORD.findall(reply[:place])) > _LONGEST_LEAD_IN


def option_probabilities(
    tokens: Sequence[ScoredToken], letters: Sequence[str], options: Sequence[str]
) -> tuple[float, ...] | None:
    """The probability of each letter where the reply gives its answer, or None if that is in doubt."""
    texts = [token.text.translate(_WORD_START_MARKS) for token in tokens]
    place = _find_answer("".join(texts), dict(zip(letters, options, strict=True)))
    if place is None:
        return None
    token = tokens[bisect_right(list(accumulate(map(len, texts))), place)]
    if _bare(token.text) not in letters:
        return None
    mass = dict.fromkeys(letters, 0.0)
    for text, logprob in token.rivals:
        if _bare(text) in mass and not math.isnan(logprob):
            mass[_bare(text)] += math.exp(min(logprob, 0.0))
    total = sum(mass.values())
    return tuple(share / total for share in mass.values()) if total >= _LEAST_MASS else None


def _bare(token: str) -> str:
    return _DECORATION.sub("", token.translate(_WORD_START_MARKS)).upper()


def _find_answer(reply: str, options: dict[str, str]) -> int | None:
    """The index of the answer's letter. A reply that goes on to weigh other letters has none."""
    for noise in (_REASONING, _SPECIAL_TOKEN):
        reply = noise.sub(lambda found: " " * len(found[0]), reply)
    found = _ALONE.match(reply) or next(reversed(list(_DECLARED.finditer(reply))), None) or _LEADING.match(reply)
    if found is None:
        return None
    place = found.start(found.lastindex or 0)
    letter = reply[place].upper()
    if letter not in options:
        return None
    rest = reply[place + 1 :].replace(options[letter], "", 1)
    sentence = re.split(r"[.\n]", reply[:place])[-1] + re.split(r"[.\n]", rest)[0]
    if _NEGATION.search(sentence) or any(other != letter and other in options for other in re.findall(_CAPITAL, rest)):
        return None
    return place
