"""Loads each local model once, for every member and fusion that names it."""

import re
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import torch
import transformers
from safetensors import SafetensorError

from topla_lc._util import ForkSafeLock
from topla_lc.errors import UsageError, one_line
from topla_lc.local.thin_layers import with_thin_layers

T = TypeVar("T")

_NO_MEMORY = re.compile(r"(can't allocate|cannot allocate|not enough|out of) memory", re.IGNORECASE)
_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


@dataclass(eq=False)
class LoadedModel:
    name: str
    model: Any
    tokenizer: Any
    lock: ForkSafeLock = field(default_factory=ForkSafeLock)
    """Held while the model or its tokenizer works: neither is safe to share between threads."""

    @property
    def device(self) -> torch.device:
        return torch.device(self.model.device)

    @cached_property
    def size(self) -> int:
        """Its number of parameters."""
        return int(self.model.num_parameters())

    @cached_property
    def for_short_passes(self) -> Any:
        return with_thin_layers(self.model)

    @property
    def is_seq2seq(self) -> bool:
        return bool(self.model.config.is_encoder_decoder)

    @property
    def context_length(self) -> int | None:
        """The most tokens that it can attend to, where its positions set a limit."""
        return getattr(self.model.config.get_text_config(), "max_position_embeddings", None)

    @property
    def end_tokens(self) -> frozenset[int]:
        ends = self.model.generation_config.eos_token_id
        ends = ends if isinstance(ends, list) else [ends]
        return frozenset(token for token in [*ends, self.tokenizer.eos_token_id] if token is not None)


_loaded: weakref.WeakValueDictionary[object, Any] = weakref.WeakValueDictionary()
_loading = ForkSafeLock()


def best_device() -> str:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


@contextmanager
def reporting_memory(place: object, advice: str) -> Iterator[None]:
    """Turns a failed allocation into a UsageError. Only CUDA has an error class for it."""
    try:
        yield
    except (MemoryError, RuntimeError, OSError) as error:
        if not isinstance(error, MemoryError | torch.OutOfMemoryError) and not _NO_MEMORY.search(str(error)):
            raise
        raise UsageError(f"not enough memory on {place}{advice}") from error


@contextmanager
def using(models: Sequence[LoadedModel], advice: str) -> Iterator[None]:
    """Gives this thread the only use of the models, for inference. `advice` is for when memory runs out."""
    devices = " and ".join(sorted({str(loaded.device) for loaded in models}))
    with ExitStack() as held, torch.inference_mode(), reporting_memory(devices, f"; {advice}"):
        for loaded in sorted(set(models), key=id):  # All callers lock in one order, so that two cannot deadlock.
            held.enter_context(loaded.lock)
        yield


def shared(key: object, read: Callable[[], T]) -> T:
    """The result of `read`, which stays loaded and is shared under `key` for as long as anyone holds it."""
    with _loading:
        loaded: T | None = _loaded.get(key)
        if loaded is None:
            loaded = _loaded[key] = read()
        return loaded


def load_model(
    name: str, *, device: str | None = None, dtype: str | None = None, trust_remote_code: bool = False
) -> LoadedModel:
    """The model at a hub name or folder. Callers that ask for the same one share it."""
    place = _checked_device(device or best_device())
    if dtype is None:
        dtype = "bfloat16" if place.type == "cuda" and torch.cuda.is_bf16_supported() else "float32"
    if dtype not in _DTYPES:
        raise UsageError(f"dtype must be one of {', '.join(_DTYPES)}, not {dtype!r}")
    return shared((source_of(name), place, dtype), lambda: read_model(name, place, _DTYPES[dtype], trust_remote_code))


def source_of(name: str) -> str:
    folder = Path(name).expanduser()
    if folder.is_file():  # It would be read as a configuration, and quoted in the error.
        raise UsageError(f"cannot load {name!r}: it is a file, and a local model is a folder or a hub's name")
    return str(folder.resolve()) if folder.is_dir() else name


def _checked_device(device: str) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise UsageError(f"device {device!r} cannot be used here: {one_line(error, 120)}") from error


def read_model(name: str, device: torch.device, dtype: torch.dtype, trust_remote_code: bool = False) -> LoadedModel:
    """Load a private copy of a model."""
    with reading(f"the local model {name!r}"), reporting_memory(device, f" for {name!r}; try a smaller model or dtype"):
        source = source_of(name)
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=trust_remote_code)
        kind: Any = (
            transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=trust_remote_code)
        # The other weight format is a pickle, which can run code.
        model = kind.from_pretrained(source, dtype=dtype, use_safetensors=True, trust_remote_code=trust_remote_code)
        return LoadedModel(name, model.to(device).eval(), tokenizer)


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Turns the many errors of loading a model into one UsageError."""
    try:
        yield
    except UsageError:
        raise
    except (MemoryError, RuntimeError, OSError, SafetensorError, ValueError) as error:
        raise UsageError(f"cannot load {what}: {one_line(error, 200)}") from error
