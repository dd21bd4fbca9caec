"""Normalises LaTeX, so that formulas that differ only in typography are spelled alike."""

import re
import unicodedata

from topla_lc.tasks.maths.numerals import FUNCTIONS

_SYMBOLS = str.maketrans(
    {
        **dict.fromkeys("−–‐‑‒", "-"),
        **dict.fromkeys("⁄∕÷", "/"),
        **dict.fromkeys("·⋅", r"\cdot "),
        **dict.fromkeys("°º", r"^\circ "),
        "×": r"\times ",
        "π": r"\pi ",
        "θ": r"\theta ",
        "∞": r"\infty ",
        "√": r"\sqrt ",
        "∛": r"\sqrt[3]",
        "±": r"\pm ",
        "≤": r"\le ",
        "≥": r"\ge ",
        "≠": r"\ne ",
        "≈": r"\approx ",
        "∪": r"\cup ",
        "∈": r"\in ",
        "∅": r"\emptyset ",
        "’": "'",
        **dict.fromkeys("\u061c\u200b\u200e\u200f", ""),
    }
)
_SUPERSCRIPTS = re.compile("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻]+")
_SUBSCRIPTS = re.compile("[₀-₉]+")
_VULGAR_FRACTION = re.compile("[¼-¾⅐-⅞]")
_REPEATING = re.compile(r"(\d\.\d{0,3}?)(\d{1,3}?)\2{2,20}(?:\.\.\.|…|\\l?dots)")
_FONT = re.compile(
    r"\\(?:text(?:bf|it|rm|sf|tt|normal)?|math(?:rm|bf|it|sf)|mbox|operatorname|boldsymbol|bm|boxed|fbox|underline)"
    r" ?\{((?:[^{}]|\{[^{}]*+\})*+)\}"
)
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"(?<=\d)(?<!\b0)(?:\{,\}|,\\!|\\,) ?(?=\d{3}(?!\d))", "'"),
        (r"(?<=\d)\{[,.]\}(?=\d)", "."),
        (r"(?<!\\)\\[()\[\]]|\\(?:left|right)(?:\.|(?![a-zA-Z]))|\\[bB]igg?[lr]?(?![a-zA-Z])", ""),
        (r"\\(?:displaystyle|textstyle|boxed)|\\!", ""),
        (r"(?<!\\)\\(?:[,;: ]|q?quad)|~", " "),
        (r"\\([$%])", r"\1"),
        (r"\\[dtc]frac", r"\\frac"),
        (r"\\[dt]binom", r"\\binom"),
        (r"\\(le|ge|ne)q(?:slant)?", r"\\\1"),
        (r"<=", r"\\le "),
        (r">=", r"\\ge "),
        (r"\\[lr]?vert", "|"),
        (r"\\div(?![a-z])", "/"),
        (r"\\varnothing|\\\{ ?\\\}", r"\\emptyset "),
        (r"\\(?:text)?degree", r"^\\circ "),
        (r"\\bar(?= ?\{?\d)", r"\\overline"),
        (r"\\overline ?(\d)", r"\\overline{\1}"),
        (r"(?<=[\w)])\*\*(?=[\w(])", "^"),
        (r"\\frac ?(\w)", r"\\frac{\1}"),
        (r"(\\frac ?\{[^{}]*+\}) ?(\w)", r"\1{\2}"),
        (r"\\sqrt ?(\d+(?:\.\d+)?|[a-z])", r"\\sqrt{\1}"),
        (r"\s+", " "),
        (r"(?<=\{) | (?=[{}^])|(?<=\^) ", ""),
        (r"(?<=\d) (?=\\frac)", ""),
    ]
]
_BARE_FUNCTION = re.compile(rf"(?<![\\a-zA-Z])({FUNCTIONS})(?![a-zA-Z])")
_IDLE_SPACE = re.compile(r"(?<![a-zA-Z\d]) | (?![a-zA-Z\d])|(?<=\d) (?=[a-zA-Z](?![a-zA-Z]))")


def ascii_maths(text: str) -> str:
    """Rewrites Unicode signs, digits, fractions and powers in ASCII or LaTeX, and `0.333...` with `\\overline`."""
    text = _REPEATING.sub(r"\1\\overline{\2}", text)
    if text.isascii():
        return text
    text = _SUPERSCRIPTS.sub(lambda found: f"^{{{found[0]}}}", text)
    text = _SUBSCRIPTS.sub(lambda found: f"_{{{found[0]}}}", text)
    text = re.sub(r"，(?!\d{3})", ", ", _VULGAR_FRACTION.sub(r" \g<0>", text))
    text = unicodedata.normalize("NFKC", text.translate(_SYMBOLS)).translate(_SYMBOLS)
    return re.sub(r"(?![0-9])\d", lambda digit: str(int(digit[0])), re.sub("  +", " ", text))


def without_fonts(latex: str) -> str:
    """Removes the commands that only change the look: `\\textbf{B}` becomes `B`."""
    for _ in range(3):
        latex = _FONT.sub(r"\1", latex)
    return latex


def tidy(latex: str) -> str:
    """Gives each command one spelling, and removes delimiters, fonts and sizes. Words keep their spaces."""
    latex = ascii_maths(latex)
    if "\\begin" not in latex:  # Outside a matrix, a doubled backslash is JSON's escaping.
        latex = re.sub(r"\\\\+", r"\\", latex)
    latex = re.sub(r"\\mu ?(\\(?:text|mathrm)\{) ?", r"\1μ", latex)
    # Upright text after a value is a unit, even a single letter that would otherwise be a factor.
    latex = re.sub(r"(?<=[\d}])(?=\\(?:text|mathrm|mbox)\{(?![ie]\})[a-zA-Z])", " ", latex)
    latex = without_fonts(latex)
    for pattern, replacement in _REWRITES:
        latex = pattern.sub(replacement, latex)
    latex = latex.strip()
    return latex.strip("$ ") if latex.startswith("$") and latex.endswith("$") else latex


def compact(latex: str) -> str:
    """Removes needless spaces from tidy LaTeX. One follows each comma, so that a list never looks like one number."""
    latex = _BARE_FUNCTION.sub(r"\\\1", re.sub(r"(?<=\d)'(?=\d{3})", "", latex))
    latex = _IDLE_SPACE.sub("", latex).replace(",", ", ")
    return re.sub(r"(?<=\d) (?=\\)|(\\[a-zA-Z]+) (?=\d)", r"\1", latex).strip()


def split_outside_brackets(latex: str, separator: str) -> list[str]:
    """Splits where the pattern matches outside brackets. Any bracket closes any other, as in `[1,2)`."""
    parts, depth, start = [], 0, 0
    for found in re.finditer(rf"(?P<separator>{separator})|(?P<open>[(\[{{]|\\langle)|[)\]}}]|\\rangle", latex):
        if found["separator"] is None:
            depth += 1 if found["open"] else -1
        elif depth == 0:
            parts.append(latex[start : found.start()].strip())
            start = found.end()
    return [*parts, latex[start:].strip()]
