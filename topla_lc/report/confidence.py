"""What the ensemble's confidence is good for: coverage against error, and calibration."""

import numpy as np

from topla_lc._util.arrays import Floats
from topla_lc._util.intervals import wilson_interval
from topla_lc.fitting.metrics import coverage_curve, reliability
from topla_lc.report.axis import percent_axis
from topla_lc.report.findings import percent
from topla_lc.report.plot import Chart, Line, Plot, Point
from topla_lc.report.study import Study
from topla_lc.report.wording import counted

# Before this share of the rows, one mistake would set the scale for the whole curve.
_LEAST_COVERAGE = 0.05
_MOST_CORNERS = 200
_WHOLE_SETS = "A set of labels counts as right only if all of it is."


def _confidences(study: Study) -> Floats:
    return np.array([outcome.verdict.confidence for outcome in study.outcomes])


def coverage_chart(study: Study) -> Chart:
    _, coverage, error = coverage_curve(_confidences(study), study.ensemble.right)
    corners = np.unique(np.searchsorted(coverage, np.linspace(_LEAST_COVERAGE, 1, _MOST_CORNERS)))
    curve = [(float(coverage[at]), float(error[at])) for at in corners]
    lines, points = [Line(curve, "curve")], []
    key = {"curve": "surest rows first", "ensemble": "as it is set now", "guide": "error bound"}
    sure = study.report["uncertainty"]
    caption = ["If it answers only where it is surest, how often is it wrong?"]
    if sure["error"] is None:
        caption.append("As it is set now, it answers none of these rows.")
    else:
        now = f"answers {percent(sure['answered'])}% of the rows, and {percent(sure['error'])}% of those wrongly"
        points.append(Point(sure["answered"], sure["error"], "ensemble", f"It {now}"))
        caption.append(f"As it is set now, it {now}.")
    if len(curve) == 1:
        caption.append("Its confidence hardly varies, so there is no curve.")
    if bound := study.report.get("guarantee"):
        lines.append(Line([(0, bound["max_error"]), (1, bound["max_error"])], "guide"))
    errors = [0, *(y for line in lines for _, y in line.path), *(point.y for point in points)]
    plot = Plot(percent_axis("rows answered", [0, 1]), percent_axis("wrong among those", errors), points, lines, key)
    caption += [_WHOLE_SETS * study.scores_overlap, study.sampling_note()]
    return Chart("Coverage against error", " ".join(filter(None, caption)), plot)


def calibration_chart(study: Study) -> Chart:
    points = [
        Point(
            said,
            seen,
            "ensemble",
            f"{counted(rows, 'row')}: {percent(said)}% sure, {percent(seen)}% right",
            str(rows),
            wilson_interval(round(seen * rows), rows),
        )
        for said, seen, rows in reliability(_confidences(study), study.ensemble.right)
    ]
    key = {"ensemble": "rows of like confidence, and how many", "guide": "perfect"}
    axes = percent_axis("confidence", [0, 1]), percent_axis("right", [0, 1])
    caption = [
        "Is it right as often as it says? Below the diagonal it is too sure. Bars are 95% intervals.",
        "This ensemble is not calibrated: its confidence is a share of the vote."
        * (study.state.decider.calibration is None),
        _WHOLE_SETS * study.scores_overlap,
        study.sampling_note(),
    ]
    plot = Plot(*axes, points, [Line([(0, 0), (1, 1)], "guide")], key)
    return Chart("Calibration", " ".join(filter(None, caption)), plot)
