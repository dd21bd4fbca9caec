"""The rows that a fusion is fitted on, as texts whose words are to be predicted. Nothing here needs torch."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Unpack

import regex
from langchain_core.messages import BaseMessage

from topla_lc.data.conversation import folded
from topla_lc.data.record_files import RowOptions, Source, read_records, warn_of_unused
from topla_lc.data.tables.frames import is_frame
from topla_lc.errors import UsageError

# A run of letters and digits, or any other character. Scripts without spaces count by character.
_LETTER = r"[\w--[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]]"
_WORD = regex.compile(rf"\s*(?:{_LETTER}+|\S)", regex.V1)
_STARTS_WITH_LETTER = regex.compile(_LETTER, regex.V1)
_WORDS_PER_PASSAGE = 200  # This fits in every model's context, and keeps a pass's logits small.


@dataclass(frozen=True)
class Passage:
    where: str
    group: str
    """Passages of one group stay on one side of the split."""
    prompt: Sequence[BaseMessage] | str
    """A conversation, or the first word of a plain text."""
    text: str
    """What follows the prompt."""


def read_passages(source: Source, progress: bool, **reading: Unpack[RowOptions]) -> list[Passage]:
    """From labelled rows, or from a list of texts."""
    if isinstance(source, Iterable) and not isinstance(source, str | Mapping) and not is_frame(source):
        source = list(source)
        if any(isinstance(row, str) for row in source):
            if reading:
                raise UsageError(f"`{min(reading)}` is for labelled rows, and these are plain texts")
            return [passage for number, text in enumerate(source, 1) for passage in _cut(f"text {number}", text)]
    labelled = [
        (record, record.gold[0]) for record in read_records(source, progress=progress, **reading) if record.gold
    ]
    if not labelled:
        raise UsageError("no row has a `gold` reply to learn from; for plain texts, pass a list of strings")
    warn_of_unused(record for record, _ in labelled)
    for record, _ in labelled:
        if record.choices:
            raise record.error("a fusion learns from replies in words: write the `choices` into the question")
    return [Passage(row.where, row.group or row.wording, row.as_messages(), gold) for row, gold in labelled]


def _cut(where: str, text: object) -> Iterator[Passage]:
    if not isinstance(text, str):
        raise UsageError(f"{where} is a {type(text).__name__}: give either plain texts or labelled rows")
    words, group = _WORD.findall(text), folded(text)
    for start in range(0, len(words) - 1, _WORDS_PER_PASSAGE):
        yield Passage(where, group, words[start].lstrip(), "".join(words[start + 1 : start + 1 + _WORDS_PER_PASSAGE]))


def word_ends(text: str) -> list[int]:
    """The offset in bytes after each word."""
    return list(accumulate(len(word.encode()) for word in _WORD.findall(text)))


def lengthens_word(before: bytes, piece: bytes) -> bool:
    """Whether `piece` would carry on the word with which `before` ends."""
    edges = before[-4:].decode(errors="ignore")[-1:], piece.decode(errors="ignore")
    return all(map(_STARTS_WITH_LETTER.match, edges))
