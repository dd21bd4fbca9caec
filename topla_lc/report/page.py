"""Fills the page's template, and writes it."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from topla_lc._util import replacing
from topla_lc.errors import StorageError, UsageError, one_line
from topla_lc.fitting.examples import Example
from topla_lc.fitting.scores import Fold
from topla_lc.pipeline.state import EnsembleState
from topla_lc.report.breakdown import breakdown_of
from topla_lc.report.charts import (
    calibration_chart,
    cost_chart,
    coverage_chart,
    growth_chart,
    teams_chart,
    teams_weighed,
)
from topla_lc.report.disagreements import disagreements_of, failures_of
from topla_lc.report.findings import (
    LONGEST_NAME,
    counted,
    dollars,
    findings,
    per_thousand,
    percent,
    shortened,
    showable,
)
from topla_lc.report.frontier import about_the_frontier, accuracy_title, asking_order
from topla_lc.report.study import Study
from topla_lc.report.terms import OBJECT_SCORES, plain_figures, two_places, what_is_scored
from topla_lc.report.verdict import conclusion_of
from topla_lc.tasks.text_scores import TITLES

_TEMPLATES = Environment(
    loader=PackageLoader("topla_lc.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(percent=percent, dollars=dollars, shortened=shortened, counted=counted)
_TEMPLATES.filters.update(per_thousand=per_thousand, asking_order=asking_order)


def write_page(
    path: Path, examples: Sequence[Example], state: EnsembleState, report: Mapping[str, Any], folds: Sequence[Fold] = ()
) -> None:
    """`examples` are the unseen rows that `report` scores: after cross-validation, those of all the `folds`.

    The file is written whole or not at all.
    """
    save_page(path, render(examples, state, report, folds))


def save_page(path: Path, page: str) -> None:
    try:
        with replacing(path) as temporary:
            temporary.write_bytes(page.encode())
    except OSError as error:
        raise StorageError(one_line(f"cannot write the report to {path}: {error.strerror}", limit=1000)) from None


def check_page_path(path: Path) -> Path:
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise UsageError(f"the report is a web page: name an .html file, not {path}")
    if not path.parent.is_dir():
        raise UsageError(f"cannot write {path}: there is no folder {path.parent}")
    return path


def render(
    examples: Sequence[Example], state: EnsembleState, report: Mapping[str, Any], folds: Sequence[Fold] = ()
) -> str:
    shared = {
        "report": report,
        "task": state.spec.name,
        "findings": [_with_short_names(sentence, state) for sentence in findings(report)],
    }
    if "estimates" in report:
        return filled_template("estimates.html", **shared)
    study = Study(examples, state, report, folds)
    return filled_template(
        "scores.html",
        **shared,
        study=study,
        conclusion=conclusion_of(study),
        breakdown=breakdown_of(report),
        what_is_scored=what_is_scored(report),
        object_scores=OBJECT_SCORES if study.scores_fields else {},
        plain_figures=plain_figures(report),
        two_places=two_places,
        cost=cost_chart(study),
        about_the_frontier=about_the_frontier(report),
        accuracy_title=accuracy_title(report),
        teams=teams_chart(study),
        teams_weighed=teams_weighed(study),
        disagreements=disagreements_of(study),
        **({"text_scores": TITLES} if study.is_free_text else _of_right_and_wrong(study)),
    )


def filled_template(name: str, /, **values: Any) -> str:
    style = _TEMPLATES.get_template("style.css").render()
    # The page's policy allows this one style sheet, and nothing else at all.
    style_hash = b64encode(sha256(style.encode()).digest()).decode()
    return showable(_TEMPLATES.get_template(name).render(values, style=style, style_hash=style_hash))


def _of_right_and_wrong(study: Study) -> dict[str, Any]:
    return {
        "failures": failures_of(study),
        "coverage": coverage_chart(study),
        "calibration": calibration_chart(study),
        "growth": growth_chart(study),
    }


def _with_short_names(sentence: str, state: EnsembleState) -> str:
    for name in sorted(state.pool, key=len, reverse=True):
        if len(name) > LONGEST_NAME:
            sentence = sentence.replace(name, shortened(name))
    return sentence
