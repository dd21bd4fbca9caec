"""A saved ensemble: a folder with ensemble.json and safetensors weights. docs/formats.md describes it."""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from topla_lc._util import digest, prefixed, replacing, require_local, under
from topla_lc._util.atomic import locked
from topla_lc.decide import Fuser
from topla_lc.decide.combiners import COMBINERS
from topla_lc.decide.reader import QuestionReader
from topla_lc.errors import StorageError, ToplaError, UsageError, one_line
from topla_lc.members.changes import differences
from topla_lc.members.code_hash import lasting_mark, marks_match
from topla_lc.members.replay import chosen, stand_in, storable_settings
from topla_lc.members.spec import Member
from topla_lc.members.stored import MANIFEST as MANIFEST
from topla_lc.members.stored import StoredName, check_no_mock, described_in
from topla_lc.pipeline.chat_helper import ChatReader, chat_helpers
from topla_lc.pipeline.edits import edits_in, hashes_of
from topla_lc.pipeline.fusers.chat import ChatFuser
from topla_lc.pipeline.judges import build_judge
from topla_lc.pipeline.manifest import wrong_type
from topla_lc.pipeline.replacing import after_replacing
from topla_lc.pipeline.saved_deciders import (
    decider_from,
    decider_tensors,
    frontier_from,
    frontier_json,
    frontier_tensors,
)
from topla_lc.pipeline.state import EnsembleState
from topla_lc.pipeline.verifiers import UsersVerifier
from topla_lc.tasks import Task, TaskSpec
from topla_lc.tasks.meaning.judge import Judge

FORMAT_VERSION = 3
_OBJECT = "(object)"


@dataclass(frozen=True)
class SavedEnsemble:
    members: Sequence[Member]
    """The team, and those that other points of its frontier call."""
    state: EnsembleState
    deadline: float | None = None
    raise_undecided: bool = False

    @property
    def called(self) -> list[Member]:
        """The members, and each chat model that helps them."""
        return [*self.members, *(helper.member for helper in self.state.helpers if hasattr(helper, "member"))]

    def with_members(self, change: Callable[[Member], Member]) -> "SavedEnsemble":
        """With `change` applied to each member, and to a chat model that helps them."""
        spec, decider = self.state.spec, self.state.decider
        if isinstance(decider.fuser, ChatFuser):
            decider = replace(decider, fuser=ChatFuser(change(decider.fuser.member)))
        changed: dict[str, Any] = {key: type(one)(change(one.member)) for key, one in chat_helpers(spec).items()}
        spec = replace(spec, **changed)
        state = replace(self.state, spec=spec, decider=decider)
        return replace(self, members=list(map(change, self.members)), state=state)


def tensors_of(state: EnsembleState) -> dict[str, Any]:
    tensors: dict[str, Any] = decider_tensors(state.decider) | {"seen": state.seen}
    tensors |= prefixed("reader.", state.reader.tensors() if state.reader else {})
    tensors |= prefixed("checking.", state.checking)
    tensors |= frontier_tensors(state.frontier) if state.frontier else {}
    return {name: np.array(tensor, order="C") for name, tensor in tensors.items()}


def manifest_of(saved: SavedEnsemble, weights: bytes) -> dict[str, Any]:
    """Kept samples and logs depend on the hash of this. What only a file needs is added by `save`."""
    state, spec, decider = saved.state, saved.state.spec, saved.state.decider
    described = {member.name: member.describe() for member in saved.members}
    manifest = {
        **spec.saved_form(),
        "judge": None if spec.judge is None else spec.judge.describe() or _OBJECT,
        **_added_helpers(spec),
        "choices": spec.choices,
        "members": [described.pop(name) for name in decider.team],
        "quorum": decider.quorum,
        "deadline": saved.deadline,
        "abstention": decider.abstention.settings(),
        "raise_undecided": saved.raise_undecided,
        "combiner": decider.combiner.kind,
        "fuser": decider.fuser and _described(decider.fuser),
        "labels": decider.labels,
        "weights": _weights_name(hashlib.sha256(weights).hexdigest()),
        "pool": dict(state.pool),
        "report": dict(state.report),
    }
    if state.frontier:
        manifest |= {"reserve": list(described.values()), "frontier": frontier_json(state.frontier)}
    return {"format_version": _hashed_version(manifest, weights), **manifest, "checksum": _checksum(manifest, weights)}


def _hashed_version(manifest: Mapping[str, Any], weights: bytes) -> int:
    """Earlier releases hashed an ensemble with the oldest format that could hold it, so its hash still has that."""
    tensors = " ".join(safetensors.numpy.load(weights))
    has_newer_tensor = re.search(r"(?<!\S)(part_calibration|reader\.|pacer\.max_rounds|combiner\.\w+_terms)", tensors)
    has_newer_key = manifest.keys() & {"form", "permute", "reader", "verifier", "frontier"}
    has_newer_value = manifest["task"] == "rating" or "min_call_confidence" in manifest["abstention"]
    return 2 if has_newer_tensor or has_newer_key or has_newer_value else 1


def _added_helpers(spec: TaskSpec) -> dict[str, Any]:
    reader, verifier = spec.reply_reader, spec.verifier
    return ({"reader": reader.member.describe()} if isinstance(reader, ChatReader) else {}) | (
        {"verifier": {"timeout": verifier.timeout, "mark": verifier.mark}}
        if isinstance(verifier, UsersVerifier)
        else {}
    )


def _described(fuser: Fuser) -> dict[str, Any]:
    if isinstance(fuser, ChatFuser):
        return {"member": fuser.member.describe()}
    return {"weights": _weights_name(fuser.identity())}


def _weights_name(digest: str) -> str:
    return f"weights-{digest[:16]}.safetensors"


def _checksum(manifest: Mapping[str, Any], weights: bytes) -> str:
    """Covers what the weights only make sense with. A member's address and limits may be edited."""
    names = [member["name"] for member in manifest["members"]]
    bound = [manifest[key] for key in ("task", "combiner", "labels")]
    if "weights" in (manifest.get("fuser") or ()):
        bound.append(manifest["fuser"])
    if "frontier" in manifest:
        bound.append([point["report"]["team"] for point in manifest["frontier"]["points"]])
    return digest(names, bound, hashlib.sha256(weights).hexdigest())


def check_destination(folder: Path) -> None:
    if any(path.is_file() for path in (folder, *folder.parents)):
        raise UsageError(f"cannot save to {folder}: an ensemble is a folder, and a file is in the way")


def save(saved: SavedEnsemble, folder: Path) -> None:
    """Weights are named by their content and the manifest goes last, so the folder always holds one whole ensemble."""
    check_destination(folder)
    weights = safetensors.numpy.save(tensors_of(saved.state))
    manifest = manifest_of(saved, weights)
    if isinstance(verifier := saved.state.spec.verifier, UsersVerifier):
        manifest["verifier"]["mark"] = lasting_mark(verifier.code)
    try:
        manifest |= {"format_version": FORMAT_VERSION, "as_saved": hashes_of(manifest)}
        text = json.dumps(manifest, indent=2) + "\n"
    except TypeError as error:
        raise UsageError(f"a member's `params` cannot be saved: {error}") from None
    files, fuser = {folder / manifest["weights"]: weights}, saved.state.decider.fuser
    if fuser and (trained := fuser.to_bytes()):
        files[folder / manifest["fuser"]["weights"]] = trained
    try:
        with locked(folder / MANIFEST):
            _write(folder, files | {folder / MANIFEST: text.encode()})
    except OSError as error:
        raise StorageError(f"cannot save to {folder}: {error.strerror}") from None


def _write(folder: Path, files: Mapping[Path, bytes]) -> None:
    new_files = [path for path in files if not path.exists()]
    try:
        for path, content in files.items():
            with replacing(path, is_private=False) as temporary:
                temporary.write_bytes(content)
    except OSError:
        with suppress(OSError):
            for path in new_files:
                path.unlink(missing_ok=True)
        raise
    for old in folder.glob(f"weights-{'[0-9a-f]' * 16}.safetensors"):
        if old not in files:
            old.unlink()


class Objects(NamedTuple):
    """What the user passes again, because a file cannot hold it."""

    task: Task | None = None
    judge: Any = None
    fuser: Any = None
    reader: Any = None
    verifier: Any = None


def load(folder: Path, given: Mapping[str, Any], own: Objects) -> SavedEnsemble:
    """`given` holds members, by name, that replace the saved ones."""
    if not (folder / MANIFEST).is_file():
        raise UsageError(f"{folder} is not a saved ensemble: it has no {MANIFEST}")
    content = b""
    try:
        content = (folder / MANIFEST).read_bytes()
        manifest = json.loads(content.decode("utf-8-sig"))
        version = manifest.get("format_version") if isinstance(manifest, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise UsageError(
                f"{folder} has format version {version}, newer than this topla-lc reads ({FORMAT_VERSION}): upgrade it"
            )
        if problem := wrong_type(manifest):
            raise ValueError(f"in {MANIFEST}, {problem}")
        weights = (folder / Path(manifest["weights"]).name).read_bytes()
        if manifest["format_version"] < 1 or _checksum(manifest, weights) != manifest["checksum"]:
            raise ValueError("its weights do not match its members, task and labels")
        members, helpers = _members(manifest, given), _for_helpers(given, manifest["pool"])
        spec = TaskSpec.from_saved(manifest, own.task, _judge(manifest["judge"], own.judge, helpers))
        reader = _helper("reader", manifest.get("reader"), own.reader, helpers)
        spec = replace(
            spec, reply_reader=ChatReader(reader) if reader else None, verifier=_verifier(manifest, own.verifier)
        )
        fuser = _fuser(folder, manifest.get("fuser") or {}, own.fuser, helpers)
        state = _state(manifest, weights, spec, members, fuser)
        loaded = SavedEnsemble(members, state, manifest["deadline"], manifest["raise_undecided"])
        return replace(
            loaded, state=after_replacing(state, edits_in(manifest) | _changed(manifest, loaded, own, given))
        )
    except ToplaError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        if isinstance(error, FileNotFoundError) and (folder / MANIFEST).read_bytes() != content:
            return load(folder, given, own)  # Another run has just saved over it.
        cause = f"{MANIFEST} lacks {error}" if isinstance(error, KeyError) else one_line(error)
        raise UsageError(f"the saved ensemble {folder} is damaged: {cause}") from None


def _changed(
    manifest: Mapping[str, Any], loaded: SavedEnsemble, own: Objects, given: Mapping[str, Any]
) -> dict[str, str]:
    """For each model that the user replaced, the first setting that is not as it was."""
    spec, fuser, marks = loaded.state.spec, loaded.state.decider.fuser, loaded.state.report.get("objects", {})
    stored = [*manifest["members"], *manifest.get("reserve", ())]
    pairs = [pair for pair in zip(stored, loaded.members, strict=True) if pair[0]["name"] in given]
    helpers = {"judge": spec.judge, "reader": spec.reply_reader, "fuser": fuser}
    described = {**manifest, "fuser": (manifest.get("fuser") or {}).get("member")}
    is_other = isinstance(spec.verifier, UsersVerifier) and not _is_marked(spec.verifier, manifest["verifier"]["mark"])
    changed = {"the verifier": "code"} if is_other else {}
    for role, helper in helpers.items():
        was, member = described.get(role), getattr(helper, "member", None)
        if isinstance(was, dict) and member:
            pairs += [(was, member)] if getattr(own, role) is not None or was["name"] in given else []
        elif role == "judge" and spec.judge and (spec.judge.describe() or _OBJECT) != was:
            changed["the judge"] = "model"
    return changed | {was["name"]: key for was, now in pairs if (key := next(differences(was, now, marks), None))}


def _is_marked(verifier: UsersVerifier, saved: str) -> bool:
    """Format 2 has one hash, of the bytecode."""
    return marks_match(lasting_mark(verifier.code) if "+" in saved else verifier.mark, saved)


def _for_helpers(given: Mapping[str, Any], voters: Mapping[str, int]) -> dict[str, Any]:
    """A model that also votes lends the judge or the fuser its address, key and price, but not its way of sampling."""
    return {
        name: replace(model, temperature=None, max_tokens=None) if name in voters else model
        for name, model in given.items()
        if name not in voters or (isinstance(model, Member) and model.abilities.has_address)
    }


def _restored(described: Mapping[str, Any], given: Any, is_called: bool = True, is_helper: bool = False) -> Member:
    try:
        settings = storable_settings(described, is_helper)
        if given is None:
            check_no_mock(described)
        member = Member.from_settings(settings) if given is None else Member.in_place_of(settings, given)
    except UsageError as error:
        raise UsageError(f"{MANIFEST}, member {described['name']!r:.80}: {error}") from None
    if is_called:
        member.check_prompt()
    return member


def _judge(described: Any, given: Any, by_name: Mapping[str, Any]) -> Judge | None:
    if given is None and described == _OBJECT:
        raise UsageError("the ensemble's judge could not be saved: pass it as `judge` to load")
    if given is None and isinstance(described, dict):
        given = _restored(described, by_name.get(described["name"]), is_helper=True)
    elif given is None and described is not None:
        given = StoredName(described)
    return None if given is None else build_judge(given)


def _helper(role: str, described: Mapping[str, Any] | None, given: Any, by_name: Mapping[str, Any]) -> Member | None:
    if described is None and given is not None:
        raise UsageError(f"the ensemble was saved with no chat model as its {role}, so `{role}` has none to replace")
    if described is None:
        return None
    if given is None and described["model"] is None:
        raise UsageError(f"the ensemble's {role} could not be saved: pass it as `{role}` to load")
    return _restored(described, by_name.get(described["name"]) if given is None else given, is_helper=True)


def _verifier(manifest: Mapping[str, Any], given: Any) -> UsersVerifier | None:
    if "verifier" in manifest and given is None:
        raise UsageError("the ensemble's verifier is code, and could not be saved: pass it as `verifier` to load")
    if "verifier" not in manifest and given is not None:
        raise UsageError("the ensemble was saved with no verifier; fit one that has it")
    return None if given is None else UsersVerifier(given, manifest["verifier"]["timeout"])


def _fuser(folder: Path, described: Mapping[str, Any], given: Any, by_name: Mapping[str, Any]) -> Fuser | None:
    if member := _helper("fuser", described.get("member"), given, by_name):
        return ChatFuser(member)
    if not described:
        return None
    require_local("an ensemble fitted with the summary method")
    from topla_lc.pipeline.fusers.summary import SummaryFuser

    content = (folder / Path(described["weights"]).name).read_bytes()
    if _weights_name(sha := hashlib.sha256(content).hexdigest()) != described["weights"]:
        raise ValueError(f"{described['weights']} has changed since it was written")
    return SummaryFuser.from_bytes(content, sha)


def _state(
    manifest: Mapping[str, Any], weights: bytes, spec: TaskSpec, members: Sequence[Member], fuser: Fuser | None
) -> EnsembleState:
    if manifest["combiner"] not in COMBINERS:
        raise UsageError(f"the combiner {manifest['combiner']!r} is from a newer topla-lc: upgrade it")
    tensors, samples = safetensors.numpy.load(weights), {str(member.name): member.k or 1 for member in members}
    team = [member["name"] for member in manifest["members"]]
    decider = replace(decider_from(manifest, team, tensors, samples), fuser=fuser)
    reader = QuestionReader.from_tensors(learned) if (learned := under("reader.", tensors)) else None
    frontier = frontier_from(manifest, tensors, samples) if "frontier" in manifest else None
    pool, report = dict(manifest["pool"]), dict(manifest["report"])
    return EnsembleState(spec, decider, pool, report, tensors["seen"], reader, frontier, under("checking.", tensors))


def names_in(folder: Path) -> Collection[str]:
    """Those that `load` takes members for. Empty if it cannot be read, which `load` will explain."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        return _names(json.loads((folder / MANIFEST).read_text("utf-8-sig")))
    return ()


def _names(manifest: Mapping[str, Any]) -> dict[str, None]:
    """Members that pruning dropped may be passed too: the caller need not know the team."""
    return dict.fromkeys([*(one["name"] for one in described_in(manifest).values()), *manifest["pool"]])


def _members(manifest: Mapping[str, Any], given: Mapping[str, Any]) -> list[Member]:
    described = {settings["name"]: settings for settings in manifest["members"]}
    chosen(_names(manifest), list(given))
    if objects := [name for name, settings in described.items() if settings["model"] is None and name not in given]:
        raise UsageError(f"{', '.join(objects)} could not be saved: pass members={{{objects[0]!r}: model}} to load")
    # One that only another point calls is asked for when that point is chosen.
    return [_restored(settings, given.get(name)) for name, settings in described.items()] + [
        stand_in(one)
        if one["model"] is None and one["name"] not in given
        else _restored(one, given.get(one["name"]), False)
        for one in manifest.get("reserve", ())
    ]
