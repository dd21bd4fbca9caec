"""The program's votes on calls and objects, with members whose replies are all valid and spelt alike.

Elsewhere these votes were corrected: "4" now votes as 4, and an invalid reply lowers the confidence. Commit 21906c5
ran `python -m tests.released.valid_votes` and wrote the stored results.
"""

import gzip
import json
from unittest.mock import patch

from tests.released import program

NAMES = ("tools", "tools, fitted", "tools, required", "object", "object by field", "object free text")
STORED = program.STORED / "valid_votes.json.gz"


def _order(rng):
    order = {"item": rng.choice(["lamp", "desk lamp"]), "quantity": rng.choice([4, 4, 9])}
    return order | rng.choice([{}, {"note": None}, {"note": " ".join(rng.sample(program.WORDS, 3))}])


def results(name):
    make_calls = program._calls

    def valid_calls(rng, names):
        known = [one for one in names if one != "unknown"]
        return make_calls(rng, known or ["Order"] * name.endswith("required"))

    with patch.object(program, "_order", _order), patch.object(program, "_calls", valid_calls):
        replies = program.live_results(program.live_models()[name])
    for reply in replies if name.endswith("by field") else ():  # No whole object leads, so their order says nothing.
        reply["ensemble"]["distribution"] = dict(sorted(reply["ensemble"]["distribution"].items()))
    if name.endswith("free text"):  # Among notes that tie, any may be chosen.
        return [{key: reply["ensemble"][key] for key in ("status", "confidence", "reason")} for reply in replies]
    return replies


if __name__ == "__main__":
    STORED.write_bytes(gzip.compress(json.dumps({name: results(name) for name in NAMES}).encode(), mtime=0))
