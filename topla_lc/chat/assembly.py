"""Turns an ensemble's settings into its panel and its state, and keeps a copy's fit through a change of settings."""

import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from uuid import uuid4

import safetensors.numpy

from topla_lc._util import digest
from topla_lc.decide import THRESHOLDS, Abstention, Fuser
from topla_lc.errors import ToplaWarning, UsageError
from topla_lc.members.build import named_members
from topla_lc.members.identity import hides_behaviour, member_digest
from topla_lc.members.panel import Panel
from topla_lc.members.spec import Member
from topla_lc.pipeline import saved
from topla_lc.pipeline.chat_helper import ChatHelper, ChatReader, with_timeout
from topla_lc.pipeline.decision_log import DecisionLog
from topla_lc.pipeline.fusers.chat import ChatFuser
from topla_lc.pipeline.judges import build_judge
from topla_lc.pipeline.state import EnsembleState
from topla_lc.pipeline.verifiers import UsersVerifier
from topla_lc.tasks import TaskSpec

_SAMPLING = ("k", "temperature", "max_tokens", "probabilities")
MEMBER_DEFAULTS = (*_SAMPLING, "seed", "timeout")
_FIXED_BY_A_FIT = ("models", "task", "choices", "permute", "judge", "reader", "verifier", "fuser")
_POLICY = ("quorum", "adaptive", "max_rounds", *THRESHOLDS)
SETTINGS = (*_FIXED_BY_A_FIT, *MEMBER_DEFAULTS, *_POLICY, "deadline", "raise_undecided")


@dataclass(frozen=True, eq=False, repr=False)
class Assembly:
    settings: Mapping[str, Any]
    """The values of the ensemble's fields that it was made for."""
    panel: Panel
    state: EnsembleState
    own_settings: Mapping[str, Collection[str]]
    """For each member, the settings that it did not take from the ensemble."""
    reserve: Panel = field(default_factory=lambda: Panel([]))
    """The members that only other points of the frontier call."""
    token: str = field(default_factory=lambda: uuid4().hex)
    _logs: dict[Path, DecisionLog] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "Assembly":
        panel = Panel(_filled(settings["models"], settings))
        given = dict(zip(panel.members, settings["models"], strict=True))
        members = {name: one for name, one in given.items() if isinstance(one, Member)}
        own = {name: [key for key in MEMBER_DEFAULTS if getattr(one, key) is not None] for name, one in members.items()}
        return cls(settings, panel, _untrained(settings, panel), own)

    def with_state(self, state: EnsembleState, pool: Panel) -> "Assembly":
        """One that decides by `state`, with settings that say so."""
        spec, decider, panel = state.spec, state.decider, pool.only(state.decider.team)
        helpers = (spec.judge, spec.reply_reader, spec.verifier, decider.fuser)
        own = (list(panel.members.values()), spec.task, spec.choices, spec.permute, *helpers)
        policy = (
            decider.quorum,
            decider.stopping is not None,
            decider.stopping.max_rounds if decider.stopping else self.settings["max_rounds"],
            *(getattr(decider.abstention, rule) for rule in THRESHOLDS),
        )
        settings = {**self.settings, **dict(zip((*_FIXED_BY_A_FIT, *_POLICY), (*own, *policy), strict=True))}
        others = [name for name in state.frontier.members if name not in decider.team] if state.frontier else []
        return Assembly(settings, panel, state, self.own_settings, pool.only(others))

    def for_settings(self, settings: Mapping[str, Any]) -> "Assembly":
        """Members whose settings are unchanged keep their back ends, so that their limits hold for all copies."""
        changed = [key for key in SETTINGS if settings[key] != self.settings[key]]
        if not changed:
            return self
        state, learned = self.state, self.state.decider
        lacks_rule = learned.is_calibrated and learned.stopping is None
        fixed = [key for key in changed if key in _FIXED_BY_A_FIT or (key == "adaptive" and lacks_rule)]
        fixed += ["max_rounds"] * ("max_rounds" in changed and state.frontier is not None)
        if state.report and fixed:
            raise UsageError(f"a fitted ensemble cannot change its `{fixed[0]}`: change the unfitted one, and fit that")
        if settings["deadline"] is not None and not settings["deadline"] > 0:
            raise UsageError(f"deadline must be a number above 0, not {settings['deadline']!r}")
        if "models" in changed:
            return Assembly.of(settings)
        defaults = [key for key in changed if key in MEMBER_DEFAULTS]
        panel, reserve = (self._panel_with(one, settings, defaults) for one in (self.panel, self.reserve))
        if isinstance(fuser := settings["fuser"], ChatFuser) and (limits := {*defaults} & {"max_tokens", "timeout"}):
            settings = {**settings, "fuser": ChatFuser(replace(fuser.member, **{key: settings[key] for key in limits}))}
            state = replace(state, decider=replace(learned, fuser=settings["fuser"]))
        if isinstance(verifier := settings["verifier"], UsersVerifier) and "timeout" in defaults:
            settings = {**settings, "verifier": replace(verifier, timeout=settings["timeout"])}
            state = replace(state, spec=replace(state.spec, verifier=settings["verifier"]))
        if "timeout" in defaults:
            state = replace(state, spec=with_timeout(state.spec, settings["timeout"]))
            timed = {"judge": state.spec.judge, "reader": state.spec.reply_reader}
            settings = {**settings, **{key: one for key, one in timed.items() if isinstance(settings[key], ChatHelper)}}
        if not state.report and (defaults or set(changed) & set(_FIXED_BY_A_FIT)):
            return Assembly(settings, panel, _untrained(settings, panel), self.own_settings)
        if unlike := [key for key in changed if key in (*_SAMPLING, "adaptive", "max_rounds")]:
            losses = ["its confidence may be off"] * (unlike[0] in _SAMPLING)
            if losses := losses + ["its error bound is withdrawn"] * ("guarantee" in state.report):
                message = f"the ensemble was fitted with another `{unlike[0]}`, so {', and '.join(losses)}"
                warnings.warn(message, ToplaWarning, stacklevel=4)
            state = state.without_guarantee()
        if unlike or set(changed) & set(_POLICY):
            state.check_bound_allows(*_policy(settings)[:2])
            state = state.with_policy(panel, *_policy(settings))
        return replace(self, settings=settings, panel=panel, state=state, reserve=reserve)

    def _panel_with(self, panel: Panel, settings: Mapping[str, Any], changed: Collection[str]) -> Panel:
        if not changed or not panel.members:
            return panel
        members = []
        for name, member in panel.members.items():
            inherited: dict[str, Any] = {key: None for key in changed if key not in self.own_settings.get(name, ())}
            members.append(replace(member, **inherited))
        return panel.with_members(dict(zip(panel.members, _filled(members, settings), strict=True)))

    def as_saved(self) -> saved.SavedEnsemble:
        members = list(self.panel.joined(self.reserve).members.values())
        return saved.SavedEnsemble(members, self.state, self.settings["deadline"], self.settings["raise_undecided"])

    @cached_property
    def configuration(self) -> str:
        """A hash of all that can be told about it, the same in every process."""
        manifest = saved.manifest_of(self.as_saved(), safetensors.numpy.save(saved.tensors_of(self.state)))
        members, fuser = list(map(member_digest, self.panel.members.values())), self.state.decider.fuser
        return digest(manifest, self.state.spec.identity(), members, fuser and fuser.identity())

    @property
    def version(self) -> str:
        return self.configuration[:16]

    def log_at(self, path: Path) -> DecisionLog:
        if path not in self._logs:
            self._logs[path] = DecisionLog(path, self.panel)
        return self._logs[path]

    @cached_property
    def cache_token(self) -> str:
        """What `configuration` leaves open. An ensemble that runs a user's own code shares no cached replies."""
        spec, judge = self.state.spec, self.state.spec.judge
        helpers = [getattr(helper, "member", None) for helper in self.state.helpers]
        is_own_judge = judge is not None and judge.describe() is None
        is_local_class = "<locals>" in spec.kind.__qualname__
        parts = [*self.panel.members.values(), *helpers, getattr(spec.task, "__dict__", None)]
        return self.token if spec.verifier or is_own_judge or is_local_class or hides_behaviour(parts) else ""


def _filled(models: Any, settings: Mapping[str, Any]) -> list[Member]:
    return named_members(models, **{key: settings[key] for key in MEMBER_DEFAULTS})


def _untrained(settings: Mapping[str, Any], panel: Panel) -> EnsembleState:
    judge, fuser, choices = settings["judge"], settings["fuser"], settings["choices"]
    judge = None if judge is None else build_judge(judge)
    spec = TaskSpec(settings["task"], None if choices is None else tuple(choices), judge, permute=settings["permute"])
    if (reader := settings["reader"]) is not None:
        spec = replace(spec, reply_reader=reader if isinstance(reader, ChatReader) else ChatReader(reader))
    if settings["timeout"] is not None:
        spec = with_timeout(spec, settings["timeout"])
    if (code := settings["verifier"]) is not None:
        spec = replace(
            spec, verifier=code if isinstance(code, UsersVerifier) else UsersVerifier(code, settings["timeout"])
        )
    if not isinstance(fuser, Fuser | None):
        fuser = ChatFuser(fuser, max_tokens=settings["max_tokens"], timeout=settings["timeout"])
    if fuser and fuser.is_trained:
        raise UsageError("a trained fuser belongs to the ensemble that was fitted with it")
    return EnsembleState.untrained(spec, panel, *_policy(settings), fuser)


def _policy(settings: Mapping[str, Any]) -> tuple[int, Abstention, bool, int | None]:
    abstention = Abstention(**{rule: settings[rule] for rule in THRESHOLDS})
    return settings["quorum"], abstention, settings["adaptive"], settings["max_rounds"]
