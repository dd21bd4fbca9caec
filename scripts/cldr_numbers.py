"""Writes the scale words, number signs and names of units that the number task knows: python -m scripts.cldr_numbers

They come from Unicode's CLDR through Babel. Loading every language takes seconds and hundreds of megabytes, so it is
done here and not while replies are read.
"""

import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from babel import Locale, localedata
from babel.core import get_cldr_version, get_global

TABLE = Path(__file__).parents[1] / "topla_lc/tasks/maths/cldr.json"
ENGLISH = ("en", "en_GB", "en_IN")
CASES = (str.lower, str.title, str.upper)
SIGNS = {"decimal": ".", "group": "'", "percentSign": "%"}
ALSO_ENGLISH = ("bi", "bil", "bill", "billions", "bio", "bln", "ma", "mill", "ming", "Mr", "tri", "tril")
"""In an English reply these are other words, or other amounts."""
INFORMAL = ("grand", "hundert", "lac", "lacs", "ngàn", "thou", "tỉ", "trn", "vạn", "백", "십")
"""Scale words that CLDR lacks. A number that has one casts no vote."""
UNIT_LANGUAGES = "ar de es fr hi it ja ko nl pl pt ru sv tr uk zh zh_Hant"
UNITS = "(?:kilo|centi|milli|micro)?(?:meter|gram|liter)|second|minute|hour|day|week|month|year|percent|degree"
UNSURE = {(None, None)}
Meanings = dict[str, set[tuple[int | None, str | None]]]
"""For each word, its factors, each with the decimal sign of a language that uses it so."""


def leaves(tree: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        yield from leaves(value) if isinstance(value, Mapping) else [(key, value)]


def plain(pattern: str) -> str:
    return re.sub("['\u061c\u200e\u200f]", "", unicodedata.normalize("NFKC", pattern))


def scale_words(locales: list[Locale]) -> Meanings:
    """Only words of one or two letters keep their case."""
    words: Meanings = defaultdict(set)
    for locale in locales:
        for magnitude, form in leaves(locale.compact_decimal_formats):
            if found := re.fullmatch(r"(0+) ?([^\W\d][^;]*)", plain(form.pattern)):
                word = found[2].lower() if len(found[2]) > 2 else found[2]
                words[word].add((int(magnitude) * 10 // 10 ** len(found[1]), locale.number_symbols["latn"]["decimal"]))
    return words


def unit_words(locales: list[Locale], kind: str = "") -> set[str]:
    units = (forms for one in locales for name, forms in one._data["unit_patterns"].items() if name.startswith(kind))
    words = {plain(form[3:]).strip() for forms in units for _, form in leaves(forms) if str(form).startswith("{0}")}
    return set(filter(str.isalpha, words))


def unit_names() -> dict[str, str]:
    """The English name of each. A short word in plain letters is too easily an English noun, as "tag" and "ore" are."""
    names = defaultdict(set)
    for language in UNIT_LANGUAGES.split():
        for unit, forms in Locale.parse(language)._data["unit_patterns"].items():
            if re.fullmatch(UNITS, name := unit.partition("-")[2]):
                for _, form in leaves(forms):
                    word = plain(str(form)).removeprefix("{0}").strip().lower()
                    if word.isalpha() and len(word) > (0 if word > "\u2e80" else 1 if word > "\u0400" else 3):
                        names[word].add(name)
    return {word: meant.pop() for word, meant in sorted(names.items()) if len(meant) == 1}


def foreign_words(locales: list[Locale], english: list[Locale]) -> Meanings:
    """A country's official language goes before the others, whose shortest words are too easily something else."""
    spoken = (one for territory in get_global("territory_languages").values() for one in territory.items())
    names = {name for name, facts in spoken if facts["official_status"] in ("official", "de_facto_official")}
    words = {word: meant for word, meant in scale_words(locales).items() if len(word) > 2 and "." not in word}
    words |= scale_words([locale for locale in locales if str(locale) in names])
    for word in [word for word in words if word.endswith(".")]:  # The full stop may be left out, or be the sentence's.
        words[word] = words[word] | words.setdefault(word[:-1], words[word])
    units = unit_words(english, "length-mile") | unit_words(english, "duration-minute")
    return {
        word: meant | UNSURE if word.rstrip(".") in ALSO_ENGLISH or word.isupper() else meant
        for word, meant in words.items()
        if word.rstrip(".") not in units and (len(word.rstrip(".")) > 1 or word > "\u2e80")
    }


def han_words(chinese: list[Locale]) -> Meanings:
    """CLDR has no word below a thousand. A unit may start like a scale word: `3千米` is 3 km."""
    values = {chr(code): unicodedata.numeric(chr(code), 0) for code in range(0x4E00, 0xA000)}
    words = {word: {(int(value), ".")} for word, value in values.items() if value in (10, 100, 1000)}
    starts = (*words, *(word for word in scale_words(chinese) if not word.isascii()))
    metric = unit_words(chinese, "length-meter")
    units = unit_words(chinese) | {start + unit for start in words if values[start] == 1000 for unit in metric}
    return words | {unit: {(1, ".")} for unit in units if unit.startswith(starts)}


def settled(words: Meanings) -> dict[str, list[Any]]:
    """Each word's factor and decimal sign, or null where languages differ."""
    return {
        word: [values[0] if len(set(values)) == 1 else None for values in zip(*meant, strict=True)]
        for word, meant in sorted(words.items())
    }


def number_signs(locales: list[Locale]) -> dict[str, str]:
    meanings = defaultdict(set)
    for role, sign in (one for locale in locales for one in leaves(locale.number_symbols)):
        if role in SIGNS and not plain(sign).isascii():
            meanings[plain(sign)].add(SIGNS[role])
    return {sign: meant.pop() for sign, meant in sorted(meanings.items()) if len(meant) == 1}


def main() -> None:
    locales = [Locale.parse(name) for name in localedata.locale_identifiers()]
    english, chinese = ([Locale.parse(name) for name in names] for names in (ENGLISH, ("zh", "zh_Hant", "ja")))
    in_english = scale_words(english)
    letters = {word.upper(): in_english.pop(word).pop()[0] for word in sorted(in_english) if len(word) == 1}
    in_english |= {case(word): in_english[word] for word in in_english if len(word) == 2 for case in CASES}
    informal = dict.fromkeys(INFORMAL, UNSURE)
    table = {
        "source": f"CLDR {get_cldr_version()}, © Unicode, Inc., under the Unicode License v3: see cldr.LICENSE",
        "signs": number_signs(locales),
        "letters": letters,
        "units": unit_names(),
        "words": settled(foreign_words(locales, english) | han_words(chinese) | in_english | informal),
    }
    TABLE.write_text(json.dumps(table, ensure_ascii=False).replace('], "', '],\n"') + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
