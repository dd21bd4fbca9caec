"""TOPLA-Weighted: a small network over the members' answer distributions (the paper's equations 3 and 4)."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, log_softmax

from topla_lc._util.arrays import Bools, Floats, Ints
from topla_lc.data.ballot_table import BallotTable

HIDDEN = (100, 100)


class NetworkRows(NamedTuple):
    shares: Floats
    real: Bools
    credit: Floats


def in_own_order(table: BallotTable, width: int) -> tuple[NetworkRows, Ints]:
    """The candidates in the order of the team's own ballot, cut or padded to `width`, and that order."""
    order = table.own_order()[:, :width]

    def arranged(values: Any) -> Any:
        padded = np.zeros((len(table), width, *values.shape[2:]), values.dtype)
        padded[:, : order.shape[1]] = values[np.arange(len(table))[:, None], order]
        return padded

    return NetworkRows(arranged(table.shares), arranged(table.real), arranged(table.credit)), order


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
    layers: Sequence[Floats], inputs: Floats, real: Bools, right: Floats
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
