"""Fills in the few costs that recordings lack, so that one gap does not make every price unknown."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from topla_lc.data import Output
from topla_lc.pipeline.case import Case

_MOST_MISSING = 0.2


def estimate_missing_costs(examples: Sequence[Case]) -> list[str]:
    """Each is its member's mean cost for a sample. Returns a note for the report, if there were any."""
    estimated = {}
    for name in dict.fromkeys(name for example in examples for name in example.outputs):
        outputs = {one: one.outputs[name] for one in examples if one.has_reply_of([name])}
        known = [cost / own.calls for own in outputs.values() if (cost := own.usage.cost) is not None]
        if 0 < len(outputs) - len(known) <= _MOST_MISSING * len(outputs):
            estimated[name], usual = len(outputs) - len(known), fmean(known)
            for example, output in outputs.items():
                example.outputs[name] = _priced(output, usual) if output.usage.cost is None else output
    listed = ", ".join(f"{count} of {name}" for name, count in estimated.items())
    return [f"Missing costs were estimated as their member's mean: {listed}."] if estimated else []


def _priced(output: Output, cost: float) -> Output:
    samples = [replace(one, usage=replace(one.usage, cost=cost)) for one in output.samples]
    return replace(output, samples=samples)
