"""Reads the topics in a reply: JSON, a list, or a sentence that plainly names them."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice, takewhile
from typing import Any

from topla_lc.tasks.labels import phrases
from topla_lc.tasks.labels.aggregation import Topics
from topla_lc.tasks.labels.names import TopicNames, folded

# Represents "none of them" among the topics found. No real topic has an empty name.
_NO_TOPIC = ""
_FIRST_MASK = 0xF0000
_MASK = re.compile("[\U000f0000-\U000fffff]")
_JOINED_OTHERWISE = re.compile(rf"{_MASK.pattern} (?!and )[^\W\d]{{1,4}} {_MASK.pattern}")
_JSON_START = re.compile(r"(?:^|(?<=[:`>]))[ \t]*(?:json\s*)?(?=[\[{])", re.MULTILINE)
_MOST_JSON_STARTS = 50
_MOST_LEADS = 4
_LONGEST_FREE_TEXT = 20_000


class TopicReader:
    """Reads a reply as a set of topics. The empty set means "none of them", and None means that it is unreadable.

    In free text each topic's name is first masked by one character, so that the commas, colons and negations inside a
    name are not taken for the reply's own.
    """

    def __init__(self, topics: Sequence[str], descriptions: Mapping[str, str], no_topic: str) -> None:
        self._names, self._no_topic = TopicNames(topics), TopicNames([no_topic])
        spellings = {topic: topic for topic in (*topics, no_topic)}
        spellings |= {f"{topic}: {description}": topic for topic, description in descriptions.items()}
        longest_first = sorted(spellings, key=len, reverse=True)
        groups = "|".join(f"({re.escape(spelling)})" for spelling in longest_first)
        self._mention = re.compile(rf"(?<!\w)(?:{groups})(?!\w)", re.IGNORECASE)
        self._unmasked = {_FIRST_MASK + number: spellings[one] for number, one in enumerate(longest_first, 1)}
        self._all_names_length = sum(map(len, spellings))
        self._most_pieces = 1 + max(len(phrases.SEPARATOR.findall(topic)) for topic in topics)

    def read(self, reply: str) -> Topics | None:
        if (listed := self._json_names(reply)) is not None:
            return self.read_names(listed)
        if len(reply) > _LONGEST_FREE_TEXT:
            return None
        text = self._masked(phrases.WRAPPED_ANSWER.sub(_as_marked, reply))
        lines = phrases.EMPHASIS.sub(r"\2", text).splitlines()
        if (marked := _marked_lines(lines)) is not None:
            lines = marked
        return _as_vote(self._in_lists(lines) or self._in_prose(lines))

    def read_cut_off(self, reply: str, one_topic: bool) -> Topics | None:
        """Reads a truncated reply. Its list may be incomplete, so it counts only if other text follows it."""
        if (listed := self._json_names(reply)) is not None:
            return self.read_names(listed)
        opening, gap, rest = self._masked(reply[:_LONGEST_FREE_TEXT]).partition("\n" if one_topic else "\n\n")
        following = rest.strip().splitlines()
        if not gap or any(map(phrases.MARKER.match, following)):
            return None
        # A few words after the gap may be the start of one more name.
        if not one_topic and (len(rest.split()) < 4 or phrases.BULLET.match(rest) or self._in_lists(following[:1])):
            return None
        lines = opening.splitlines()
        return _as_vote(self._in_lists(_marked_lines(lines) or lines))

    def read_names(self, names: Sequence[str]) -> Topics | None:
        """Reads a list of names, and drops those that match no topic."""
        distinct = set(names)
        if sum(map(len, distinct)) > _LONGEST_FREE_TEXT + self._all_names_length:
            return None
        found: list[str | None] = []
        for name in distinct:
            whole = self._named(name)
            found += [whole] if whole is not None else self._in_list(self._masked(name))
        return _as_vote(found) if names else frozenset()

    def read_gold(self, written: str) -> Topics | None:
        """Reads a gold label without correcting misspellings. Returns None unless every name is a topic."""
        if (whole := self._names.exact(written)) is not None:
            return frozenset([whole])
        text = self._masked(written.replace("\n", ";")).strip(" ,;|")
        found = self._pieces(text, lambda name: self._named(name, self._names.exact))
        return None if None in found else _as_vote(found)

    def _masked(self, text: str) -> str:
        text = re.sub(r"[^\S\n]+", " ", _MASK.sub("", text))
        return self._mention.sub(lambda found: chr(_FIRST_MASK + (found.lastindex or 0)), text).replace("’", "'")

    def _named(self, text: str, match: Callable[[str], str | None] | None = None) -> str | None:
        """The topic with this name. A topic that is called "None" takes precedence over "none of them"."""
        name = text.translate(self._unmasked)
        if (topic := self._names.exact(name)) is not None:
            return topic
        if phrases.NO_TOPIC.fullmatch(folded(name)) or self._no_topic.nearest(name):
            return _NO_TOPIC
        return (match or self._names.nearest)(name)

    def _pieces(self, text: str, name_of: Callable[[str], str | None]) -> list[str | None]:
        """Splits a list into topics. A misspelt name may hold a separator, so longer runs of pieces are tried first."""
        parts, found, start = phrases.SEPARATOR.split(text), [], 0
        while start < len(parts):
            ends = range(min(len(parts), start + 2 * self._most_pieces - 1), start, -2)
            runs = ((end, name_of("".join(parts[start:end]))) for end in ends)
            end, topic = next((run for run in runs if run[1] is not None), (start + 1, None))
            found.append(topic)
            start = end + 1
        return found

    def _in_list(self, text: str) -> list[str]:
        """The topics of "A, B and C", which may end in a remark or an exclusion."""
        if (whole := self._named(text)) is not None:
            return [whole]
        text = phrases.EXCLUSION.split(phrases.CONTRAST.split(text)[0])[0]
        text = re.sub(r" \(([^()]*)\)(?=\W*(?:,|;|and\b))", _unless_denied, text)
        names, *remark = phrases.REMARK.split(text, maxsplit=1)
        if (phrases.NEGATION.search(names) or _JOINED_OTHERWISE.search(names)) and self._named(names) is None:
            return []
        found = self._pieces(names, self._named)
        if remark and phrases.DENIAL.search(remark[0]):
            found.pop()
        # In "Sadly, it is about trees and parks" the last word is not an item of a list.
        if found and found[0] is None and len(phrases.SEPARATOR.split(names)[0].split()) > 3:
            return []
        return [topic for topic in found if topic is not None]

    def _in_lists(self, lines: Iterable[str]) -> list[str]:
        found, is_excluded = [], False
        for line in lines:
            item = phrases.TICK.sub("", phrases.BULLET.sub("", line)).strip()
            if item.rstrip("*_ ").endswith(":") and self._named(item) is None:
                is_excluded = bool(phrases.NEGATION.search(item))
            elif item and not is_excluded and not phrases.UNTICKED.match(item):
                first = phrases.SENTENCE_END.split(item, maxsplit=1)[0]
                names = phrases.REMARK.split(first)[0] + " "
                if not phrases.LEADS_TO_TOPICS.search(names) and not phrases.FOLLOWS_TOPICS.search(names):
                    found += self._in_list(first)
        return found

    def _in_prose(self, lines: Iterable[str]) -> list[str]:
        """A topic that is only mentioned in passing is not chosen."""
        sentences = (sentence for line in lines for sentence in phrases.SENTENCE_END.split(line))
        clauses = (clause for sentence in sentences for clause in phrases.CONTRAST.split(sentence))
        return [topic for clause in clauses for topic in self._in_clause(clause)]

    def _in_clause(self, clause: str) -> list[str]:
        for lead in islice(phrases.LEADS_TO_TOPICS.finditer(clause), _MOST_LEADS):
            if phrases.NEGATION.search(clause, 0, lead.end()) or phrases.HEDGE.search(clause, 0, lead.end()):
                break
            if found := self._in_list(phrases.FOLLOWS_TOPICS.sub("", clause[lead.end() :])):
                return found
        ending = phrases.FOLLOWS_TOPICS.search(clause)
        if ending and not phrases.NEGATION.search(clause, 0, ending.start()):
            return self._in_list(clause[: ending.start()])
        return [_NO_TOPIC] if self._named(clause) == _NO_TOPIC else []

    def _json_names(self, reply: str) -> list[str] | None:
        """The names in the reply's last JSON value that holds some."""
        names, read_to = None, 0
        for start in islice(_JSON_START.finditer(reply), _MOST_JSON_STARTS):
            if start.end() < read_to:
                continue
            with suppress(ValueError, RecursionError):
                value, read_to = json.JSONDecoder().raw_decode(reply, start.end())
                if (listed := self._names_in(value)) is not None:
                    names = listed
        return names

    def _names_in(self, value: Any) -> list[str] | None:
        if isinstance(value, list):
            return [_item_name(item) for item in value]
        if not isinstance(value, dict):
            return None if value is None else [str(value)]
        if value and all(isinstance(flag, bool) and self._named(key) for key, flag in value.items()):
            return [key for key, flag in value.items() if flag]
        keys = [key for key in value if phrases.JSON_KEY.fullmatch(key) and not re.match("excl|rej|not|other", key)]
        return self._names_in(value[min(keys, key=len)]) if keys else None


def _item_name(item: Any) -> str:
    if isinstance(item, dict):
        return next((str(item[key]) for key in phrases.JSON_NAME_KEYS if key in item), "")
    return "" if item is None else str(item)


def _as_marked(wrapped: re.Match[str]) -> str:
    return f"\nAnswer:\n{wrapped['tagged'] or wrapped['boxed']}\n\n"


def _unless_denied(aside: re.Match[str]) -> str:
    """Drops a remark in brackets. One such as "(not relevant)" leaves a word, so that its item matches no topic."""
    return " denied" if phrases.DENIAL.search(aside[1]) else ""


def _marked_lines(lines: Sequence[str]) -> list[str] | None:
    """What follows the last "Topics:" or "Answer:": the rest of its line, or else the block below it."""
    marked = {at: marker for at, line in enumerate(lines) if (marker := phrases.MARKER.match(line))}
    if not marked:
        return None
    last = max(marked)
    if not lines[last][marked[last].end() :].strip():
        return "\n".join(lines[last + 1 :]).strip().split("\n\n")[0].splitlines()
    # One "Topic: ..." line after another make one list.
    run = takewhile(lambda at: at in marked and marked[at][0] == marked[last][0], range(last, -1, -1))
    return [lines[at][marked[at].end() :] for at in run]


def _as_vote(found: Iterable[str | None]) -> Topics | None:
    """A reply that names topics and also "none of them" has copied the options, or contradicts itself."""
    names = frozenset(name for name in found if name is not None)
    if _NO_TOPIC in names:
        return frozenset() if len(names) == 1 else None
    return names or None
