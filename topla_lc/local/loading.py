"""Loads each local model once, for every member and fusion that names it."""

import inspect
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import torch
import transformers
from safetensors import SafetensorError

from topla_lc._util import ForkSafeLock, digest
from topla_lc.errors import UsageError, one_line
from topla_lc.local.loaded import LoadedModel
from topla_lc.local.memory import reporting_memory

T = TypeVar("T")

_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
# Of a checkpoint's generation settings, those that name tokens or shape logits. The others choose how `generate` works.
_GENERATION_SETTINGS = (
    *(f"{role}_token_id" for role in ("bos", "eos", "pad", "decoder_start", "forced_bos", "forced_eos")),
    *("suppress_tokens", "begin_suppress_tokens", "bad_words_ids", "sequence_bias", "min_length", "min_new_tokens"),
    *("repetition_penalty", "no_repeat_ngram_size", "encoder_repetition_penalty", "encoder_no_repeat_ngram_size"),
)

_loaded: weakref.WeakValueDictionary[object, Any] = weakref.WeakValueDictionary()
_loading = ForkSafeLock()


def best_device() -> str:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


@contextmanager
def using(models: Sequence[LoadedModel]) -> Iterator[None]:
    """Gives this thread the only use of the models, for inference."""
    devices = " and ".join(sorted({str(loaded.device) for loaded in models}))
    with (
        ExitStack() as held,
        torch.inference_mode(),
        reporting_memory(devices, "; shorten the prompt or lower max_tokens"),
    ):
        # All callers lock in one order, so that two cannot deadlock.
        for lock in sorted({loaded.lock for loaded in models}, key=id):
            held.enter_context(lock)
        yield


def shared(key: object, read: Callable[[], T]) -> T:
    """The result of `read`, which stays loaded and is shared under `key` for as long as anyone holds it."""
    with _loading:
        loaded: T | None = _loaded.get(key)
        if loaded is None:
            loaded = _loaded[key] = read()
        return loaded


def load_model(
    name: str,
    *,
    device: str | None = None,
    device_map: str | Mapping[str, Any] | None = None,
    dtype: str | None = None,
    revision: str | None = None,
    chat_template_kwargs: Mapping[str, Any] | None = None,
    trust_remote_code: bool = False,
) -> LoadedModel:
    """The model at a hub name or folder. Callers that ask for the same one share its weights."""
    if device and device_map:
        raise UsageError(f"give {name!r} a `device` or a `device_map`, not both")
    if not isinstance(device_map, str | dict | None):
        raise UsageError(f'device_map must be text such as "auto", or a table of modules, not {device_map!r:.60}')
    if not isinstance(revision, str | None):
        raise UsageError(f"revision must be a branch, tag or commit, given as text, not {revision!r:.60}")
    _check_template_arguments(chat_template_kwargs or {})
    place = _checked_device(device or best_device())
    if dtype is None:
        is_native = place.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        dtype = "bfloat16" if is_native and device_map != "cpu" else "float32"
    if dtype not in _DTYPES:
        raise UsageError(f"dtype must be one of {', '.join(_DTYPES)}, not {dtype!r}")
    loaded = shared(
        (source_of(name), revision, digest(device_map or place), dtype),
        lambda: read_model(name, device_map or place, _DTYPES[dtype], trust_remote_code, revision),
    )
    return replace(loaded, template_arguments=chat_template_kwargs, original=loaded) if chat_template_kwargs else loaded


def _check_template_arguments(arguments: object) -> None:
    if not isinstance(arguments, Mapping) or not all(isinstance(key, str) for key in arguments):
        raise UsageError(f"chat_template_kwargs must be a table of the template's variables, not {arguments!r:.60}")
    reserved = {"messages", *inspect.signature(transformers.PreTrainedTokenizerBase.apply_chat_template).parameters}
    if taken := reserved & arguments.keys():
        raise UsageError(f"chat_template_kwargs takes the template's own variables, and {min(taken)!r} is not one")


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


def read_model(
    name: str, place: Any, dtype: torch.dtype, trust_remote_code: bool = False, revision: str | None = None
) -> LoadedModel:
    """Load a private copy of a model straight to `place`, a device or a device map."""
    with reading(f"the local model {name!r}"), reporting_memory(place, f" for {name!r}; try a smaller model or dtype"):
        source, options = source_of(name), dict[str, Any](trust_remote_code=trust_remote_code, revision=revision)
        config = transformers.AutoConfig.from_pretrained(source, **options)
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, **options)
        # The other weight format is a pickle, which can run code.
        model = _kind_of(config).from_pretrained(source, dtype=dtype, device_map=place, use_safetensors=True, **options)
        settings = model.generation_config.to_diff_dict()
        kept = {key: settings[key] for key in _GENERATION_SETTINGS if key in settings}
        model.generation_config = transformers.GenerationConfig(**kept, use_cache=True)  # type: ignore[no-untyped-call]
        return LoadedModel(name, model.eval(), tokenizer)


def _kind_of(config: Any) -> Any:
    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    reads_images = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    if reads_images and type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Turns the many errors of loading a model into one UsageError."""
    try:
        yield
    except UsageError:
        raise
    except (ImportError, MemoryError, RuntimeError, OSError, SafetensorError, ValueError) as error:
        raise UsageError(f"cannot load {what}: {one_line(error, 200)}") from error
