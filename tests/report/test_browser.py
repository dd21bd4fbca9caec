"""The page as Chromium shows it."""

import os
import shutil

import pytest

from tests.forms import INVOICE, invoice, records
from tests.report.browser import Browser
from tests.report.pages import Pages
from tests.support import number_records

MARKUP = "\"'></title></svg><u id=planted>x</u><script>document.title='ran'</script>{{7*7}}"
NAMES = [MARKUP[:40], "long-" + "W" * 400, "نموذج لغوي كبير", "模型" * 20, "flip\u202eped"]
OVERLAPPING_TEXTS = """
[...document.querySelectorAll('svg.plot')].flatMap(plot => {
  const texts = [...plot.querySelectorAll('text')].map(text => [text.textContent, text.getBoundingClientRect()]);
  const card = plot.parentElement.getBoundingClientRect();
  return texts.flatMap(([name, a], at) => [
    ...(a.left < card.left || a.right > card.right ? [[name, 'the edge']] : []),
    ...texts.slice(at + 1)
      .filter(([, b]) => a.left < b.right && b.left < a.right && a.top + 1 < b.bottom && b.top + 1 < a.bottom)
      .map(([other]) => [name, other]),
  ]);
})
"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None or os.name != "posix":
        if os.environ.get("TOPLA_REQUIRE_BROWSER") == "1":
            pytest.fail("TOPLA_REQUIRE_BROWSER is set, and chromium is not on PATH")
        pytest.skip("needs chromium on PATH")
    browser = Browser(program, tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    awkward = number_records(100, dict.fromkeys(NAMES, 0.6))
    for row in awkward:
        row["id"], row["question"] = MARKUP + row["id"], f"{MARKUP} {row['question']} {'q' * 3000}"
        for place, output in enumerate(row["outputs"].values()):
            output.update(samples=[f"{MARKUP} {'שלום ' * 400}\n\n{output['samples'][0]}"], cost=10.0 ** -(place + 3))
    Pages(folder / "awkward.html").of_fit(awkward, method="paper")
    crowded = number_records(20, {f"provider/some-model-{n}": 0.5 + n / 250 for n in range(100)})
    Pages(folder / "crowded.html").of_vote(crowded)
    invoices = records(
        lambda n, name=None: invoice(n, name) | {NAMES[1]: f"{MARKUP}{name or 'gold'}", MARKUP: n}, 12, schema=INVOICE
    )
    Pages(folder / "objects.html").of_vote(invoices, "object", best="a")
    return folder


def test_markup_in_names_questions_and_replies_stays_text(browser, pages):
    browser.open(pages / "awkward.html", 1100)
    assert browser.value_of("document.querySelectorAll('script, u, #planted').length") == 0
    assert browser.value_of("document.title") == "Ensemble report"
    for selector, text in [("#scores", NAMES[0]), ("#cost svg", NAMES[0]), (".quoted", MARKUP), (".reply", MARKUP)]:
        assert text in browser.value_of(f"document.querySelector('{selector}').textContent")


def test_markup_in_fields_and_their_values_stays_text(browser, pages):
    browser.open(pages / "objects.html", 1100)
    assert browser.value_of("document.querySelectorAll('script, u, #planted').length") == 0
    for selector in ("#breakdown", "#disagreements"):
        assert "<u id=planted>" in browser.value_of(f"document.querySelector('{selector}').textContent")


def test_it_loads_nothing_else_and_its_policy_stops_scripts(browser, pages):
    browser.open(pages / "awkward.html", 1100)
    requested = [event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")]
    assert requested == [(pages / "awkward.html").as_uri()]
    assert browser.seen("Log.entryAdded") == []
    added = "document.body.append(Object.assign(document.createElement('script'), {text: 'document.title = 1'}))"
    assert browser.value_of(f"{added}; document.title") == "Ensemble report"


@pytest.mark.parametrize("width", [360, 1100])
@pytest.mark.parametrize("page", ["awkward.html", "crowded.html", "objects.html"])
def test_it_fits_the_screen_and_no_labels_overlap(browser, pages, page, width):
    browser.open(pages / page, width)
    browser.value_of("document.querySelectorAll('details').forEach(details => details.open = true)")
    assert browser.value_of("document.documentElement.scrollWidth - document.documentElement.clientWidth") == 0
    assert browser.value_of("document.querySelectorAll('svg.plot .label').length") >= 4
    assert browser.value_of(OVERLAPPING_TEXTS) == []


@pytest.mark.parametrize(("scheme", "is_dark"), [("light", False), ("dark", True)])
def test_it_follows_the_colour_scheme(browser, pages, scheme, is_dark):
    browser.open(pages / "crowded.html", 1100, scheme)
    green = "+getComputedStyle(document.querySelector('{}')).{}.match(/\\d+/g)[1]"
    paper = browser.value_of(green.format(".card", "backgroundColor"))
    ink = browser.value_of(green.format(".plot .label", "fill"))
    assert (ink - paper if is_dark else paper - ink) > 150
