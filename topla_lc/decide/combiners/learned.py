"""The combiners that learn whom to trust."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from topla_lc._util import Bools, Floats
from topla_lc.data import BallotTable
from topla_lc.decide.combiners.linear import VoteShape, VoteWeights, fit_vote_weights, softmax_over
from topla_lc.decide.combiners.network import HIDDEN, concatenated, forward, in_own_order, train_network
from topla_lc.decide.combiners.plain import Combiner, normalised
from topla_lc.errors import UsageError

_AGREEMENT_STEPS = 30
_ROWS_A_LABEL_IS_WORTH = 5.0
_LEAST_AGREEMENT_WEIGHT = 0.05
_VALIDATION_ONE_IN = 5
_WIDEST_SOLUTION_SET = 10


@dataclass(frozen=True)
class WeightedVote(Combiner):
    """A softmax over the candidates of a non-negative weighted sum of the members' shares."""

    kind = "weighted-vote"
    title = "weighted vote"

    shape: VoteShape = VoteShape(penalty=15.0)  # noqa: RUF009
    learned: VoteWeights | None = None

    def fit(self, table: BallotTable) -> Self:
        return replace(self, learned=fit_vote_weights(table, self.shape))

    def scores(self, table: BallotTable) -> Floats:
        assert self.learned is not None
        return self.learned.probabilities(table)

    def tensors(self) -> dict[str, Floats]:
        return self.learned.tensors() if self.learned else {}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Floats]) -> Self:
        return cls(learned=VoteWeights.from_tensors(tensors))


@dataclass(frozen=True, eq=False)
class AgreementVote(Combiner):
    """Learns weights with no gold answers. They are never checked, so a score is a share and not a probability.

    This is Dawid and Skene's expectation-maximisation with one accuracy for each member. It takes members' errors to
    be independent, so models that make the same mistakes are overrated.
    """

    kind = "share-vote"
    title = "vote weighted by agreement"

    weights: Sequence[float] = ()
    accuracies: Sequence[float] = ()
    """Each member's estimate. They are not saved."""

    def fit(self, table: BallotTable, is_labelled: Bools | None = None) -> Self:
        """A row that has a label counts by that, and for more, as it is free of the members' shared mistakes."""
        known = (np.zeros(len(table), bool) if is_labelled is None else is_labelled)[table.has_votes, None]
        table, worth = table.rows(table.has_votes), np.where(known, _ROWS_A_LABEL_IS_WORTH, 1.0)
        if not len(table):
            raise UsageError("no member gave a readable answer on any row; check the task")
        cast = np.einsum("rc,rcm->m", worth * table.real, table.shares)
        wrong_answers = max(1.0, float(table.real.sum(axis=1).mean()) - 1)
        weights = np.ones(len(cast))
        for _ in range(_AGREEMENT_STEPS):
            beliefs = np.where(known, table.credit, softmax_over(table.shares @ weights, table.real))
            hits = np.einsum("rc,rcm->m", worth * beliefs, table.shares)
            weights = np.maximum(np.log(wrong_answers * (hits + 1) / (cast - hits + 1)), _LEAST_AGREEMENT_WEIGHT)
        return replace(
            self, weights=weights.tolist(), accuracies=(hits / np.maximum(worth[:, 0] @ (table.drawn > 0), 1)).tolist()
        )

    def scores(self, table: BallotTable) -> Floats:
        return normalised(table.shares @ np.array(self.weights))

    def tensors(self) -> dict[str, Floats]:
        return {"weights": np.array(self.weights)}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Floats]) -> Self:
        return cls(tensors["weights"].tolist())


@dataclass(frozen=True, eq=False)
class ToplaWeighted(Combiner):
    """The paper's network. With no `width`, it has room for as many candidates as the training rows need."""

    kind = "topla-weighted"
    title = "TOPLA-Weighted"

    width: int | None = None
    seed: int = 0
    layers: Sequence[Floats] = ()
    on_epoch: Callable[[], None] | None = None

    def fit(self, table: BallotTable) -> Self:
        width = self.width or int(np.clip(table.real.sum(axis=1).max(), 2, _WIDEST_SOLUTION_SET))
        is_held = table.folds(_VALIDATION_ONE_IN, np.random.default_rng(self.seed)) == 0
        layers = train_network(table.rows(~is_held), table.rows(is_held), width, self.seed, self.on_epoch)
        return replace(self, width=width, layers=layers, on_epoch=None)

    def scores(self, table: BallotTable) -> Floats:
        shown, order = in_own_order(table, len(self.layers[-1]))
        log_probs, _ = forward(self.layers, concatenated(shown.shares), shown.real | ~table.has_votes[:, None])
        scores = np.zeros(table.real.shape)
        np.put_along_axis(scores, order, np.exp(log_probs[:, : order.shape[1]]), axis=1)
        return scores * table.real

    def tensors(self) -> dict[str, Floats]:
        return {f"layer.{index}": layer for index, layer in enumerate(self.layers)}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Floats]) -> Self:
        layers = [tensors[f"layer.{index}"] for index in range(2 * len(HIDDEN) + 2)]
        return cls(len(layers[-1]), layers=layers)
