"""LED's encoder pass, with the same result as transformers' own.

transformers pads every input to a whole attention window, usually 1,024 tokens, while most inputs here have about 200.
This pass only reads the weights of our own copy of the network.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import dropout, scaled_dot_product_attention
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from topla_lc.local.summary.layout import Laid

_SMALLEST_BLOCK = 128
# Past this length, training recomputes each layer in place of keeping its activations.
_LONGEST_KEPT = 2048


@dataclass(frozen=True)
class EncoderBatch:
    tokens: Tensor
    """(rows, length)"""
    is_real: Tensor
    is_global: Tensor
    global_positions: Tensor
    """(rows, the most global tokens of a row)"""
    is_real_global: Tensor

    @classmethod
    def of(cls, rows: Sequence[Laid], device: torch.device) -> "EncoderBatch":
        tokens = pad_sequence([torch.tensor(row.tokens) for row in rows], True, -1).to(device)
        positions = pad_sequence([torch.tensor(row.global_positions) for row in rows], True, -1).to(device)
        is_global = torch.zeros_like(tokens, dtype=torch.bool).scatter(1, positions.clamp(min=0), True)
        return cls(tokens.clamp(min=0), tokens >= 0, is_global, positions.clamp(min=0), positions >= 0)


def encode(encoder: Any, batch: EncoderBatch) -> Any:
    """(rows, length, width), from a transformers LEDEncoder's weights."""
    length = batch.tokens.shape[1]
    hidden = encoder.layernorm_embedding(encoder.embed_tokens(batch.tokens) + encoder.embed_positions.weight[:length])
    hidden = dropout(hidden, encoder.dropout, encoder.training)
    recomputes = encoder.training and length > _LONGEST_KEPT
    through = partial(checkpoint, _layer, use_reentrant=False) if recomputes else _layer
    for layer in encoder.layers:
        hidden = through(layer, hidden, batch)
    return hidden


def _layer(layer: Any, hidden: Tensor, batch: EncoderBatch) -> Any:
    attended = layer.self_attn.output(_attend(layer.self_attn.longformer_self_attn, hidden, batch))
    hidden = layer.self_attn_layer_norm(hidden + dropout(attended, layer.dropout, layer.training))
    wide = dropout(layer.activation_fn(layer.fc1(hidden)), layer.activation_dropout, layer.training)
    return layer.final_layer_norm(hidden + dropout(layer.fc2(wide), layer.dropout, layer.training))


def _attend(attention: Any, hidden: Tensor, batch: EncoderBatch) -> Tensor:
    rows = torch.arange(len(hidden), device=hidden.device)[:, None]

    def mixed(queries: Tensor, keys: Tensor, values: Tensor, sees: Tensor) -> Tensor:
        q, k, v = (torch.unflatten(x, 2, (attention.num_heads, -1)).transpose(1, 2) for x in (queries, keys, values))
        rate = attention.dropout if attention.training else 0.0
        return scaled_dot_product_attention(q, k, v, sees[:, None], rate).transpose(1, 2).flatten(2)

    # Every token sees the global ones and its window, which lies within its own block and the two beside it.
    reach = attention.one_sided_attn_window_size
    size = max(reach, _SMALLEST_BLOCK)
    keys, values = attention.key(hidden), attention.value(hidden)
    global_keys, global_values = keys[rows, batch.global_positions], values[rows, batch.global_positions]
    key_blocks, value_blocks = keys.split(size, 1), values.split(size, 1)
    is_local, places = batch.is_real & ~batch.is_global, torch.arange(hidden.shape[1], device=hidden.device)
    blocks = []
    for block, queries in enumerate(attention.query(hidden).split(size, 1)):
        near = slice(max(block - 1, 0), block + 2)
        span = slice(near.start * size, near.stop * size)
        in_reach = (places[block * size : (block + 1) * size, None] - places[span]).abs() <= reach
        sees_global = batch.is_real_global[:, None].expand(-1, queries.shape[1], -1)
        blocks.append(
            mixed(
                queries,
                torch.cat([global_keys, *key_blocks[near]], 1),
                torch.cat([global_values, *value_blocks[near]], 1),
                torch.cat([sees_global, in_reach & is_local[:, None, span]], 2),
            )
        )
    # The global tokens see everything, through projections of their own.
    overview = mixed(
        attention.query_global(hidden[rows, batch.global_positions]),
        attention.key_global(hidden),
        attention.value_global(hidden),
        batch.is_real[:, None],
    )
    return torch.cat(blocks, 1).index_put((batch.is_global,), overview[batch.is_real_global])
