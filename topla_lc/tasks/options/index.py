"""Looks an option up by its letter or by its text."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from string import ascii_uppercase

from topla_lc.tasks.maths.latex import ascii_maths, without_fonts
from topla_lc.tasks.maths.numerals import in_digits
from topla_lc.tasks.prose.sentences import without_markdown

LETTERS = (*ascii_uppercase, *(first + second for first in ascii_uppercase for second in ascii_uppercase))
_DECORATION_CHARS = 100
_ARTICLES = ("a", "an", "the")
# Signs that tell options apart (C++, -5, x < 0, 3/4) are tokens. Punctuation, hyphens and underscores are not.
_TOKEN = re.compile(
    r"(?P<number>(?:(?<![\w)])-)?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?<![\w.])(?=\.\d))(?:\.\d+)?)"
    r"|[\u3040-\u30ff\u4e00-\u9fff]|[^\W\d_\u3040-\u30ff\u4e00-\u9fff]+(?:'[a-z]+)?(?:[+#]+|-(?![\w-]))?"
    r"|(?<= )-(?= \w\b)|[^\w\s.,;:!?\"'“”‘’()\[\]{}*$\\`—。，-]"
)
_OUT_OF = re.compile(
    r"(?<=[\d*])(?: stars?| points?)?(?: ?/ ?| (\()?(?:out )?of )(?P<top>\d+)\b(?(1)\))"
    r"|\b[Oo]n a (?:scale (?:of|from) )?\d+(?: to |-)(?P<end>\d+)\b(?: scale)?"
)

Words = tuple[str, ...]


def plain(text: str) -> str:
    """Removes markdown, LaTeX fonts, spacing and delimiters."""
    text = ascii_maths(without_markdown(text))
    if "\\" in text:
        text = re.sub(r"\\[,;:! ]|\\q?quad|\\[()\[\]]|\\left|\\right|~", " ", without_fonts(text))
        text = re.sub(r"\\frac\{(\d+)\}\{(\d+)\}", r"\1/\2", text.replace("\\dfrac", "\\frac"))
    return re.sub(r"[^\S\n]+", " ", text).replace("-$", "$-").strip()


class OptionIndex:
    """Finds an option's position. The tables are built on first use, because most answers are bare letters."""

    def __init__(self, options: Sequence[str]) -> None:
        self.options = options
        self.by_letter = {letter: position for position, letter in enumerate(LETTERS[: len(options)])}

    def by_text(self, value: str) -> int | None:
        """The option with this text, trying exact matches before looser ones. None unless exactly one matches."""
        if value in self.options:
            return self.options.index(value)
        for fold in (str.split, lambda text: text.casefold().split()):
            wanted = fold(value)
            if found := [position for position, option in enumerate(self.options) if fold(option) == wanted]:
                return found[0] if len(found) == 1 else None
        if len(value) > 2 * max(map(len, self.options)) + _DECORATION_CHARS:
            return None
        text = plain(value)
        return self._one_of(self._by_words.get(_words(text), []), text)

    def without_top_mark(self, text: str) -> str:
        """Where the options are the marks of a scale, "4/5" and "4 out of 5" name only the 4."""
        if not all(map(str.isdecimal, self.options)):
            return text
        top = max(self.options, key=lambda mark: (len(mark), mark))
        # A mark on another scale is spoilt, so that it names no option.
        return _OUT_OF.sub(lambda found: "" if top in (found["top"], found["end"]) else ".01", text)

    def occurrences(self, text: str) -> Iterator[tuple[int, int, int | None]]:
        """Yields the start, end and option of each match, preferring long ones. The option is None if ambiguous."""
        tokens = list(_TOKEN.finditer(text))
        words = tuple(map(_word, tokens))
        first = 0
        while first < len(words):
            for length in self._lengths.get(words[first], ()):
                if first + length <= len(words) and (found := self._by_words.get(words[first : first + length])):
                    start, end = tokens[first].start(), tokens[first + length - 1].end()
                    yield start, end, self._one_of(found, text[max(0, start - 2) : end + 2])
                    first += length - 1
                    break
            first += 1

    def _one_of(self, positions: list[int], written: str) -> int | None:
        if len(positions) > 1:
            written = written.replace(" ", "")
            positions = [
                position for position in positions if plain(self.options[position]).replace(" ", "") in written
            ]
        return positions[0] if len(positions) == 1 else None

    @cached_property
    def _by_words(self) -> dict[Words, list[int]]:
        whole: dict[Words, list[int]] = defaultdict(list)
        without_article: dict[Words, list[int]] = defaultdict(list)
        for position, option in enumerate(self.options):
            if words := _words(plain(option)):
                whole[words].append(position)
                if len(words) > 1 and words[0] in _ARTICLES and words[1] not in ("and", "or", "only", "is"):
                    without_article[words[1:]].append(position)
        return {**without_article, **whole}

    @cached_property
    def _lengths(self) -> dict[str, list[int]]:
        lengths: dict[str, set[int]] = defaultdict(set)
        for words in self._by_words:
            lengths[words[0]].add(len(words))
        return {first: sorted(found, reverse=True) for first, found in lengths.items()}


def _words(text: str) -> Words:
    return tuple(map(_word, _TOKEN.finditer(text)))


def _word(token: re.Match[str]) -> str:
    number = in_digits(token[0]) if token["number"] and not re.match(r"0\d", token[0]) else None
    return number or token[0].casefold()
