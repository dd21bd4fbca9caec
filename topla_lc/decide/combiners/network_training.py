"""Trains TOPLA-Weighted with Adam, and stops on validation rows."""

from collections.abc import Callable

import numpy as np

from topla_lc._util.arrays import Floats
from topla_lc.data.ballot_table import BallotTable
from topla_lc.decide.combiners.network import NetworkRows, concatenated, in_own_order, loss_and_gradients, xavier_layers
from topla_lc.errors import UsageError

MAX_EPOCHS = 200
_PATIENCE = 20
_LEARNING_RATE = 3e-3
_MEMBERS_MISSING_IN = 0.25


def without_some_members(table: BallotTable, rng: np.random.Generator) -> BallotTable:
    """The rows as they would be with some members down in a quarter of them: mostly one, never all."""
    count, members = table.picks.shape
    down = rng.geometric(0.6, (count, 1)).clip(max=members - 1) * (rng.random((count, 1)) < _MEMBERS_MISSING_IN)
    return table.with_outages(np.argsort(rng.random((count, members)), axis=1) >= down)


def train_network(
    training: BallotTable, validation: BallotTable, width: int, seed: int, on_epoch: Callable[[], None] | None
) -> list[Floats]:
    """The layers of the epoch with the lowest validation loss."""
    training, held, rng = training.teachable(), _teachable(validation, width), np.random.default_rng(seed)
    if not len(_teachable(training, width).shares) or not len(held.shares):
        raise UsageError(
            "too few rows to learn from: on almost none did a member of the team give the gold answer; "
            "check the task and the `gold` column, or add rows"
        )
    layers = xavier_layers(training.picks.shape[1] * width, width, rng)
    optimiser = _Adam(layers)
    # Small sets get small batches, or 200 epochs would be too few steps.
    batch = int(np.clip(len(training) // 16, 4, 128))
    best, best_loss, flat = layers, np.inf, 0
    for _ in range(MAX_EPOCHS):
        rows = _teachable(without_some_members(training, rng), width)
        inputs, order = concatenated(rows.shares), rng.permutation(len(rows.shares))
        for start in range(0, len(order), batch):
            taken = order[start : start + batch]
            optimiser.step(loss_and_gradients(layers, inputs[taken], rows.real[taken], rows.credit[taken])[1])
        loss = loss_and_gradients(layers, concatenated(held.shares), held.real, held.credit)[0]
        flat += 1
        if loss < best_loss:
            best, best_loss, flat = [layer.copy() for layer in layers], loss, 0
        if on_epoch:
            on_epoch()
        if flat >= _PATIENCE:
            break
    return best


def _teachable(table: BallotTable, width: int) -> NetworkRows:
    """The rows with a vote whose right answer is among the first `width` candidates."""
    rows, _ = in_own_order(table, width)
    kept = rows.credit.any(axis=1) & table.has_votes
    return NetworkRows(rows.shares[kept], rows.real[kept], rows.credit[kept])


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
