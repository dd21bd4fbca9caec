"""Gets a model's next-token logits after any token sequences, reading as few tokens as it can."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from transformers.cache_utils import DynamicLayer

from topla_lc.local.core.kv_cache import RowCache
from topla_lc.local.core.packing import Query, QueryTree, pack, waves
from topla_lc.local.loaded import LoadedModel
from topla_lc.local.prompts import shared_length

# What one more forward pass costs, counted in real tokens and in padding.
_PASS_IN_TOKENS = 40
_PASS_IN_PADDING = 160


class LogitsReader(Protocol):
    passes: int
    can_rewind: bool
    """Whether removing the last tokens from its cache is cheap."""

    def logits(self, queries: Sequence[Query]) -> Tensor:
        """(queries, vocabulary). A row's queries come in the order of its text."""


def make_reader(loaded: LoadedModel, rows: int) -> LogitsReader:
    def beyond(length: int) -> LogitsReader:
        return BatchReader(loaded, rows, length) if loaded.is_attention_only else PlainReader(loaded)

    switch = loaded.rope_switch
    return beyond(0) if switch is None else SwitchingReader(switch, beyond(0), beyond(switch))


class SwitchingReader:
    """For LongRoPE, under which short and long texts can share neither a pass nor a cache."""

    def __init__(self, switch: int, short: LogitsReader, long: LogitsReader) -> None:
        self._switch, self._readers = switch, (short, long)
        self.can_rewind, self.passes = short.can_rewind, 0

    def logits(self, queries: Sequence[Query]) -> Tensor:
        found: dict[int, Tensor] = {}
        for is_long, reader in enumerate(self._readers):
            if own := {i: query for i, query in enumerate(queries) if (len(query[1]) > self._switch) == is_long}:
                found |= zip(own, reader.logits(list(own.values())), strict=True)
        self.passes = sum(reader.passes for reader in self._readers)
        return torch.stack([found[index] for index in range(len(queries))])


class BatchReader:
    """For attention models: rows share passes and prefixes, and a changed row keeps its cache up to the change."""

    can_rewind = True

    def __init__(self, loaded: LoadedModel, rows: int, beyond: int) -> None:
        """Its texts are all longer than `beyond` tokens, and so is every part of one that it reads by itself."""
        model, layers, self._beyond = loaded.for_short_passes, loaded.cache_layers, beyond
        self._model, self._device, self._dtype, self._context = model, loaded.device, model.dtype, loaded.context_length
        self._cache = RowCache(rows, len(layers))
        self._can_pad = "position_ids" in loaded.arguments
        # A fork needs attention that obeys the mask alone: windows and ALiBi count slots instead.
        obeys_mask = model.is_backend_compatible() and model.config._attn_implementation in ("sdpa", "eager")
        self._can_fork = self._can_pad and obeys_mask and set(layers) == {DynamicLayer}
        self.passes = 0

    @property
    def cache_bytes(self) -> int:
        return self._cache.nbytes

    def logits(self, queries: Sequence[Query]) -> Tensor:
        found: dict[int, Tensor] = {}
        for wave in waves(queries, self._can_fork):
            for run in wave:
                self._cache.crop(run.row, min(run.reusable, shared_length(self._cache.tokens[run.row], run.trunk)))
            self._share_prefix(wave)
            for group in self._groups(wave):
                found |= self._read(group)
        return torch.stack([found[index] for index in range(len(queries))])

    def _share_prefix(self, wave: Sequence[QueryTree]) -> None:
        """Read the prefix that all rows share, such as a few-shot prompt, only once."""
        first, *others = sorted(wave, key=self._known, reverse=True)
        length = min(min(run.reusable, shared_length(first.trunk, run.trunk)) for run in wave)
        behind = [run for run in others if self._known(run) < length]
        can_read = length > self._beyond or self._known(first) >= length
        if can_read and sum(length - self._known(run) for run in behind) > _PASS_IN_TOKENS:
            if self._known(first) < length:
                self._read([QueryTree(first.row, {0: first.trunk[:length]})])
            for run in behind:
                self._cache.copy(first.row, run.row, length)

    def _groups(self, wave: Sequence[QueryTree]) -> list[list[QueryTree]]:
        """The cheapest split into padded passes, by dynamic programming over rows sorted by unread length."""
        runs = sorted(wave, key=self._unread)
        best: list[tuple[int, list[list[QueryTree]]]] = [(0, [])]
        for end, longest in enumerate(runs, 1):
            width = self._unread(longest)
            costs = sorted((best[start][0] + _PASS_IN_PADDING + (end - start) * width, start) for start in range(end))
            cost, start = next((cost, start) for cost, start in costs if self._fit_together(runs[start:end]))
            best.append((cost, [*best[start][1], runs[start:end]]))
        return best[-1][1]

    def _fit_together(self, runs: Sequence[QueryTree]) -> bool:
        """Padding the past needs position ids, and must not carry a pass beyond the model's context."""
        known = {self._known(run) for run in runs}
        fits = self._context is None or max(known) + self._unread(runs[-1]) <= self._context
        return len(known) == 1 or (self._can_pad and fits)

    def _known(self, run: QueryTree) -> int:
        return len(self._cache.tokens[run.row])

    def _unread(self, run: QueryTree) -> int:
        return len(run.tokens) - self._known(run)

    def _read(self, group: Sequence[QueryTree]) -> dict[int, Tensor]:
        order, cache = self._cache.open([run.row for run in group])
        runs = sorted(group, key=lambda run: order.index(run.row))
        packed = pack(runs, [self._known(run) for run in runs], self._dtype)
        inputs = {"input_ids": packed.tokens, "attention_mask": packed.mask, "logits_to_keep": packed.is_wanted}
        if self._can_pad:
            inputs["position_ids"] = packed.positions
        output = self._model(**{k: v.to(self._device) for k, v in inputs.items()}, cache=cache, use_cache=True)
        self.passes += 1
        for run in runs:
            self._cache.tokens[run.row] = list(run.trunk)
        logits = output.logits.flatten(0, -2)
        return {index: logits[answer] for index, answer in packed.answers.items()}


class PlainReader:
    """For models whose state cannot be cropped, such as recurrent ones: one row at a time, in the model's own cache.

    A row whose earlier tokens change is read again from its start.
    """

    can_rewind = False

    def __init__(self, loaded: LoadedModel) -> None:
        self._model, self._device = loaded.model, loaded.device
        accepted = loaded.arguments
        self._cache_name = next((name for name in ("cache", "past_key_values", "cache_params") if name in accepted), "")
        self._last_only = {"logits_to_keep": 1} if "logits_to_keep" in accepted else {}
        self._rows: dict[int, tuple[list[int], Any]] = {}
        self.passes = 0

    def logits(self, queries: Sequence[Query]) -> Tensor:
        return torch.stack([self._read(row, tokens) for row, tokens in queries])

    def _read(self, row: int, tokens: list[int]) -> Tensor:
        known, cache = self._rows.pop(row, ([], None))
        if cache is not None and len(known) < len(tokens) and tokens[: len(known)] == known:
            parts = [[token] for token in tokens[len(known) :]]  # Some states can only go on by one token.
        else:
            parts, cache = [tokens], None
        for part in parts:
            carried = {self._cache_name: cache, "use_cache": True} if self._cache_name else {}
            output = self._model(input_ids=torch.tensor([part], device=self._device), **carried, **self._last_only)
            cache = getattr(output, self._cache_name, None)
            self.passes += 1
        self._rows[row] = (list(tokens), cache)
        last: Tensor = output.logits[0, -1]
        return last
