"""Which key goes to which address. LiteLLM would send a provider's variable to any, and OpenAI's to other providers."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from topla_lc.errors import UsageError
from topla_lc.members.credentials import HIDDEN, shown_address, shown_variable
from topla_lc.members.spec import Member

_PLACEHOLDER = "no-key-needed"
"""LiteLLM looks for a key only if it is given none."""

_FAMILY = re.compile(r"^(text-completion-|custom_|aiohttp_)|_(chat|text|beta)$")
_AZURE = r"[\w-]+\.(openai|cognitiveservices|services\.ai|api\.cognitive)\.(azure|microsoft)\.(com|us|cn)"
# LiteLLM names the other providers' hosts itself.
_HOSTS = {
    "openai": r"(\w+\.)?api\.openai\.com",
    "anthropic": r"api\.anthropic\.com",
    "gemini": r"generativelanguage\.googleapis\.com",
    "vertex_ai": r"([\w-]+-)?aiplatform(\.\w+\.rep)?\.googleapis\.com",
    "azure": _AZURE,
    "azure_ai": rf"{_AZURE}|[\w.-]+\.(models|inference)\.ai\.azure\.com",
    "bedrock": r"([\w-]+\.)?bedrock-runtime(-fips)?\.[a-z]+(-[a-z]+)+-\d\.(vpce\.)?amazonaws\.com",
    "openrouter": r"(\w+\.)?openrouter\.ai",
    "cohere": r"api\.cohere\.(com|ai)",
    "huggingface": r"(router|api-inference)\.huggingface\.co",
    "databricks": r"[\w.-]+\.((cloud|gcp)\.databricks\.com|azuredatabricks\.net)",
    "watsonx": r"[\w.-]+\.ml\.cloud\.ibm\.com",
    "cloudflare": r"api\.cloudflare\.com",
    "amazon_nova": r"api\.nova\.amazon\.com",
    "ovhcloud": r"[\w.-]+\.endpoints\.kepler\.ai\.cloud\.ovh\.net",
    "minimax": r"api\.minimax(\.io|i\.com)",
    "moonshot": r"api\.moonshot\.(ai|cn)",
}
_BASE_VARIABLES = {
    "bedrock": ("AWS_BEDROCK_RUNTIME_ENDPOINT",),
    "vertex_ai": ("VERTEXAI_API_BASE", "VERTEX_API_BASE"),
    "huggingface": ("HF_API_BASE",),
    "watsonx": ("WATSONX_URL",),
}
_KEY_VARIABLES = {
    "huggingface": ("HF_TOKEN", "HUGGINGFACE_API_KEY"),
    "gemini": ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    "azure": ("AZURE_API_KEY", "AZURE_OPENAI_API_KEY"),
    "cometapi": ("COMETAPI_API_KEY", "COMETAPI_KEY"),
    "bedrock": ("AWS_BEARER_TOKEN_BEDROCK",),
}
# These log in by other means, even when they are given a key: always, or if one of these variables is set.
_LOG_IN = ("vertex_ai", "gdc", "oci", "sap", "chatgpt", "github_copilot")
_LOG_IN_WITH = {
    "azure": ("AZURE_PASSWORD",),
    "databricks": ("DATABRICKS_CLIENT_SECRET",),
    "gigachat": ("GIGACHAT_ACCESS_TOKEN",),
    "watsonx": ("WATSONX_TOKEN", "WATSONX_ZENAPIKEY"),
}
_OWN_LOGIN = ("aws_secret_access_key", "vertex_credentials", "azure_ad_token", "azure_ad_token_provider", "oci_key")


class Key(NamedTuple):
    value: str | None
    """With None, LiteLLM finds the provider's own."""
    advice: str = ""
    """To follow the error if the server refuses it."""


def key_for(member: Member, provider: str, has_found_key: bool, litellm: Any) -> Key:
    """`has_found_key` says whether LiteLLM found a key of this provider when it looked the model up."""
    own, address = _own_key(member), address_of(member)
    if any(member.params.get(name) for name in _OWN_LOGIN):
        return Key(own)
    variable = key_variables(provider)[0]
    if address and not belongs_to(provider, address, litellm):
        base = _base_variables(provider)[0]
        if (family := _family(provider)) in _LOG_IN or any(map(os.getenv, _LOG_IN_WITH.get(family, ()))):
            cause = f"LiteLLM would send your {provider} credentials to {shown_address(address)}"
            raise UsageError(f"{member.name}: {cause}; if you trust that address, also put it in {base}")
        advice = f"; give the member `api_key` or `api_key_env`, as {variable} goes only to {provider} and to {base}"
        return Key(own) if own else Key(_in_header(member) or _PLACEHOLDER, advice)
    if own or has_found_key or litellm.api_key:
        return Key(own)
    advice, family = f"; set {variable}, or give the member `api_key` or `api_key_env`", _family(provider)
    key = next(filter(None, map(os.getenv, key_variables(provider))), None) or getattr(litellm, f"{family}_key", None)
    if family in litellm.openai_compatible_providers and family not in (*_LOG_IN, "azure_ai"):
        if key or not (address or litellm.openai_key or os.getenv("OPENAI_API_KEY")):
            return Key(key)
        return Key(_in_header(member) or _PLACEHOLDER, advice)  # Or it would fall back on OpenAI's key.
    # These clients send nothing without a key, and a server of the user's own may need none.
    insists = family == "openai" or (family == "anthropic" and not os.getenv("ANTHROPIC_AUTH_TOKEN"))
    return Key(_PLACEHOLDER, advice) if address and insists and not key else Key(None)


def address_of(member: Member) -> str | None:
    """Some providers take it in the model's name."""
    found = re.search(r"\w+://.*", member.model, re.DOTALL)
    return found[0] if found else member.api_base


def key_variables(provider: str) -> tuple[str, ...]:
    return _KEY_VARIABLES.get(family := _family(provider)) or (f"{family.upper()}_API_KEY",)


def belongs_to(provider: str, address: str, litellm: Any) -> bool:
    """Whether it is the provider's own, or the one in its base-URL variable."""
    place = shown_address(address).partition("?")[0]
    named, hosts = [os.getenv(name) for name in _base_variables(provider)], [_HOSTS.get(family := _family(provider))]
    if family not in _LOG_IN:  # To look one of those up may start its login.
        with suppress(Exception):  # Some providers raise a bare Exception if they are not set up.
            named.append(litellm.get_llm_provider(f"{provider}/model")[3])
        with suppress(litellm.BadRequestError):
            for known in litellm.openai_compatible_endpoints:
                host = known.removeprefix("https://").partition("/")[0]
                if host in place and _family(litellm.get_llm_provider("model", api_base=known)[1]) == family:
                    hosts.append(re.escape(host))
    is_named = any(_is_at(place, shown_address(one).partition("?")[0]) for one in named if one)
    return is_named or any(re.match(rf"(?ai)https://({one})(:443)?(/|$)", place) for one in hosts if one)


def is_below(address: str, stem: str) -> bool:
    """Texts are compared, as two parsers can find two hosts in one address."""
    climbs = re.search(r"(\.|%2e){2}", address[len(stem) :], re.IGNORECASE)
    return "://" in stem and address.startswith((f"{stem}/", f"{stem}?")) and not climbs


def _is_at(address: str, base: str) -> bool:
    address, base = address.rstrip("/"), base.rstrip("/")
    return address.removesuffix("/v1") == base.removesuffix("/v1") or is_below(address, base)


def _family(provider: str) -> str:
    return _FAMILY.sub("", provider)


def _base_variables(provider: str) -> tuple[str, ...]:
    name = (family := _family(provider)).upper()
    return (*_BASE_VARIABLES.get(family, ()), f"{name}_API_BASE", f"{name}_BASE_URL")


def _own_key(member: Member) -> str | None:
    key = member.api_key
    if key is None and member.api_key_env is not None:
        key = os.environ.get(member.api_key_env, "")
        if not key.strip():
            variable = shown_variable(member.api_key_env).replace(HIDDEN, "named by api_key_env")
            raise UsageError(f"{member.name}: the environment variable {variable} is not set")
    return key and key.strip()


def _in_header(member: Member) -> str | None:
    """A key that the user gave as a header, which the placeholder must not replace."""
    headers: Mapping[str, Any] = member.params.get("extra_headers") or {}
    given = (str(value) for name, value in headers.items() if name.lower() == "authorization")
    return next((value.removeprefix("Bearer ") for value in given if value.startswith("Bearer ")), None)
