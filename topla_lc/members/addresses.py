"""Refuses a saved ensemble or records that would send a key to an address of their own, unless that is allowed.

Such a file may be someone else's. What the user gave in code, a flag or a pool file needs no permission.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from topla_lc.errors import UsageError, one_line
from topla_lc.members.api.library import load_litellm
from topla_lc.members.credentials import shown_address, shown_variable
from topla_lc.members.providers import address_of, belongs_to, is_below, key_variables
from topla_lc.members.replay import storable_settings
from topla_lc.members.spec import RECORDING_PREFIX, Member
from topla_lc.members.stored import MANIFEST, AllowList, StoredName, described_in

_ALLOW_VARIABLE = "TOPLA_ALLOW"
_NESTED_PREFIX = "topla/"
Allowed = Sequence[str] | None
ANYTHING = AllowList(["(anything)"])
"""For a file whose members will not be called."""

# LiteLLM has hundreds of parameters, and adds more. So these only shape a reply or its price, and any other is checked.
_HARMLESS = re.compile(
    r"top_[pka]|min_p|typical_p|(presence|frequency|repetition|repeat)_penalty|logit_bias|logprobs|seed|stop|user"
    r"|max_completion_tokens|response_format|reasoning_effort|thinking|verbosity|service_tier|modalities|prediction"
    r"|safety_settings|parallel_tool_calls|num_ctx|num_predict|keep_alive|think|api_version|extra_body"
    r"|drop_params|additional_drop_params|allowed_openai_params|\w+_cost_per_token"
)
_LEADS_OUTSIDE = re.compile(r"://|os\.environ/")
_OF_THE_CLIENT = re.compile(r"^(aws|azure|vertex|oci|watsonx)_|callback|(^|_)(host|url|endpoint|base|file|path)($|_)")
_WITHIN_A_PROVIDER = re.compile(r"custom_llm_provider|base_model|(\w+_)?(region(_name)?|location|project(_id)?)")


class Reach(NamedTuple):
    """One thing that a file has a member do, beyond calling its provider with that provider's usual key."""

    deed: str
    permits: tuple[str, ...]
    """Any of these entries of an allow-list lets it. The first is the one to suggest."""
    may_leak: bool = False
    """Whether it is refused even where there is no allow-list."""


def check_addresses(
    members: Iterable[Member], source: object, allow: Allowed, given: Iterable[Any] = (), api_base: str | None = None
) -> None:
    """Raises UsageError for each reach that is not listed or, with no allow-list, that could give a key away.

    Args:
        members: As they will be called.
        source: The file or folder that they come from.
        given: The user's own members, which replace the stored ones or lend them settings.
        api_base: The user's own address for all of them.
    """
    if allow is ANYTHING:
        return
    allowed, own = _entries(allow), [_as_member(one) for one in given if isinstance(one, str | Mapping | Member)]
    doers: dict[tuple[object, Reach], dict[str, None]] = {}
    seen = set[Path]()
    for member in members:
        if allowed is not None and isinstance(member.model, StoredName):
            member.model.allow = AllowList(allowed)
        found = [(source, member, reach) for reach in _reaches(member, own, api_base)]
        found += [(folder, one, reach) for folder, one in _nested(member, seen) for reach in _reaches(one, (), None)]
        for place, one, reach in found:
            if not _is_listed(reach, allowed or ()):
                doers.setdefault((place, reach), {})[one_line(one.name, 80)] = None
    refused, others = [], dict[str, None]()
    for (place, (deed, (permit, *_), may_leak)), names in doers.items():
        if may_leak or allowed is not None:
            told = f"as {place} is written, {', '.join(names)} will {deed}"
            refused.append(f"{told}, which is not allowed (if you trust it, allow {permit})")
        else:
            others[permit] = None
    if refused:
        rest = [f"a list refuses whatever it lacks, so also allow {', '.join(others)}"] if others else []
        raise UsageError("; ".join(refused + rest))


def _entries(allow: Allowed) -> Allowed:
    if allow is None:
        return os.environ.get(_ALLOW_VARIABLE, "").replace(",", " ").split() or None
    if isinstance(allow, str) or not isinstance(allow, Sequence) or not all(isinstance(one, str) for one in allow):
        raise UsageError("`allow` must be a list of addresses, each alone or as VARIABLE=ADDRESS")
    return allow


def _is_listed(reach: Reach, allowed: Sequence[str]) -> bool:
    """An address covers the paths below it."""
    pairs = ((permit, entry) for permit in reach.permits for entry in allowed)
    return any(permit in (entry, entry.rstrip("/")) or is_below(permit, entry.rstrip("/")) for permit, entry in pairs)


def _as_member(given: Any) -> Member:
    if isinstance(given, Mapping):
        return Member.from_settings(given)
    return given if isinstance(given, Member) else Member(given)


def _nested(member: Member, seen: set[Path]) -> Iterator[tuple[Path, Member]]:
    """The models of the folder that a stored member asks, at any depth. If it is unreadable, asking it will say so."""
    if not isinstance(member.model, StoredName) or not member.model.startswith(_NESTED_PREFIX):
        return
    folder, inner = Path(member.model.removeprefix(_NESTED_PREFIX)), []
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        if folder.resolve() not in seen and (folder / MANIFEST).is_file():
            seen.add(folder.resolve())
            described = described_in(json.loads((folder / MANIFEST).read_text("utf-8-sig"))).values()
            inner = [Member.from_settings(storable_settings(one)) for one in described if one["model"]]
    for one in inner:
        yield folder, one
        yield from _nested(one, seen)


def _reaches(member: Member, own: Sequence[Member], api_base: str | None) -> Iterator[Reach]:
    model, twins = member.model, [one for one in own if one.model == member.model]
    if isinstance(model, str) and not twins:
        if model.startswith(RECORDING_PREFIX):
            file = model.rpartition("#")[0]
            yield Reach(f"replay {file.removeprefix(RECORDING_PREFIX)}", (file,))
        elif model.startswith(_NESTED_PREFIX):
            yield Reach(f"ask the ensemble that is saved in {model.removeprefix(_NESTED_PREFIX)}", (model,))
    if not member.is_api:
        return
    yield from _by_params(member, twins)
    own_variables = [one.api_key_env for one in twins if one.api_base in (None, member.api_base)]
    has_other_key = not member.api_key and member.api_key_env not in (None, *own_variables)
    has_other_key = has_other_key and member.api_key_env not in key_variables(_provider_of(member))
    own_addresses = (api_base, *(one.api_base for one in twins), *map(address_of, twins))
    addresses: list[str | None] = [one for one in dict.fromkeys((address_of(member), member.api_base)) if one]
    for address in addresses or [None]:
        if has_other_key or (address and address not in own_addresses):
            yield _sending(member, address, has_other_key)


def _sending(member: Member, address: str | None, has_other_key: bool) -> Reach:
    """An address alone allows only its provider's usual key, or else any variable could be sent to an allowed host."""
    provider = _provider_of(member)
    place, variable = shown_address(address or provider), member.api_key_env and shown_variable(member.api_key_env)
    if member.api_key:
        variable = next((name for name, value in os.environ.items() if value == member.api_key), None)
    permits = (place, f"{variable or key_variables(provider)[0]}={place}")
    if not variable:
        return Reach(f"send its questions to {place}", permits)
    is_at_home = not has_other_key and belongs_to(provider, str(address), load_litellm())
    return Reach(f"send {variable} to {place}", permits[has_other_key:], not is_at_home)


def _by_params(member: Member, twins: Sequence[Member]) -> Iterator[Reach]:
    params = dict(item for item in member.params.items() if not any(item in one.params.items() for one in twins))
    body = body if isinstance(body := params.get("extra_body"), Mapping) else {}
    for place, (name, value) in enumerate((*params.items(), *body.items())):
        leads_outside = isinstance(value, str) and bool(_LEADS_OUTSIDE.search(value))
        if leads_outside or (place < len(params) and not _HARMLESS.fullmatch(name)):
            text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), default=str)
            entry = f"{name}={shown_address(text) if isinstance(value, str) else text}"
            may_leak = leads_outside or "os.environ/" in text or _steers_the_client(name, value)
            yield Reach(f"pass {entry} to LiteLLM", (entry,), may_leak)


def _steers_the_client(name: str, value: Any) -> bool:
    """LiteLLM puts a name that it does not know in the request's body. Its own can move a request, or log it."""
    if isinstance(value, int | float):  # A number or a switch names no place.
        return name.startswith(("ssl_", "use_"))
    if name == "metadata" and isinstance(value, Mapping):  # LiteLLM also reads its loggers' settings from there.
        return "://" in str(value) or any(_steers_the_client(*item) for item in value.items())
    if _WITHIN_A_PROVIDER.fullmatch(name):
        return not re.fullmatch(r"[\w./-]+" if name == "base_model" else r"[\w-]+", str(value))
    return bool(_OF_THE_CLIENT.search(name)) or name in load_litellm().all_litellm_params


def _provider_of(member: Member) -> str:
    prefix, slash, _ = member.model.partition("/")
    if provider := member.params.get("custom_llm_provider") or (slash and prefix):
        return str(provider)
    litellm = load_litellm()  # It takes seconds, so only a bare name is looked up.
    with suppress(litellm.BadRequestError):
        return str(litellm.get_llm_provider(member.model, api_base=member.api_base)[1])
    return "openai"
