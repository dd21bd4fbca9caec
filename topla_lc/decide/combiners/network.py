"""TOPLA-Weighted: a small network over the members' answer distributions (the paper's equations 3 and 4)."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Self

import numpy as np
from scipy.special import expit, log_softmax

from topla_lc._util.arrays import Bools, Floats
from topla_lc.data.ballot import Ballot
from topla_lc.data.ballot_table import Table
from topla_lc.decide.combiners.base import Combiner

HIDDEN = (100, 100)


def concatenated(shares: Floats) -> Floats:
    """(rows, members * width) from (rows, width, members): the members' distributions side by side."""
    return shares.transpose(0, 2, 1).reshape(len(shares), shares.shape[1] * shares.shape[2])


def xavier_layers(inputs: int, width: int, rng: np.random.Generator) -> list[Floats]:
    """Weights and biases in turn, from the input to the output."""
    layers: list[Floats] = []
    for fan_in, fan_out in pairwise((inputs, *HIDDEN, width)):
        bound = np.sqrt(6 / (fan_in + fan_out))
        layers += [rng.uniform(-bound, bound, (fan_in, fan_out)), np.zeros(fan_out)]
    return layers


def forward(layers: Sequence[Floats], inputs: Floats, real: Bools) -> tuple[Floats, list[Floats]]:
    """Equation 3. Log-probabilities (rows, width) from inputs (rows, members * width), and each layer's input."""
    activations = [inputs]
    for weights, bias in zip(layers[:-2:2], layers[1:-2:2], strict=True):
        activations.append(expit(activations[-1] @ weights + bias))
    logits = activations[-1] @ layers[-2] + layers[-1]
    return log_softmax(np.where(real, logits, -np.inf), axis=1), activations


def loss_and_gradients(
    layers: Sequence[Floats], inputs: Floats, real: Bools, right: Bools
) -> tuple[float, list[Floats]]:
    """Equation 4: the mean cross-entropy of the right candidates (rows, width), and its gradient for each layer."""
    log_probs, activations = forward(layers, inputs, real)
    probs = np.exp(log_probs)
    chance = np.maximum((probs * right).sum(axis=1, keepdims=True), 1e-300)
    error = (probs - probs * right / chance) / len(inputs)
    gradients: list[Floats] = []
    for depth, activation in reversed(list(enumerate(activations))):
        gradients[:0] = [activation.T @ error, error.sum(axis=0)]
        if depth:
            error = (error @ layers[2 * depth].T) * activation * (1 - activation)
    return float(-np.log(chance).mean()), gradients


class ToplaWeighted(Combiner):
    kind = "topla-weighted"
    width: int

    def __init__(self, layers: Sequence[Floats]) -> None:
        self._layers = list(layers)
        self.width = len(layers[-1])

    def support(self, ballot: Ballot) -> Floats:
        count = len(ballot.candidates)
        shares = np.zeros((1, self.width, ballot.shares.shape[1]))
        shares[0, :count] = ballot.shares[: self.width]
        support = np.zeros(count)
        support[: self.width] = np.exp(
            forward(self._layers, concatenated(shares), np.arange(self.width)[None] < count)[0][0, :count]
        )
        return support

    def scores(self, table: Table) -> Floats:
        """(rows, candidates): log-probabilities, in the table's own order."""
        shown, order = table.in_falling_order(self.width), table.falling_order()[:, : self.width]
        log_probs = forward(
            self._layers, concatenated(shown.shares), shown.real | ~shown.real.any(axis=1, keepdims=True)
        )[0]
        scores = np.full(table.real.shape, -1e30)
        np.put_along_axis(scores, order, log_probs[:, : order.shape[1]], axis=1)
        return scores

    def tensors(self) -> dict[str, Floats]:
        return {f"layer.{index}": layer for index, layer in enumerate(self._layers)}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Floats]) -> Self:
        return cls([tensors[f"layer.{index}"] for index in range(2 * len(HIDDEN) + 2)])
