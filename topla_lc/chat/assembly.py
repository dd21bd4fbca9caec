"""Turns an ensemble's settings into its panel and its state, and keeps a copy's fit through a change of settings."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from uuid import uuid4

import safetensors.numpy

from topla_lc._util.digests import digest
from topla_lc.decide.abstention import RULES, Abstention
from topla_lc.decide.fuser import Fuser
from topla_lc.errors import ToplaWarning, UsageError
from topla_lc.members.build import named_members
from topla_lc.members.identity import hides_behaviour, member_digest
from topla_lc.members.panel import Panel
from topla_lc.pipeline import saved
from topla_lc.pipeline.fusers.chat import ChatFuser
from topla_lc.pipeline.judges import build_judge
from topla_lc.pipeline.state import EnsembleState
from topla_lc.tasks.spec import TaskSpec

_SAMPLING = ("k", "temperature", "max_tokens", "probabilities")
MEMBER_DEFAULTS = (*_SAMPLING, "seed", "timeout")
_FIXED_BY_A_FIT = ("models", "task", "choices", "judge", "fuser")
_POLICY = ("quorum", "adaptive", *RULES)
SETTINGS = (*_FIXED_BY_A_FIT, *MEMBER_DEFAULTS, *_POLICY, "deadline", "raise_undecided")


@dataclass(frozen=True, eq=False, repr=False)
class Assembly:
    settings: Mapping[str, Any]
    """The values of the ensemble's fields that it was made for."""
    panel: Panel
    state: EnsembleState
    has_own_members: bool = False
    """Whether `models` is from a fit or a file. Those members hold every setting, so a changed one is put on all."""
    token: str = field(default_factory=lambda: uuid4().hex)

    @classmethod
    def of(cls, settings: Mapping[str, Any], panel: Panel | None = None) -> "Assembly":
        panel = panel or _panel(settings)
        judge, fuser, choices = settings["judge"], settings["fuser"], settings["choices"]
        judge = None if judge is None else build_judge(judge)
        spec = TaskSpec(settings["task"], None if choices is None else tuple(choices), judge)
        if not isinstance(fuser, Fuser | None):
            fuser = ChatFuser(fuser, max_tokens=settings["max_tokens"], timeout=settings["timeout"])
        if fuser and fuser.is_trained:
            raise UsageError("a trained fuser belongs to the ensemble that was fitted with it")
        return cls(settings, panel, EnsembleState.untrained(spec, panel, *_policy(settings), fuser))

    def with_state(self, state: EnsembleState, pool: Panel) -> "Assembly":
        """One that decides by `state`, with settings that say so."""
        spec, decider, panel = state.spec, state.decider, pool.only(state.decider.team)
        own = (list(panel.members.values()), spec.task, spec.choices, spec.judge, decider.fuser)
        policy = (decider.quorum, decider.stopping is not None, *(getattr(decider.abstention, rule) for rule in RULES))
        settings = {**self.settings, **dict(zip((*_FIXED_BY_A_FIT, *_POLICY), (*own, *policy), strict=True))}
        return Assembly(settings, panel, state, has_own_members=True)

    def for_settings(self, settings: Mapping[str, Any]) -> "Assembly":
        """Members whose settings are unchanged keep their back ends, so that their limits hold for all copies."""
        changed = [key for key in SETTINGS if settings[key] != self.settings[key]]
        if not changed:
            return self
        state, panel, defaults = self.state, self.panel, [key for key in changed if key in MEMBER_DEFAULTS]
        if state.report and (fixed := [key for key in changed if key in _FIXED_BY_A_FIT]):
            raise UsageError(f"a fitted ensemble cannot change its `{fixed[0]}`: change the unfitted one, and fit that")
        if "models" in changed:
            return Assembly.of(settings)
        if defaults:
            if self.has_own_members:
                unset: dict[str, Any] = dict.fromkeys(defaults)
                settings = {**settings, "models": [replace(member, **unset) for member in panel.members.values()]}
            panel = _panel(settings)
        if not state.report and (defaults or set(changed) & set(_FIXED_BY_A_FIT)):
            return replace(Assembly.of(settings, panel), has_own_members=self.has_own_members)
        if sampling := [key for key in changed if key in _SAMPLING]:
            message = f"the ensemble was fitted with another `{sampling[0]}`, so its confidence may be off"
            warnings.warn(message, ToplaWarning, stacklevel=4)
        if sampling or set(changed) & set(_POLICY):  # It now answers other questions than those that bounded its error.
            state = state.without_guarantee().with_policy(panel, *_policy(settings))
        return replace(self, settings=settings, panel=panel, state=state)

    def as_saved(self) -> saved.SavedEnsemble:
        members = list(self.panel.members.values())
        return saved.SavedEnsemble(members, self.state, self.settings["deadline"], self.settings["raise_undecided"])

    @cached_property
    def configuration(self) -> str:
        """A hash of all that can be told about it, the same in every process."""
        manifest = saved.manifest_of(self.as_saved(), safetensors.numpy.save(saved.tensors_of(self.state)))
        members, fuser = list(map(member_digest, self.panel.members.values())), self.state.decider.fuser
        return digest(manifest, self.state.spec.identity(), members, fuser and fuser.identity())

    @cached_property
    def cache_token(self) -> str:
        """What `configuration` leaves open. An ensemble that runs a user's own code shares no cached replies."""
        spec, judge = self.state.spec, self.state.spec.judge
        helpers = [getattr(helper, "member", None) for helper in self.state.helpers]
        is_own_judge = judge is not None and judge.describe() is None
        is_own_task = not isinstance(spec.task, str) and spec.task.saved_settings() is None
        has_own_model = hides_behaviour([*self.panel.members.values(), *helpers])
        return self.token if is_own_judge or is_own_task or has_own_model else ""


def _panel(settings: Mapping[str, Any]) -> Panel:
    return Panel(named_members(settings["models"], **{key: settings[key] for key in MEMBER_DEFAULTS}))


def _policy(settings: Mapping[str, Any]) -> tuple[int, Abstention, bool]:
    return settings["quorum"], Abstention(**{rule: settings[rule] for rule in RULES}), settings["adaptive"]
