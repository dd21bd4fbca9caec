"""All that is known of the formats that earlier releases saved ensembles in. Only today's is ever written."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import safetensors.numpy

from topla_lc.members.code_hash import lasting_mark, marks_match
from topla_lc.members.stored import described_in
from topla_lc.pipeline.edits import THE_WHOLE, hashes_of, is_bounded
from topla_lc.pipeline.verifiers import UsersVerifier

_PROVIDERS = ("openai", "anthropic", "gemini", "azure", "bedrock", "vertex_ai", "openrouter", "ollama", "ollama_chat")


def upgraded(manifest: dict[str, Any], verifier: Any) -> dict[str, Any]:
    """In today's format. `verifier` is the code that the user passes again."""
    if manifest["format_version"] >= 3:
        return manifest
    as_saved = hashes_of(manifest)
    for who, key in _contradictions(manifest) if is_bounded(manifest) else ():
        as_saved[who][key] = "edited"
    # Format 2 knows a verifier by one hash, of its bytecode.
    saved = manifest.get("verifier")
    if saved and verifier is not None and marks_match(UsersVerifier(verifier).mark, saved["mark"]):
        manifest = manifest | {"verifier": saved | {"mark": lasting_mark(verifier)}}
    return manifest | {"as_saved": as_saved}


def hashed_version(manifest: Mapping[str, Any], weights: bytes) -> int:
    """Earlier releases hashed an ensemble with the oldest format that could hold it, so its hash still has that."""
    tensors = " ".join(safetensors.numpy.load(weights))
    has_newer_tensor = re.search(r"(?<!\S)(part_calibration|reader\.|pacer\.max_rounds|combiner\.\w+_terms)", tensors)
    has_newer_key = manifest.keys() & {"form", "permute", "reader", "verifier", "frontier"}
    has_newer_value = manifest["task"] == "rating" or "min_call_confidence" in manifest["abstention"]
    return 2 if has_newer_tensor or has_newer_key or has_newer_value else 1


def _contradictions(manifest: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Formats 1 and 2 have no hashes, but they say some things twice."""
    if (bound := manifest["report"].get("guarantee")) and bound["min_confidence"] not in [
        manifest["abstention"].get(rule) for rule in ("min_confidence", "min_call_confidence")
    ]:
        yield THE_WHOLE, "abstention"
    if frontier := manifest.get("frontier"):
        point = frontier["points"][frontier["chosen"]]
        yield from ((THE_WHOLE, rule) for rule in ("quorum", "abstention") if manifest[rule] != point[rule])
    members = [*manifest["members"], *manifest.get("reserve", ())]
    yield from ((one["name"], "k") for one in members if one.get("k", 1) != manifest["pool"][one["name"]])
    for who, one in described_in(manifest).items():
        if one["model"] and _names_another_model(one["name"], one["model"]):
            yield who, "model"


def _names_another_model(name: str, model: str) -> bool:
    """By default a member is named after its model. A name that starts with a provider was hardly chosen otherwise."""
    named = re.sub(r"(@[0-9a-f]{6})?(#\d+)?$", "", name)
    provider, slash, rest = named.partition("/")
    return bool(slash) and provider in (*_PROVIDERS, model.partition("/")[0]) and not model.endswith(f"/{rest}")
