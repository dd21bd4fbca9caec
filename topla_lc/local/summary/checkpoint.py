"""A training run's state in one safetensors file, from which the run can resume."""

import warnings
from dataclasses import asdict, dataclass
from math import inf
from pathlib import Path
from tempfile import TemporaryFile
from time import monotonic
from typing import Any

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from topla_lc._util import replacing
from topla_lc.errors import ToplaWarning, UsageError, one_line
from topla_lc.local.summary.model import tensor_text, text_tensor

_MARK = "training_run"
_MOST_OF_THE_TIME = 0.1


@dataclass
class TrainingProgress:
    step: int = 0
    best_step: int = 0
    best_loss: float = inf
    worse_checks: int = 0
    is_done: bool = False


def described_in(path: Path) -> dict[str, Any] | None:
    """A checkpoint's description, or None if there is no file yet. Any other file is refused, to avoid losing it."""
    if not path.exists():
        return None
    try:
        with safe_open(path, "pt") as content:
            return dict(tensor_text(content.get_tensor(_MARK)))
    except (SafetensorError, OSError, ValueError):
        raise UsageError(f"{path} is not a whole training checkpoint: delete it, or name another file") from None


def check_place(path: Path) -> None:
    described_in(path)
    try:
        TemporaryFile(dir=next(folder for folder in path.resolve().parents if folder.exists())).close()
    except OSError as error:
        raise UsageError(f"cannot write the checkpoint {path}: {error.strerror}") from None


class Checkpoint:
    def __init__(self, path: Path | None, run: str) -> None:
        """`run` is a hash of everything that affects the training. Another run's state is never resumed."""
        self._path, self._run = path, run
        self._not_before = 0.0

    def read(self) -> tuple[TrainingProgress, dict[str, dict[str, Tensor]]] | None:
        described = self._path and described_in(self._path)
        if not self._path or not described or described["run"] != self._run:
            return None
        groups: dict[str, dict[str, Tensor]] = {}
        for key, tensor in safetensors.torch.load_file(self._path).items():
            group, _, name = key.partition("/")
            # A copy, as the file is mapped into memory and will be replaced.
            groups.setdefault(group, {})[name] = tensor.clone()
        return TrainingProgress(**described["standing"]), groups

    def write(self, standing: TrainingProgress, **groups: dict[str, Tensor]) -> None:
        """Save the state, unless that would make writing take more than a tenth of the training time."""
        started = monotonic()
        if self._path is None or (started < self._not_before and not standing.is_done):
            return
        tensors = {f"{group}/{name}": tensor.cpu() for group, named in groups.items() for name, tensor in named.items()}
        tensors[_MARK] = text_tensor({"run": self._run, "standing": asdict(standing)})
        try:
            with replacing(self._path) as temporary:
                safetensors.torch.save_file(tensors, temporary)
        except (SafetensorError, OSError) as error:
            message = f"cannot write the checkpoint {self._path}, so this training may not resume: {one_line(error)}"
            warnings.warn(message, ToplaWarning, stacklevel=2)
            self._path = None
        self._not_before = started + (monotonic() - started) / _MOST_OF_THE_TIME
