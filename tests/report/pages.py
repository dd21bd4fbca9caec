"""Rows small enough to score on paper, and the report page as its reader sees it."""

import html
import re
import warnings
from xml.etree.ElementTree import fromstring

import numpy as np

from topla_lc import ChatEnsemble, ToplaWarning

# The gold answer is always 1. The plain vote says 1 on all rows but the last, with shares of 1, 1, 1, 2/3, 2/3, 2/3,
# 1/3 (a tie, which goes to a) and 1.
THREE = {"a": "11122112", "b": "11111222", "c": "11111132"}


def spelt_rows(answers, costs=None):
    """From each member's answers: a digit for each row, or a list with a digit for each sample. - is no vote."""
    return [
        {
            "id": f"q{row}",
            "question": f"Question {row}?",
            "gold": "1",
            "outputs": {
                name: {"answers": [None if digit == "-" else digit for digit in digits]}
                | ({"cost": costs[name]} if costs else {})
                for name, digits in zip(answers, given, strict=True)
            },
        }
        for row, given in enumerate(zip(*answers.values(), strict=True))
    ]


def fitted_to_prefer(best, llm, like, **options):
    """Fitted on rows in the form of this one, on which only `best` gives an answer."""
    outputs = {
        name: {"answers": [like["gold"] if name == best else None] * len(own.get("answers") or own["samples"])}
        for name, own in like["outputs"].items()
    }
    rows = [like | {"id": f"t{n}", "question": f"Training {n}?", "outputs": outputs} for n in range(30)]
    with warnings.catch_warnings(action="ignore", category=ToplaWarning):
        return llm.fit(rows, progress=False, **options)


class Pages:
    def __init__(self, path):
        self.path = path

    def of_vote(self, rows, task="number", best=None, **settings):
        """A plain vote, scored on all of the rows. `best` is the member that was best in training."""
        llm = ChatEnsemble.from_records(rows, task=task, **settings)
        return self.of_scoring(fitted_to_prefer(best, llm, rows[0], method="vote") if best else llm, rows)

    def of_one_member(self, rows, best):
        """A team of only `best`, scored on all of the rows."""
        llm = ChatEnsemble.from_records(rows, task="number")
        return self.of_scoring(fitted_to_prefer(best, llm, rows[0], max_models=1), rows)

    def of_scoring(self, llm, rows, **options):
        return Page(self.path, llm.evaluate(rows, report=self.path, progress=False, **options))

    def of_fit(self, rows, task="number", **options):
        fitted = ChatEnsemble.from_records(rows, task=task).fit(rows, report=self.path, progress=False, **options)
        return Page(self.path, fitted.report)


class Page:
    def __init__(self, path, report=None):
        self.report, self.source = report, path.read_text(encoding="utf-8")
        assert not re.search(r"\b(nan|inf|None)\b", self.source)
        self.words = _words(self.source)

    @property
    def verdict(self):
        """Its tone and its headline."""
        tone, headline = re.search(r'class="card verdict (\w+)">\s*<h1>(.*?)</h1>', self.source).groups()
        return tone, _words(headline)

    def part(self, name):
        return _words(self._section(name))

    def chart(self, name):
        return Chart(fromstring(re.search(r'<svg class="plot".*?</svg>', self._section(name), re.S)[0]))

    def _section(self, name):
        return re.search(rf'<section id="{name}".*?</section>', self.source, re.S)[0]


class Chart:
    """Places are read off the axes, in the units of their ticks."""

    def __init__(self, svg):
        self._svg = svg
        ticks = svg.findall("text[@class='tick']")
        across = [(float(one.get("x")), one.text) for one in ticks if one.get("text-anchor") == "middle"]
        heights = [float(grid.get("d").split()[1].partition("H")[0]) for grid in svg.findall("path[@class='grid']")]
        self._axes = across, list(zip(heights, (one.text for one in ticks), strict=False))
        self.x_ticks, self.y_ticks = ([text for _, text in axis] for axis in self._axes)
        self.title = svg.get("aria-label")
        self.labels = [one.text for one in svg.findall("text[@class='label']")]
        self.has_intervals = any("whisker" in one.get("class") for one in svg.findall("path"))

    def points(self, kind):
        marks = (one for one in self._svg.findall("g") if one[1].get("class") == f"mark {kind}")
        return sorted(self._read(re.findall(r"[\d.]+", one.get("transform"))) for one in marks)

    def line(self, kind):
        corners = self._svg.find(f"polyline[@class='line {kind}']").get("points").split()
        return [self._read(corner.split(",")) for corner in corners]

    def _read(self, pixels):
        values = []
        for pixel, ((start, first), *_, (end, last)) in zip(pixels, self._axes, strict=True):
            low, high = (float(text.lstrip("$")) for text in (first, last))
            values.append(low + (high - low) * (float(pixel) - start) / (end - start))
        return tuple(values)


def lie_at(found, *places):
    """As exactly as a drawing can tell."""
    return len(found) == len(places) and np.allclose(found, places, atol=0.05)


def _words(source):
    return " ".join(html.unescape(re.sub(r"<style>.*?</style>|<[^>]*>", " ", source, flags=re.S)).split())
