"""The models that tell whether one answer entails another."""

from collections.abc import Mapping
from typing import Any

from topla_lc.members.spec import Member
from topla_lc.pipeline.judges.chat import ChatJudge
from topla_lc.pipeline.judges.nli import DEFAULT_MODEL, NLI_PREFIX, NLIJudge
from topla_lc.tasks.meaning.judge import Judge


def build_judge(spec: Any) -> Judge:
    """The judge that `spec` names. Nothing is loaded or called until it is used.

    Args:
        spec: "nli", "nli:NAME_OR_FOLDER", anything that can be a member, what `Judge.describe` gave, or a Judge.
    """
    if isinstance(spec, Judge):
        return spec
    if isinstance(spec, Mapping):
        return ChatJudge(Member.from_settings(spec))
    if isinstance(spec, str) and spec == "nli":
        return NLIJudge(DEFAULT_MODEL)
    if isinstance(spec, str) and spec.startswith(NLI_PREFIX):
        return NLIJudge(spec.removeprefix(NLI_PREFIX))
    return ChatJudge(spec)
