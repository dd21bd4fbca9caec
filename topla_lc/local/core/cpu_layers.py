"""Cheaper linear layers for a CPU pass over several tokens, or over a padded batch."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, pad
from transformers.pytorch_utils import Conv1D

_LEAST_PADDING = 4  # Less costs more to leave out than to compute.
_MOST_THIN_ROWS = 32
# A call of oneDNN has a fixed cost, and up to four rows MKL has a kernel of its own that does no repacking.
_LEAST_WEIGHTS_FOR_ONEDNN = 2**19
_LEAST_WEIGHTS_FOR_FEW_ROWS = 2**21


@cache
def blas_is_slow_when_thin() -> bool:
    """On AMD processors MKL repacks all the weights for even two rows, which takes longer than the product."""
    cpuinfo = Path("/proc/cpuinfo")
    vendor = cpuinfo.read_text() if cpuinfo.exists() else platform.processor()
    has_both = "BLAS_INFO=mkl" in torch.__config__.show() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    return has_both and "AuthenticAMD" in vendor


def thin_product(rows: Tensor, weight: Tensor) -> Tensor:
    """`rows` (m, d) times `weight` (e, d) transposed, for a small m, by kernels that read the weights in place."""
    count = len(rows)
    if count <= 4 and weight.numel() < _LEAST_WEIGHTS_FOR_FEW_ROWS:
        return (weight @ (pad(rows, (0, 0, 0, 1)) if count == 3 else rows).T).T[:count].contiguous()
    if weight.numel() < _LEAST_WEIGHTS_FOR_ONEDNN:
        return linear(rows, weight)
    # oneDNN repacks its second operand, so the rows go there, filled up to whole vectors of eight.
    columns = pad(rows.T, (0, -count % 8)).contiguous()
    product: Tensor = torch.ops.mkldnn._linear_pointwise(weight, columns.T, None, "none", [], "")
    return product.T[:count].contiguous()


def wide_product(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """The same for many rows, or for weights stored transposed. oneDNN compiles for each shape, so few are used."""
    filler = -len(rows) % 8
    filled = pad(rows, (0, 0, 0, filler)) if filler else rows
    product: Tensor = torch.ops.mkldnn._linear_pointwise(filled, weight, bias, "none", [], "")
    return product[: len(rows)]


def _apply(layer: Any, inputs: Tensor, thin: bool) -> Tensor:
    count, weight = inputs.numel() // inputs.shape[-1], layer.weight
    if thin and count > 1 and inputs.dtype == torch.float32:
        rows, is_linear = inputs.reshape(count, -1), type(layer) is torch.nn.Linear
        if is_linear and count <= _MOST_THIN_ROWS:
            product = thin_product(rows, weight).view(*inputs.shape[:-1], -1)
            return product if layer.bias is None else product.add_(layer.bias)
        if weight.numel() >= _LEAST_WEIGHTS_FOR_ONEDNN:
            return wide_product(rows, weight if is_linear else weight.T, layer.bias).view(*inputs.shape[:-1], -1)
    result: Tensor = type(layer).forward(layer, inputs)
    return result


def _forward(layer: Any, inputs: Tensor, *, shape: torch.Size, real: Tensor | None, thin: bool) -> Tensor:
    if real is None or inputs.shape[:-1] != shape:
        return _apply(layer, inputs, thin)
    outputs = _apply(layer, inputs.flatten(0, 1).index_select(0, real), thin)
    return outputs.new_zeros(shape.numel(), outputs.shape[1]).index_copy_(0, real, outputs).view(*shape, -1)


class CpuLayers:
    """A model's plain linear layers. It has none on other devices."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._layers = [
            layer
            for layer in model.modules()
            if type(layer) in (torch.nn.Linear, Conv1D) and layer.weight.device.type == "cpu"
            if "forward" not in vars(layer)
        ]

    @contextmanager
    def tuned_for(self, is_real: Tensor) -> Iterator[None]:
        """Stands in for their `forward` during one pass, under the model's lock. `is_real` is (rows, tokens)."""
        real = is_real.flatten().nonzero()[:, 0]
        padded = is_real.numel() - len(real) >= _LEAST_PADDING
        thin = blas_is_slow_when_thin()
        layers = self._layers if is_real.numel() > 1 and (padded or thin) else []
        for layer in layers:
            vars(layer)["forward"] = partial(
                _forward, layer, shape=is_real.shape, real=real if padded else None, thin=thin
            )
        try:
            yield
        finally:
            for layer in layers:
                del vars(layer)["forward"]
