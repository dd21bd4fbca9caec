"""A fuser in a saved ensemble: a chat model's settings, or the name of TOPLA-Summary's weights."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from topla_lc._util.extras import require_local
from topla_lc.decide.fuser import Fuser
from topla_lc.errors import UsageError
from topla_lc.members.replay import storable_settings
from topla_lc.members.spec import Member
from topla_lc.pipeline.fusers.chat import ChatFuser


def describe(fuser: Fuser | None) -> dict[str, Any] | None:
    if isinstance(fuser, ChatFuser):
        return {"member": fuser.member.describe()}
    return {"weights": weights_name(fuser.identity())} if fuser else None


def files_of(fuser: Fuser | None) -> dict[str, bytes]:
    return {weights_name(fuser.identity()): content} if fuser and (content := fuser.to_bytes()) else {}


def read(folder: Path, described: Mapping[str, Any] | None, given: Any, by_name: Mapping[str, Any]) -> Fuser | None:
    """`given` is a model in the place of a saved chat fuser, as is one of its name in `by_name`.

    Raises ValueError or OSError if the files are damaged.
    """
    if given is not None and (described is None or "member" not in described):
        raise UsageError("the ensemble was saved with no chat model as its fuser, so `fuser` has none to replace")
    if described is None:
        return None
    if "member" in described:
        settings = storable_settings(described["member"])
        if given is None and settings["model"] is not None:
            given = by_name.get(str(settings["name"]))
        if settings["model"] is None and given is None:
            raise UsageError("the ensemble's fuser could not be saved: pass it as `fuser` to load")
        return ChatFuser(Member.from_settings(settings) if given is None else Member.in_place_of(settings, given))
    require_local("an ensemble fitted with the summary method")
    from topla_lc.pipeline.fusers.summary import SummaryFuser

    content = (folder / Path(described["weights"]).name).read_bytes()
    digest = hashlib.sha256(content).hexdigest()
    if weights_name(digest) != described["weights"]:
        raise ValueError(f"{described['weights']} has changed since it was written")
    return SummaryFuser.from_bytes(content, digest)


def weights_name(digest: str) -> str:
    return f"weights-{digest[:16]}.safetensors"
