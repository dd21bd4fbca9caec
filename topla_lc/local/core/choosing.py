"""Chooses a fusion's models, floor and kernel by next-word accuracy, and scores the choice on other rows."""

from collections.abc import Sequence
from itertools import combinations, product
from typing import Any, NamedTuple, get_args

import numpy as np

from topla_lc._util import Floats, Ints, progress_bar
from topla_lc.errors import UsageError
from topla_lc.local.core.engine import load_pool
from topla_lc.local.core.passages import Passage
from topla_lc.local.core.settings import PER_MODEL, FusionMethod, FusionSettings, KernelName, model_names, per_model
from topla_lc.local.core.trials import Candidate, Trials

FLOORS = (0.35, 0.5, 0.65, 0.8)
FEWEST_ROWS = 10
_TEST_SHARE = 0.3
_MOST_IN_A_SUBSET = 3


class Tally(NamedTuple):
    candidates: list[Candidate]
    right: Floats
    """(candidates, rows): the words that each writes. The passages of a group make one row."""
    words: Floats
    """(rows,)."""

    def of(self, rows: Ints) -> "Tally":
        return Tally(self.candidates, self.right[:, rows], self.words[rows])

    def accuracy(self, candidate: int) -> float:
        return float(self.right[candidate].sum() / self.words.sum())


def tally_of(settings: FusionSettings, passages: Sequence[Passage], keep_main: bool, progress: bool) -> Tally:
    groups = {group: number for number, group in enumerate(dict.fromkeys(passage.group for passage in passages))}
    if len(groups) < FEWEST_ROWS:
        raise UsageError(
            f"a fusion needs at least {FEWEST_ROWS} different rows, groups or texts to fit on, and there are "
            f"{len(groups)}; split a long text into paragraphs"
        )
    candidates = candidates_for(1 + len(settings.assistants), settings, keep_main)
    trials = Trials(load_pool(settings), settings.alignment, candidates, settings.stop or ())
    for passage in passages:
        trials.check(passage)
    right, words = np.zeros((len(candidates), len(groups))), np.zeros(len(groups))
    with progress_bar("Reading", len(passages), progress) as step:
        for passage in passages:
            hits = trials.hits(passage)
            right[:, groups[passage.group]] += hits.sum(1)
            words[groups[passage.group]] += hits.shape[1]
            step()
    return Tally(candidates, right, words)


def fitted_from(settings: FusionSettings, tally: Tally, seed: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings to change, and the report."""
    names, candidates, rows = [settings.main, *settings.assistants], tally.candidates, len(tally.words)
    test, training = map(tally.of, np.split(np.random.default_rng(seed).permutation(rows), [round(_TEST_SHARE * rows)]))
    chosen, best_alone = choose(training)
    models, method = candidates[chosen]
    choice = {"main": names[models[0]], "assistants": [names[model] for model in models[1:]]}
    choice |= method.model_dump(include={"kernel", "main_weight_floor"})
    gain, low, high = paired_gain(test.right[chosen], test.right[best_alone], test.words)
    report = {
        **choice,
        "accuracy": test.accuracy(chosen),
        "best_model": names[candidates[best_alone].models[0]],
        "gain": gain,
        "gain_interval": [low, high],
        "alone": {
            names[one.models[0]]: test.accuracy(i) for i, one in enumerate(candidates[:-1]) if len(one.models) == 1
        },
        "unfitted": test.accuracy([one.models for one in candidates].index(candidates[-1].models)),
        "plain_average": test.accuracy(-1),
        "training_rows": len(training.words),
        "test_rows": len(test.words),
        "test_words": int(test.words.sum()),
    }
    kept = {model_names(settings)[model] for model in models}
    by_name = [setting for setting in PER_MODEL if isinstance(getattr(settings, setting), dict)]
    pruned = {key: {name: own for name, own in per_model(settings, key).items() if name in kept} for key in by_name}
    return choice | pruned, report


def candidates_for(size: int, settings: FusionMethod, keep_main: bool) -> list[Candidate]:
    """Smaller teams and the user's own settings come first, and so win ties. The last is never chosen."""
    own = FusionMethod(**settings.model_dump(include=set(FusionMethod.model_fields)))
    grid = product(dict.fromkeys([own.kernel, *get_args(KernelName)]), dict.fromkeys([own.main_weight_floor, *FLOORS]))
    methods = [own.model_copy(update={"kernel": kernel, "main_weight_floor": floor}) for kernel, floor in grid]
    return [
        *(
            Candidate((main, *assistants), method)
            for count in sorted({*range(_MOST_IN_A_SUBSET + 1), size - 1})
            for main in range(1 if keep_main else size)
            for assistants in combinations([model for model in range(size) if model != main], count)
            for method in (methods if count else [own])
        ),
        Candidate(tuple(range(size)), own.model_copy(update={"consistency": "none"})),
    ]


def choose(tally: Tally) -> tuple[int, int]:
    """The candidate to use, and the best single model.

    Assistants cost time, and the best of many fusions is flattered by chance. So it must win beyond noise.
    """
    candidates, right, words = tally
    totals = right[:-1].sum(1)
    alone = int(np.where([len(one.models) == 1 for one in candidates[:-1]], totals, -1).argmax())
    best = int(totals.argmax())
    return best if paired_gain(right[best], right[alone], words)[1] > 0 else alone, alone


def paired_gain(right: Floats, other: Floats, words: Floats) -> tuple[float, float, float]:
    """The difference in accuracy over all words, and its 95% interval. All three arguments are (rows,).

    The words of a row are not independent, so this is a ratio estimator's interval over rows.
    """
    from scipy.stats import t

    gaps, rows = right - other, len(words)
    gain = float(gaps.sum() / words.sum())
    reach = float(t.ppf(0.975, rows - 1) * np.sqrt(rows * np.var(gaps - gain * words, ddof=1)) / words.sum())
    return gain, gain - reach, gain + reach
