"""Says where the members of a saved ensemble or of records send which key, and refuses what is not allowed.

Such a file may be someone else's. What the user gave in code, a flag or a pool file needs no permission.
"""

import json
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from topla_lc.errors import ToplaWarning, UsageError, one_line
from topla_lc.members.api.library import load_litellm
from topla_lc.members.credentials import shown_address, shown_variable
from topla_lc.members.spec import RECORDING_PREFIX, Member

_ALLOW_VARIABLE = "TOPLA_ALLOW"
_NESTED_PREFIX = "topla/"
Allowed = Sequence[str] | None

# LiteLLM has hundreds of parameters, and adds more. So these only shape a reply or its price, and any other is named.
_HARMLESS = re.compile(
    r"top_[pka]|min_p|typical_p|(presence|frequency|repetition|repeat)_penalty|logit_bias|logprobs|seed|stop|user"
    r"|max_completion_tokens|response_format|reasoning_effort|thinking|verbosity|service_tier|modalities|prediction"
    r"|safety_settings|parallel_tool_calls|num_ctx|num_predict|keep_alive|think|api_version|extra_body"
    r"|drop_params|additional_drop_params|allowed_openai_params|\w+_cost_per_token"
)
_LEADS_OUTSIDE = re.compile(r"://|os\.environ/")
_USUAL_KEYS = {
    "openai": "OPENAI_API_KEY",
    "anthropic": "ANTHROPIC_API_KEY (or ANTHROPIC_AUTH_TOKEN)",
    "azure": "AZURE_API_KEY (or AZURE_OPENAI_API_KEY, or an Entra token)",
    "gemini": "GEMINI_API_KEY (or GOOGLE_API_KEY)",
    "huggingface": "HF_TOKEN (or HUGGINGFACE_API_KEY)",
    **dict.fromkeys(("ollama", "ollama_chat"), "OLLAMA_API_KEY (if it is set)"),
    **dict.fromkeys(("bedrock", "sagemaker", "sagemaker_chat"), "AWS_BEARER_TOKEN_BEDROCK (or your AWS credentials)"),
    **dict.fromkeys(("vertex_ai", "vertex_ai_beta"), "a token from GOOGLE_APPLICATION_CREDENTIALS (or gcloud's)"),
}


class AddressWarning(ToplaWarning):
    """The command line holds it back until the first call is near."""


class Reach(NamedTuple):
    """One thing that a file has a member do, beyond calling its provider with that provider's usual key."""

    deed: str
    permits: tuple[str, ...]
    """Any of these entries of an allow-list lets it. The first is the one to suggest."""


def check_addresses(
    members: Iterable[Member], source: object, allow: Allowed, given: Iterable[Any] = (), api_base: str | None = None
) -> None:
    """Without an allow-list it warns of each reach. With one, it raises UsageError for those that are not listed.

    Args:
        members: As they will be called.
        source: The file or folder that they come from.
        given: The user's own members, which replace the stored ones or lend them settings.
        api_base: The user's own address for all of them.
    """
    allowed, own = _entries(allow), [_as_member(one) for one in given if isinstance(one, str | Mapping | Member)]
    doers: dict[Reach, dict[str, None]] = {}
    for member in members:
        for reach in _reaches(member, [one for one in own if one.model == member.model], api_base):
            doers.setdefault(reach, {})[one_line(member.name, 80)] = None
    refused = []
    for (deed, permits), names in doers.items():
        told = f"as {source} is written, {', '.join(names)} will {deed}"
        if allowed is None:
            warnings.warn(f"{told}; to accept this and refuse all else, allow {permits[0]}", AddressWarning, 3)
        elif not any(_covers(entry, permit) for entry in allowed for permit in permits):
            refused.append(f"{told}, which is not allowed (if you trust it, allow {permits[0]})")
    if refused:
        raise UsageError("; ".join(refused))


def _entries(allow: Allowed) -> Allowed:
    if allow is None:
        return os.environ.get(_ALLOW_VARIABLE, "").replace(",", " ").split() or None
    if isinstance(allow, str) or not isinstance(allow, Sequence) or not all(isinstance(one, str) for one in allow):
        raise UsageError("`allow` must be a list of addresses, each alone or as VARIABLE=ADDRESS")
    return allow


def _covers(entry: str, permit: str) -> bool:
    """An address covers the paths below it. Texts are compared, as two parsers can find two hosts in one address."""
    stem = entry.rstrip("/")
    is_below = "://" in stem and permit.startswith((f"{stem}/", f"{stem}?"))
    return permit in (entry, stem) or (is_below and not re.search(r"(\.|%2e){2}", permit[len(stem) :], re.IGNORECASE))


def _as_member(given: Any) -> Member:
    if isinstance(given, Mapping):
        return Member.from_settings(given)
    return given if isinstance(given, Member) else Member(given)


def _reaches(member: Member, twins: Sequence[Member], api_base: str | None) -> Iterator[Reach]:
    """`twins` are the user's own members on the same model."""
    if isinstance(member.model, str) and not twins:
        yield from _by_name(member)
    if not member.is_api:
        return
    yield from _by_params(member, twins)
    own_variables = [one.api_key_env for one in twins if one.api_base in (None, member.api_base)]
    has_other_key = not member.api_key and member.api_key_env not in (None, _usual_variable(member), *own_variables)
    if has_other_key or member.api_base not in (None, api_base, *(one.api_base for one in twins)):
        yield _sending(member, member.api_base or _provider_of(member), has_other_key)


def _by_name(member: Member) -> Iterator[Reach]:
    model = member.model
    if model.startswith(RECORDING_PREFIX):
        file = model.rpartition("#")[0]
        yield Reach(f"replay {file.removeprefix(RECORDING_PREFIX)}", (file,))
    elif model.startswith(_NESTED_PREFIX):  # It names its own addresses when it is loaded.
        yield Reach(f"ask the ensemble that is saved in {model.removeprefix(_NESTED_PREFIX)}", (model,))
    elif member.is_api and (found := re.search(r"\w+://.*", model, re.DOTALL)):
        yield _sending(member, found[0], member.api_key_env not in (None, _usual_variable(member)))


def _sending(member: Member, address: str, has_other_key: bool) -> Reach:
    """An address alone allows only its provider's usual key, or else any variable could be sent to an allowed host."""
    place, variable = shown_address(address), shown_variable(member.api_key_env or _usual_variable(member))
    permits = (place, f"{variable}={place}")
    return Reach(f"send {_key_of(member)} to {place}", permits[has_other_key:])


def _by_params(member: Member, twins: Sequence[Member]) -> Iterator[Reach]:
    params = dict(item for item in member.params.items() if not any(item in one.params.items() for one in twins))
    unusual = [(name, value) for name, value in params.items() if not _HARMLESS.fullmatch(name)]
    body = body if isinstance(body := params.get("extra_body"), Mapping) else {}
    for name, value in (*params.items(), *body.items()):
        if isinstance(value, str) and _LEADS_OUTSIDE.search(value) and (name, value) not in unusual:
            unusual.append((name, value))
    for name, value in unusual:
        text = shown_address(value) if isinstance(value, str) else json.dumps(value, separators=(",", ":"), default=str)
        yield Reach(f"pass {name}={text} to LiteLLM, beside {_key_of(member)}", (f"{name}={text}",))


def _key_of(member: Member) -> str:
    if member.api_key:
        return "the key that you gave"
    return shown_variable(member.api_key_env) if member.api_key_env else _usual_key(member)


def _usual_variable(member: Member) -> str:
    provider = _provider_of(member)
    return "HF_TOKEN" if provider == "huggingface" else f"{provider.removesuffix('_chat').upper()}_API_KEY"


def _usual_key(member: Member) -> str:
    provider = _provider_of(member)
    # Many of LiteLLM's providers fall back on OpenAI's client, and so on its key.
    return _USUAL_KEYS.get(provider) or f"{provider.upper()}_API_KEY (or another key, such as OPENAI_API_KEY)"


def _provider_of(member: Member) -> str:
    prefix, slash, _ = member.model.partition("/")
    if provider := member.params.get("custom_llm_provider") or (slash and prefix):
        return str(provider)
    litellm = load_litellm()  # It takes seconds, so only a bare name is looked up.
    with suppress(litellm.BadRequestError):
        return str(litellm.get_llm_provider(member.model, api_base=member.api_base)[1])
    return "openai"
