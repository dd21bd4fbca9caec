"""Reads the unit beside a number, and tells which units may be the same. Nothing is converted."""

import re
from collections.abc import Collection
from typing import NamedTuple

from topla_lc.tasks.maths.latex import tidy
from topla_lc.tasks.maths.numerals import CLDR, is_unit

_PREFIXES = {"p": "pico", "n": "nano", "μ": "micro", "m": "milli", "c": "centi", "d": "deci", "": ""}
_PREFIXES |= {"h": "hecto", "k": "kilo", "M": "mega", "G": "giga", "T": "tera"}
# Each symbol, with the prefixes that it takes and its names.
_METRIC = """
    m pnμmcdk meter metre | g pnμmk gram gramme | L μmcdh liter litre | s nμm second sec | mol pnμm mole | M nμm molar
    | Eq m | W mkMGT watt | Wh kMGT watt-hour | J mkMG joule | cal k calorie | eV kMG electronvolt | N k newton
    | Pa hkMG pascal | V mk volt | A μm ampere amp | Ah m amp-hour | Ω kM ohm | Hz kMG hertz
    | B kMGT byte | bit kMGT bit | bps kMG | Sv μm sievert | Gy mc | F pnμ farad | Bq kMG becquerel"""
# Each symbol, with its other spellings. A plural needs no entry.
_OTHERS = """
    μg mcg ug | μL ul mcl | μm um micron | kg kilo | mL cc | kB KB | kbit Kb | Mbit Mb | Gbit Gb
    | K kelvin | IU | t tonne | ton | mbar millibar | bar | torr | stone | carat | grain | barrel | tablet | capsule
    | nmi | ly lightyear | parsec | AU | Å angstrom | rpm | coulomb | tesla | henry | lux | lumen | BTU | N*m Nm
    | KiB | MiB | GiB | TiB
    | in inch inches | ft foot feet | yd yard | mi mile | acre | ha hectare | lb | oz ounce | floz | pound
    | gal gallon | qt quart | pint | cup | tbsp tablespoon | tsp teaspoon | psi | atm atmosphere | mmHg
    | mi/h mph | km/h kph kmh kmph | mi/gal mpg | knot | ppm | ppb | dB decibel | hp horsepower
    | min minute | h hour hr | day | week wk | month mo | year yr | decade | century centuries
    | am a.m | pm p.m | BC BCE b.c | AD CE a.d | % percent pct | ‰ | pp | bp | rad radian
    | ° degree deg | °C celsius centigrade | °F fahrenheit
    | $ dollar buck | ¢ cent | € euro EUR | £ GBP | pence penny | ¥ | JPY yen 円 | CNY yuan RMB 元 | ₹ rupee INR Rs
    | ₩ KRW | ₽ RUB ruble rouble | USD US$ | CAD C$ CA$ | AUD A$ | NZD NZ$ | HKD HK$ | SGD S$ | BRL R$ | CHF franc
    | peso | MXN | SEK | NOK | DKK | PLN zł | CZK | ZAR | AED | BTC bitcoin"""
_PHRASES = {
    r"per cent\b": "%",
    r"percentage points?": "pp",
    r"basis points?": "bp",
    r"fl(?:uid|\.)? ?(?:oz|ounces?)": "floz",
    r"nautical miles?": "nmi",
    r"light[- ]years?": "ly",
    r"/ ?\((\w+)(?: ?\\cdot ?|[ *])(\w+)\)": r"/\1/\2",
    r"metric tons?": "tonne",
    r"pounds? sterling": "GBP",
    r"U\.?S\.? dollars?": "USD",
    r"Canadian dollars?": "CAD",
    r"Australian dollars?": "AUD",
    r"(?<=watt) (?=hour)": "-",
    r"mm Hg": "mmHg",
    r'^"$': "in",
    r"^'$": "ft",
    r"\\Omega": "Ω",
    r"\^\{?\\circ\}?": "°",
    r"(?:°|\bdeg(?:rees?)?|\bgrad(?:os)?) ?(?:C|celsius|centigrade)\b": "°C",
    r"(?:°|\bdeg(?:rees?)?|\bgrad(?:os)?) ?(?:F|fahrenheit)\b": "°F",
}
_VAGUER = {"°C": "°", "°F": "°", "lb": "pound", "£": "pound", "floz": "oz", "t": "ton", "JPY": "¥", "CNY": "¥"}
_VAGUER |= dict.fromkeys(("USD", "CAD", "AUD", "NZD", "HKD", "SGD"), "$") | {"pp": "%", "MXN": "peso"}
_PERIODS = ("day", "week", "month", "year")
_POWERS = {"square": "^2", "sq": "^2", "cubic": "^3", "cu": "^3"}
_SIGNS = "$€£¥₹₩₽¢"
_MONEY = re.compile(rf"[{_SIGNS}]|[A-Z]{{3}}|pound|pence|peso")
_TERM = re.compile(
    r"[ -]?(?:(?:more|fewer|less|extra|additional|full|whole|total|business|working) )?"
    r"(?:(?P<shape>square|sq|cubic|cu)\.? )?"
    rf"(?P<word>[ap]\.m|b\.c|a\.d|[A-Z]{{0,2}}[{_SIGNS}]|[%‰]|°(?-i:[CF])?|[^\W\d_]+(?:-hours?)?)"
    r"(?:(?:\^\{?|(?<=[mt])(?=[23]\b))(?P<power>-?\d)\}?|(?P<squared> squared))?",
    re.IGNORECASE,
)
_PER = re.compile(r" ?/ ?| (?:per|an?|each|every|pro|par|por) ")
_TIMES = re.compile(r" ?(?:\\cdot|\*) ?| (?=[a-zA-Z]{1,3}\^\{?-)|(?<=[Ng]) (?=[ms]\b)")
_LIKE_A_SYMBOL = re.compile(r"[a-zμ]{1,2}[A-Z][a-zA-Z]{0,3}")
_LEADING_CURRENCY = re.compile(rf"(\b[A-Z]{{1,2}}\$|[{_SIGNS}]|\b[A-Z]{{3}}|\bRs)\.? ?-?(?=[\d.]|\\frac)")
_END_OF_A_VALUE = re.compile(r"(?:[\d})]|\\pi)(?![\d.,]?\d)")
_WITH_UNIT = re.compile(r"(.*(?:[\d})]|\\pi(?! [a-ln-zA-Z]$))) (\S+)")
_NOTHING_BESIDE = re.compile(r"[\d\s.,}`]*")
_LOOK_AHEAD = 60


def _spellings() -> dict[str, str]:
    spellings: dict[str, str] = {}
    for symbol, prefixes, *names in map(str.split, _METRIC.split("|")):
        for prefix in (*prefixes, ""):
            spellings |= dict.fromkeys([prefix + symbol, *(_PREFIXES[prefix] + one for one in names)], prefix + symbol)
    for symbol, *names in map(str.split, _OTHERS.split("|")):
        spellings |= dict.fromkeys([symbol, *names], symbol)
    # Where only the case differs, as in mg and Mg, or MB and Mb, the first that is listed is the usual one.
    folded = {word.lower(): symbol for word, symbol in reversed(spellings.items()) if len(word) > 1 or word == "L"}
    foreign = {word: spellings[name] for word, name in CLDR["units"].items()}
    words_too = {"ad", "pa", "ma", "ah"}
    return foreign | folded | spellings | dict.fromkeys(words_too, "") | {"C": "°C", "F": "°F"}


_SPELLINGS = _spellings()


class Unit(NamedTuple):
    """What a reply leaves unsaid is empty: `18 eggs` has neither part, and `$18` may be `$18 per day`."""

    measure: str = ""
    per: str = ""

    def __str__(self) -> str:
        return f"{self.measure}/{self.per}" if self.per else self.measure

    def may_be(self, other: "Unit") -> bool:
        """Whether it is the other, or says less than the other."""
        return self.measure in ("", other.measure, _VAGUER.get(other.measure)) and self.per in ("", other.per)

    def meanings_among(self, units: Collection["Unit"]) -> frozenset["Unit"]:
        """The most exact of the units that it may be."""
        fitting = [unit for unit in units if self.may_be(unit)]
        return frozenset(unit for unit in fitting if not any(unit != other and unit.may_be(other) for other in fitting))


def unit_of(written: str, before: str = "", after: str = "") -> Unit:
    """The unit of a value as it is written, with the text on either side."""
    if _NOTHING_BESIDE.fullmatch(before[-4:] + written + after[:4]):  # As with most answers, and the rest is slow.
        return Unit()
    if maths := re.fullmatch(r"\$+(.+?)(?<!\\)\$+", written):
        written = maths[1]
    start, *results = re.split(r"=|\\approx", tidy(written))
    result = results[-1] if results else start
    ends = (found.end() for found in _END_OF_A_VALUE.finditer(result))
    own = next((result[end:] for end in ends if is_unit(result[end:]) or result[end:].startswith(" ")), "")
    unit = _leading_unit(own + tidy(f"0{after[:_LOOK_AHEAD]}")[1:])  # As it is tidied after a digit.
    sign = _LEADING_CURRENCY.search(before[-4:] * (not results) + result)
    if sign and _MONEY.fullmatch(currency := _SPELLINGS.get(sign[1], "")):
        return unit if _VAGUER.get(unit.measure) == currency else Unit(currency, unit.per)
    return unit


def with_unit(value: str, unit: Unit) -> str:
    """As `5 mg`. A list or a formula takes no unit."""
    answer = f"{value} {unit}"
    return answer if split_unit(answer)[0] == value and ", " not in value else value


def split_unit(answer: str) -> tuple[str, Unit]:
    """The value and the unit that `with_unit` joined."""
    if (found := _WITH_UNIT.fullmatch(answer)) and str(unit := _leading_unit(found[2])) == found[2]:
        return found[1], unit
    return answer, Unit()


def _leading_unit(text: str) -> Unit:
    if not text:
        return Unit()
    for phrase, symbol in _PHRASES.items():
        text = re.sub(phrase, symbol, text, flags=re.IGNORECASE)
    measure, end = ("", 0) if _PER.match(text) else _term(text, 0)
    per = []
    while (joint := _PER.match(text, end) or _TIMES.match(text, end)) and (term := _term(text, joint.end()))[0]:
        symbol, end = term
        if joint.re is _PER or "^-" in symbol:
            per.append(symbol.replace("^-1", "").replace("^-", "^"))
        else:
            measure += f"*{symbol}"
    measure, *per = "/".join([measure, *per]).replace("/s/s", "/s^2").split("/")
    # A price or a daily amount is often given without its "per". A speed or a dose per kilogram is another unit.
    is_optional = per and (per[-1] in _PERIODS or not measure or _MONEY.fullmatch(measure))
    return Unit("/".join([measure, *per[:-1]]), per[-1]) if is_optional else Unit("/".join([measure, *per]))


def _term(text: str, start: int) -> tuple[str, int]:
    """The symbol of the unit that starts here, and its end. A counted noun has none."""
    found = _TERM.match(text, start)
    if found is None:
        return "", start
    word = found["word"]
    if re.match(r"(?:in|A|am) (?!per\b)\w|[a-zA-Z]['&-]", text[found.start("word") :]):  # "5 in all", "5 t-shirts"
        return "", start
    forms = (word, word.lower(), *[word[:-1], word[:-1].lower()] * (word[-1] in "sS" and len(word) > 2))
    symbol = next((_SPELLINGS[form] for form in forms if form in _SPELLINGS), None)
    if symbol is None:
        symbol = word if _LIKE_A_SYMBOL.fullmatch(word) else ""
    power = _POWERS.get((found["shape"] or "").lower()) or ("^2" if found["squared"] else "")
    return symbol and symbol + (f"^{found['power']}" if found["power"] else power), found.end()
