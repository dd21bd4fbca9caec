"""Whether `max_error` holds over resplits of mmlu_pro, how much is answered, and how well calibrated it is.

python -m benchmarks.error_bound DATA [RESPLITS] [adaptive]
"""

import sys

import numpy as np

from benchmarks.pools import Pool, informed, outcomes, print_header, print_row
from topla_lc import UsageError
from topla_lc.fitting.metrics import auroc, calibration_error

MAX_ERROR = 0.15


def main() -> None:
    resplits, adaptive = int(sys.argv[2]) if sys.argv[2:] else 50, "adaptive" in sys.argv[3:]
    pool, rows, refused = Pool("mmlu_pro", "choice", "all 28"), [], 0
    for seed in range(resplits):
        seen, unseen = pool.split(seed)
        try:
            fitted = pool.fit(seen, max_error=MAX_ERROR, adaptive=adaptive, seed=seed)
        except UsageError:
            refused += 1
            continue
        results = outcomes(fitted.decider, informed(fitted, unseen))
        given = [outcome.grade.is_right for outcome in results if not outcome.verdict.objection]
        confidence, right = (
            np.array([o.verdict.confidence for o in results]),
            np.array([o.grade.is_right for o in results]),
        )
        rows.append(
            (
                len(given) / len(results),
                1 - np.mean(given),
                calibration_error(confidence, right),
                auroc(confidence, right),
            )
        )
        print(f"resplit {seed}: {np.round(rows[-1], 3)}", file=sys.stderr)
    table = np.array(rows)
    print_header("", "Mean", "Lowest", "Highest")
    for name, column in zip(("Answered", "Error of those", "Calibration error", "AUROC"), table.T, strict=True):
        print_row(name, *(f"{value:.3f}" for value in (column.mean(), column.min(), column.max())))
    passed = (table[:, 1] > MAX_ERROR).sum()
    print(f"\nThe error passed {MAX_ERROR} in {passed} of {resplits} resplits; {refused} were refused.")


if __name__ == "__main__":
    main()
