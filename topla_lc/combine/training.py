"""Trains TOPLA-Weighted with Adam, and stops on validation rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from topla_lc.ballot import Floats
from topla_lc.combine.weighted import Bools, ToplaWeighted, loss_and_gradients, xavier_layers

MAX_EPOCHS = 200
_PATIENCE = 20
_LEARNING_RATE = 3e-3
_MEMBERS_MISSING_IN = 0.25


class Rows(NamedTuple):
    """Rows whose right answer is among the candidates."""

    shares: Floats
    """(rows, members, width)"""
    real: Bools
    """(rows, width)"""
    right: Bools
    """(rows, width)"""


def without_some_members(rows: Rows, is_open: bool, rng: np.random.Generator) -> Rows:
    """The rows as they would be with some members down in a quarter of them: mostly one, never all."""
    count, members, _ = rows.shares.shape
    down = rng.geometric(0.6, (count, 1)).clip(max=members - 1) * (rng.random((count, 1)) < _MEMBERS_MISSING_IN)
    present = np.argsort(rng.random((count, members)), axis=1) >= down
    shares, real, right = rows.shares * present[:, :, None], rows.real, rows.right
    if is_open:  # The solution set would have come from the members left.
        totals = shares.sum(axis=1)
        order = np.argsort(-totals.round(9), axis=1, kind="stable")
        shares = np.take_along_axis(shares, order[:, None, :], axis=2)
        real = np.take_along_axis(totals > 0, order, axis=1)
        right = np.take_along_axis(right, order, axis=1) & real
    usable = right.any(axis=1)
    return Rows(shares[usable], real[usable], right[usable])


def train_weighted(
    training: Rows, validation: Rows, is_open: bool, rng: np.random.Generator, on_epoch: Callable[[], None]
) -> ToplaWeighted:
    """The network of the epoch with the lowest validation loss."""
    count, members, width = training.shares.shape
    layers = xavier_layers(members * width, width, rng)
    optimiser = _Adam(layers)
    # Small sets get small batches, or 200 epochs would be too few steps.
    batch = int(np.clip(count // 16, 4, 128))
    best, best_loss, flat = layers, np.inf, 0
    for _ in range(MAX_EPOCHS):
        shares, real, right = without_some_members(training, is_open, rng)
        order = rng.permutation(len(shares))
        for start in range(0, len(order), batch):
            taken = order[start : start + batch]
            optimiser.step(
                loss_and_gradients(layers, shares[taken].reshape(len(taken), -1), real[taken], right[taken])[1]
            )
        inputs = validation.shares.reshape(len(validation.shares), -1)
        loss = loss_and_gradients(layers, inputs, validation.real, validation.right)[0]
        flat += 1
        if loss < best_loss:
            best, best_loss, flat = [layer.copy() for layer in layers], loss, 0
        on_epoch()
        if flat >= _PATIENCE:
            break
    return ToplaWeighted(best)


class _Adam:
    def __init__(self, layers: list[Floats]) -> None:
        self._layers = layers
        self._means = [np.zeros_like(layer) for layer in layers]
        self._squares = [np.zeros_like(layer) for layer in layers]
        self._steps = 0

    def step(self, gradients: list[Floats]) -> None:
        self._steps += 1
        rate = _LEARNING_RATE * np.sqrt(1 - 0.999**self._steps) / (1 - 0.9**self._steps)
        for layer, mean, square, gradient in zip(self._layers, self._means, self._squares, gradients, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.001 * (gradient * gradient - square)
            layer -= rate * mean / (np.sqrt(square) + 1e-8)
