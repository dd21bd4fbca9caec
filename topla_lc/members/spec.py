"""A member's settings, and their form in files."""

import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from topla_lc._util.limits import MAX_K
from topla_lc.errors import UsageError
from topla_lc.local import FUSION_PREFIX, LOCAL_PREFIX

RECORDING_PREFIX = "recording:"

_SAMPLING = ("k", "temperature", "max_tokens", "seed", "probabilities")
# A file must not hold a credential, nor be able to switch on a hub's remote code.
_NEVER_STORED = re.compile(
    r"(^|[_-])(keys?|apikey|token$|secret|password|credentials?|auth|authorization|headers|trust_remote_code)($|[_-])",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Member:
    """A model with its own settings. Those left at None come from the ensemble.

    Args:
        model: A LiteLLM name, "hf:NAME_OR_FOLDER", "core:MAIN+ASSISTANT", "recording:FILE#NAME", or any LangChain
            chat model or runnable.
        name: What decisions, records and saved ensembles call it. The model's name by default.
        k: Samples per question.
        temperature: Sampling temperature.
        max_tokens: Longest reply, in tokens.
        seed: Makes sampling repeatable where the model allows. Each of the K samples gets its own seed from it.
        probabilities: For `choice`, whether to take option probabilities in one pass where the model has them.
        timeout: Seconds for one call with all its retries. Time in a queue does not count.
        attempt_timeout: Seconds after which a silent request is dropped and sent again, within `timeout`.
        retries: How often a failed request is sent again.
        max_concurrency: Most calls in flight at once.
        requests_per_minute: Most requests started in any minute.
        api_base: The server's address.
        api_key: The key. It is never saved or shown.
        api_key_env: The environment variable that holds the key. Its name is saved.
        price: Dollars per million input and output tokens, in place of LiteLLM's list.
        params: Further arguments for LiteLLM's `completion`, or a local model's `device`, `dtype` and the like.
    """

    model: Any
    _: KW_ONLY
    name: str | None = None
    k: int | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    seed: int | None = None
    probabilities: bool | None = None
    timeout: float | None = None
    attempt_timeout: float | None = None
    retries: int = 4
    max_concurrency: int = 32
    requests_per_minute: float | None = None
    api_base: str | None = None
    api_key: str | None = field(default=None, repr=False)
    api_key_env: str | None = None
    price: tuple[float, float] | None = None
    params: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if not (self.model.strip() if isinstance(self.model, str) else hasattr(self.model, "invoke")):
            raise UsageError(f"a member is a model's name or a LangChain runnable, not {self.model!r:.60}")
        for setting, (wanted, accepts) in _RULES.items():
            value = getattr(self, setting)
            if not (accepts(value) or (value is None and setting not in _REQUIRED)):
                shown = "" if setting in ("api_key", "api_base", "params") else f", not {value!r:.60}"
                raise UsageError(f"{setting} must be {wanted}{shown}")
        if self.price is not None:
            object.__setattr__(self, "price", tuple(self.price))

    def __repr__(self) -> str:
        model = self.model if isinstance(self.model, str) else type(self.model).__name__
        return f"Member({model!r}, name={self.name!r}, k={self.k})"

    @property
    def is_api(self) -> bool:
        """Whether calls go through LiteLLM."""
        return isinstance(self.model, str) and not self.model.startswith(
            (LOCAL_PREFIX, FUSION_PREFIX, RECORDING_PREFIX)
        )

    @property
    def is_local(self) -> bool:
        """Whether it runs in this process."""
        return isinstance(self.model, str) and self.model.startswith((LOCAL_PREFIX, FUSION_PREFIX))

    @property
    def scores_options(self) -> bool:
        """Whether a `choice` question surely takes one pass, and not K samples."""
        return self.is_local and self.probabilities is not False

    def cost_of(self, input_tokens: int, output_tokens: int) -> float | None:
        """Dollars at its own `price`."""
        return None if self.price is None else (input_tokens * self.price[0] + output_tokens * self.price[1]) / 1e6

    def with_defaults(self, **defaults: Any) -> "Member":
        """A copy in which `defaults` fill the settings left at None."""
        return replace(self, **{key: value for key, value in defaults.items() if getattr(self, key) is None})

    def over(self, earlier: "Member") -> "Member":
        """This member in the place of a saved or recorded one.

        On the same model it keeps every setting that it leaves open, so that giving a key does not lose the address.
        On another it keeps only the way of sampling.
        """
        if self.model != earlier.model:
            kept = _SAMPLING if isinstance(self.model, str) else ("k",)
            return replace(self.with_defaults(**{key: getattr(earlier, key) for key in kept}), name=earlier.name)
        given = {one.name: getattr(self, one.name) for one in fields(self) if getattr(self, one.name) != one.default}
        keys: dict[str, Any] = {"api_key_env": None} if self.api_key else {}
        given |= {"name": earlier.name, "params": {**earlier.params, **self.params}}
        return replace(earlier, **keys | given)

    @classmethod
    def in_place_of(cls, described: Mapping[str, Any], model: Any) -> "Member":
        """A model or member that the user gives for one that `describe` wrote down."""
        member, saved = model if isinstance(model, Member) else cls(model), described["model"]
        is_object_again = saved is None and not isinstance(member.model, str)
        return member.over(cls(**{**described, "model": member.model if is_object_again else saved or "?"}))

    def describe(self) -> dict[str, Any]:
        """The settings as JSON, without credentials. `model` is null for an object."""
        described: dict[str, Any] = {"model": self.model if isinstance(self.model, str) else None}
        for setting in fields(self):
            value = getattr(self, setting.name)
            if setting.name not in ("model", "api_key", "params") and value != setting.default:
                described[setting.name] = list(value) if isinstance(value, tuple) else value
        if self.api_base:
            address = urlsplit(self.api_base)
            # Any other part of a query could be a credential.
            query = urlencode([pair for pair in parse_qsl(address.query) if pair[0] == "api-version"])
            described["api_base"] = address._replace(netloc=address.netloc.rpartition("@")[2], query=query).geturl()
        if params := storable(self.params):
            described["params"] = params
        return described

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> "Member":
        """A member from a pool file's table or from `describe`."""
        known = [setting.name for setting in fields(cls)]
        if unknown := [key for key in settings if key not in known]:
            raise UsageError(f"unknown member setting {unknown[0]!r}; the settings are {', '.join(known)}")
        if not isinstance(settings.get("model"), str):
            raise UsageError("a member needs a `model`, given as text")
        return cls(**settings)


def storable(params: Any) -> Any:
    """`params` without the entries, at any depth, that are never written to a file or taken from a saved one."""
    if isinstance(params, list | tuple):
        return [storable(item) for item in params]
    if not isinstance(params, Mapping):
        return params
    return {key: storable(value) for key, value in params.items() if not _NEVER_STORED.search(str(key))}


def _is_number(value: Any, least: float, most: float = 1e18) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and least <= value <= most


def _is_whole(value: Any, least: int, most: float = 1e18) -> bool:
    return isinstance(value, int) and _is_number(value, least, most)


_TEXT = ("text", lambda value: isinstance(value, str) and bool(value.strip()))
_POSITIVE = ("a number above 0", lambda value: _is_number(value, 1e-9))
_COUNT = ("a whole number from 1 up", lambda value: _is_whole(value, 1))
_WHOLE = ("a whole number from 0 up", lambda value: _is_whole(value, 0))
_REQUIRED = ("retries", "max_concurrency", "params")
_RULES: dict[str, tuple[str, Any]] = {
    "name": _TEXT,
    "k": (f"a whole number from 1 to {MAX_K}", lambda value: _is_whole(value, 1, MAX_K)),
    "temperature": ("a number from 0 up", lambda value: _is_number(value, 0)),
    "max_tokens": _COUNT,
    "seed": _WHOLE,
    "probabilities": ("true or false", lambda value: isinstance(value, bool)),
    "timeout": _POSITIVE,
    "attempt_timeout": _POSITIVE,
    "retries": _WHOLE,
    "max_concurrency": _COUNT,
    "requests_per_minute": _POSITIVE,
    "api_base": (
        "an address that starts with http:// or https://",
        lambda value: isinstance(value, str) and value.startswith(("http://", "https://")),
    ),
    "api_key": _TEXT,
    "api_key_env": _TEXT,
    "price": (
        "two numbers: dollars per million input and output tokens",
        lambda value: isinstance(value, list | tuple) and len(value) == 2 and all(_is_number(x, 0) for x in value),
    ),
    "params": ("a table of arguments", lambda value: isinstance(value, Mapping)),
}
