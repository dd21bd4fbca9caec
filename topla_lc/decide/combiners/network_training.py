"""Trains TOPLA-Weighted with Adam, and stops on validation rows."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from topla_lc._util.arrays import Floats
from topla_lc.data.ballot_table import Table
from topla_lc.decide.combiners.network import ToplaWeighted, concatenated, loss_and_gradients, xavier_layers

MAX_EPOCHS = 200
_PATIENCE = 20
_LEARNING_RATE = 3e-3
_MEMBERS_MISSING_IN = 0.25


def without_some_members(table: Table, rng: np.random.Generator) -> Table:
    """The rows as they would be with some members down in a quarter of them: mostly one, never all."""
    count, width, members = table.shares.shape
    down = rng.geometric(0.6, (count, 1)).clip(max=members - 1) * (rng.random((count, 1)) < _MEMBERS_MISSING_IN)
    present = np.argsort(rng.random((count, members)), axis=1) >= down
    thinned = replace(table, shares=table.shares * present[:, None, :])
    return thinned.team(range(members)).in_falling_order(width).teachable()


def train_weighted(
    training: Table, validation: Table, rng: np.random.Generator, on_epoch: Callable[[], None]
) -> ToplaWeighted:
    """The network of the epoch with the lowest validation loss. Every row must have its right answer in view."""
    count, width, members = training.shares.shape
    layers = xavier_layers(members * width, width, rng)
    optimiser = _Adam(layers)
    # Small sets get small batches, or 200 epochs would be too few steps.
    batch = int(np.clip(count // 16, 4, 128))
    best, best_loss, flat = layers, np.inf, 0
    for _ in range(MAX_EPOCHS):
        rows = without_some_members(training, rng)
        inputs, order = concatenated(rows.shares), rng.permutation(len(rows))
        for start in range(0, len(order), batch):
            taken = order[start : start + batch]
            optimiser.step(loss_and_gradients(layers, inputs[taken], rows.real[taken], rows.right[taken])[1])
        loss = loss_and_gradients(layers, concatenated(validation.shares), validation.real, validation.right)[0]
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
