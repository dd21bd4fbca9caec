"""Faster linear layers for a pass over a few tokens on an AMD processor, where MKL repacks the weights each time."""

from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers.pytorch_utils import Conv1D

_MOST_THIN_ROWS = 32
# A call of oneDNN has a fixed cost, and up to four rows MKL has a kernel of its own that does no repacking.
_LEAST_WEIGHTS_FOR_ONEDNN = 2**19
_LEAST_WEIGHTS_FOR_FEW_ROWS = 2**21


def _is_slow_when_thin(model: Any) -> bool:
    has_both = "BLAS_INFO=mkl" in torch.__config__.show() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    is_amd = (cpuinfo := Path("/proc/cpuinfo")).exists() and "AuthenticAMD" in cpuinfo.read_text()
    is_large = any(weight.numel() >= _LEAST_WEIGHTS_FOR_ONEDNN for weight in model.parameters())
    is_whole = len(getattr(model, "hf_device_map", ())) <= 1
    return has_both and is_amd and is_large and is_whole and (model.device.type, model.dtype) == ("cpu", torch.float32)


def with_thin_layers(model: Any) -> Any:
    """A copy of the modules that shares the weights. The model itself may have other users, and is left as it is."""
    if not _is_slow_when_thin(model):
        return model
    twin = deepcopy(model, {id(shared): shared for shared in (*model.parameters(), *model.buffers(), model.config)})
    for layer in twin.modules():
        if type(layer) in (torch.nn.Linear, Conv1D) and "forward" not in vars(layer):
            layer.forward = partial(_forward, layer)
    return twin


def _forward(layer: Any, inputs: Tensor) -> Any:
    rows, weight, is_linear = inputs.flatten(0, -2), layer.weight, type(layer) is torch.nn.Linear
    count, onednn = len(rows), torch.ops.mkldnn._linear_pointwise
    if is_linear and 1 < count <= 4 and weight.numel() < _LEAST_WEIGHTS_FOR_FEW_ROWS:
        product = (weight @ pad(rows, (0, 0, 0, count % 2)).T).T
    elif count == 1 or weight.numel() < _LEAST_WEIGHTS_FOR_ONEDNN:
        return type(layer).forward(layer, inputs)
    elif is_linear and count <= _MOST_THIN_ROWS:  # oneDNN repacks its second operand, so the rows go there.
        product = onednn(weight, pad(rows.T, (0, -count % 8)).contiguous().T, None, "none", [], "").T
    else:  # oneDNN compiles for each shape, so the rows are filled up to a multiple of eight.
        product = onednn(pad(rows, (0, 0, 0, -count % 8)), weight if is_linear else weight.T, None, "none", [], "")
    product = product[:count].contiguous().view(*inputs.shape[:-1], -1)
    return product if layer.bias is None else product.add_(layer.bias)
