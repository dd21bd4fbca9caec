"""Whether `max_error` holds for fields and for tool calls over resplits, and how much goes to review.

python -m benchmarks.field_bound DATA [sob_documents | rct_numbers | bfcl] [RESPLITS]
"""

import sys
import warnings

import numpy as np

from benchmarks.objects import split
from benchmarks.pools import print_header, print_row
from topla_lc import ChatEnsemble, UsageError

# Each with its rate, and the number of its first members that make the pool.
DATA_SETS = {"sob_documents": (0.25, 5), "rct_numbers": (0.45, 4), "bfcl": (0.1, 5)}


def main() -> None:
    warnings.simplefilter("ignore")
    print_header("Data", "`max_error`", "Refused", "Over the rate", "Mean error", "Highest error", "Answered")
    for name in sys.argv[2:3] or DATA_SETS:
        (rate, members), results, resplits = DATA_SETS[name], [], int(sys.argv[3]) if sys.argv[3:] else 50
        for seed in range(resplits):
            seen, unseen = split(name, seed)
            llm = ChatEnsemble.from_records(seen, models=list(seen[0]["outputs"])[:members])
            try:
                fitted = llm.fit(seen, max_error=rate, seed=seed, progress=False)
            except UsageError as error:
                print(f"resplit {seed}: {error}", file=sys.stderr)
                continue
            sure = fitted.evaluate(unseen, progress=False)["uncertainty"]
            results.append((sure["error"] or 0.0, sure["answered"]))
            print(f"resplit {seed}: {np.round(results[-1], 3)}", file=sys.stderr)
        errors, answered = np.array(results or [(np.nan, np.nan)]).T
        figures = (f"{one:.3f}" for one in (errors.mean(), errors.max(), answered.mean()))
        print_row(f"`{name}`", f"{rate:g}", resplits - len(results), int((errors > rate).sum()), *figures)


if __name__ == "__main__":
    main()
