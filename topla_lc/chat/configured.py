"""An ensemble's settings, and how it answers as a LangChain chat model."""

import json
import warnings
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self
from uuid import uuid4

from langchain_core.callbacks.manager import BaseRunManager
from langchain_core.language_models import LangSmithParams
from langchain_core.messages import AIMessage, BaseMessage
from pydantic import ConfigDict, Field, InstanceOf

from topla_lc.chat.assembly import SETTINGS, Assembly
from topla_lc.chat.binding import question_for
from topla_lc.chat.streaming import Part, PartsModel
from topla_lc.data import Output
from topla_lc.data.history import new_call_id
from topla_lc.decide.frontier import Target
from topla_lc.errors import ToplaWarning, UndecidedError
from topla_lc.members.panel import Panel
from topla_lc.members.replay import is_stand_in
from topla_lc.pipeline.answering import aanswer, answer
from topla_lc.pipeline.decision import Decision
from topla_lc.pipeline.question import Question
from topla_lc.pipeline.state import EnsembleState
from topla_lc.pipeline.tracing import usage_metadata
from topla_lc.tasks import Task


class ConfiguredEnsemble(PartsModel):
    model_config = ConfigDict(extra="forbid")
    unhashed_fields: ClassVar[tuple[str, ...]] = ("permute", "explore")
    """As a member of another ensemble, it must keep the key under which the first release stored its samples."""

    models: Sequence[Any] = Field(repr=False, exclude=True, frozen=True)
    """Names of models, LangChain chat models or runnables, or `Member`s."""
    task: str | Task = Field("text", frozen=True)
    """"choice", "number", "short", "labels", "text", a `Rating`, or a `Task` of your own."""
    choices: Sequence[str] | None = Field(None, frozen=True)
    """The options of `choice` or `labels`. A call may bring its own: `invoke(question, choices=[...])`."""
    permute: bool = Field(False, frozen=True)
    """For `choice`: the options' order differs between samples and members, so that no place is favoured."""
    k: int | None = Field(None, frozen=True)
    """Samples from each member, 1 by default. This and the next five are for members that do not set their own."""
    temperature: float | None = Field(None, frozen=True)
    max_tokens: int | None = Field(None, frozen=True)
    seed: int | None = Field(None, frozen=True)
    probabilities: bool | None = Field(None, frozen=True)
    timeout: float | None = Field(None, frozen=True)
    quorum: int = Field(1, ge=1, frozen=True)
    """The fewest members that must vote."""
    deadline: float | None = Field(None, gt=0, frozen=True)
    """Seconds after which the samples that have arrived decide."""
    adaptive: bool = Field(False, frozen=True)
    """Ask in rounds, and stop when more calls would hardly change the answer."""
    max_rounds: int | None = Field(None, ge=1, frozen=True)
    """With `adaptive`, the most rounds of calls for a question."""
    judge: Any = Field(None, repr=False, exclude=True, frozen=True)
    """For `short`: "nli", "nli:NAME" or a chat model that tells which answers mean the same."""
    reader: Any = Field(None, repr=False, exclude=True, frozen=True)
    """A chat model that is asked for the final answer of a reply that the task's rules cannot read."""
    verifier: Any = Field(None, repr=False, exclude=True, frozen=True)
    """From the messages and an answer to False for a veto, True, or a score. A function or a runnable."""
    fuser: Any = Field(None, repr=False, exclude=True, frozen=True)
    """For `text`: a chat model, given as a member is, that writes one reply from the members'."""
    min_confidence: float | None = Field(None, frozen=True)
    """A question that fails this or one of the next three is undecided."""
    max_entropy: float | None = Field(None, frozen=True)
    min_margin: float | None = Field(None, frozen=True)
    """The least lead of the top answer's probability over the second's."""
    max_support: int | None = Field(None, frozen=True)
    """The most distinct answers."""
    min_call_confidence: float | None = Field(None, frozen=True)
    """Takes the place of `min_confidence` in the vote on tool calls, and leaves replies in words alone."""
    raise_undecided: bool = False
    """Raise UndecidedError in place of an undecided reply, so that `with_fallbacks` can take over."""
    log: Path | None = Field(None, frozen=True)
    """A JSON Lines file to which each decision is appended, with the question's text. It is not saved."""
    explore: float = Field(0.0, ge=0, le=1, frozen=True)
    """With `adaptive`, the share of questions on which the whole team is asked, for the log. It is not saved."""
    stop: list[str] | None = None
    """For calls that bring no `stop`. Like theirs, it is neither fitted on nor saved."""
    streaming: bool = False
    """Whether `invoke` also hands the reply to `on_llm_new_token`, as in other chat models."""

    assembly: InstanceOf[Assembly] | None = Field(None, repr=False, exclude=True, frozen=True)
    """Internal. It is a field because LangChain makes a configured copy from the fields, and that must keep the fit."""

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        copy = super().model_copy(update=update, deep=deep)
        copy._assembled()
        return copy

    def _assembled(self) -> Assembly:
        """For the fields as they are now."""
        settings = {key: getattr(self, key) for key in SETTINGS}
        assembly = Assembly.of(settings) if self.assembly is None else self.assembly.for_settings(settings)
        if assembly is not self.assembly:
            vars(self).update(assembly.settings, assembly=assembly)
        return assembly

    @property
    def _state(self) -> EnsembleState:
        return self._assembled().state

    @property
    def _panel(self) -> Panel:
        return self._assembled().panel

    def _with(self, state: EnsembleState, pool: Panel | None = None) -> Self:
        assembly = self._assembled().with_state(state, pool or self._panel)
        return self.model_copy(update={**assembly.settings, "assembly": assembly})

    def _with_stored_members(self) -> Self:
        """A file does not say which settings were a member's own, so a changed setting will apply to all."""
        return self.model_copy(update={"assembly": replace(self._assembled(), own_settings={})})

    @property
    def team(self) -> list[str]:
        """The names of the members that it calls."""
        return list(self._panel.members)

    @property
    def frontier(self) -> list[dict[str, Any]]:
        """The points that an adaptive fit found, the cheapest first, with their scores on its test rows."""
        return deepcopy(self._state.require_frontier().as_json())

    def at(self, *, match: str | None = None, cost: float | None = None, accuracy: float | None = None) -> Self:
        """A copy at another point of the `frontier`. No call is made.

        It keeps its error bound. A cost that no point keeps to is an error, and another target gets the nearest point.

        Args:
            match: The cheapest that is as accurate as this member, or as the "best" one.
            cost: The most accurate for these mean dollars a question. With another target, a limit on it.
            accuracy: The cheapest with this accuracy or, if it was fitted with no labels, this rate of agreement.
        """
        state, everyone = self._state.at(Target(match, cost, accuracy)), self._panel.joined(self._assembled().reserve)
        team = everyone.only(state.decider.team)
        for name in (name for name, one in team.members.items() if is_stand_in(one) and name not in self.team):
            warnings.warn(f"{name} can only be replayed; to call it, pass it in `members` to load", ToplaWarning, 2)
        rules = (state.decider.quorum, state.decider.abstention, True, self.max_rounds)
        return self._with(state.with_policy(team, *rules), everyone)

    @property
    def _llm_type(self) -> str:
        return "topla-ensemble"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        """LangChain's cache tells models apart by these."""
        configuration = f"{self._assembled().configuration}{self.stop or ''}"
        return {"model_name": self._llm_type, "team": self.team, "configuration": configuration}

    def _get_llm_string(self, stop: list[str] | None = None, **kwargs: Any) -> str:
        return self._lasting_llm_string(stop, **kwargs) + self._assembled().cache_token

    def _lasting_llm_string(self, stop: list[str] | None = None, **kwargs: Any) -> str:
        """The same in every process. As a member of another ensemble, its samples are kept under this."""
        return super()._get_llm_string(stop, **kwargs)

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        params = super()._get_ls_params(stop or self.stop, **kwargs)
        params["ls_provider"] = "topla"
        params.setdefault("ls_model_name", self._llm_type)
        return params

    def _parts(
        self, messages: list[BaseMessage], stop: list[str] | None, run: BaseRunManager | None, options: dict[str, Any]
    ) -> Iterator[Part]:
        question = self._asked(messages, stop, options)
        for part in answer(question, self._panel, self.deadline, run):
            yield part if isinstance(part, str) else self._reply(question, part)

    async def _aparts(
        self, messages: list[BaseMessage], stop: list[str] | None, run: BaseRunManager | None, options: dict[str, Any]
    ) -> AsyncIterator[Part]:
        question = self._asked(messages, stop, options)
        async for part in aanswer(question, self._panel, self.deadline, run):
            yield part if isinstance(part, str) else self._reply(question, part)

    @property
    def _writes_in_pieces(self) -> bool:
        return self._state.streams

    def _text_after_a_false_start(self, reply: BaseMessage) -> str | None:
        decision = reply.response_metadata.get("ensemble", {})
        has_failed = self._writes_in_pieces and decision.get("fuser", {}).get("status") == "failed"
        return decision["answer"] if has_failed else None

    def _told(self, question: Question, decision: Decision, as_json: Mapping[str, Any]) -> dict[str, Any]:
        """The decision's JSON with its id and the ensemble's version, as it is also logged."""
        return self._logged(question, decision.explored or decision.outputs, as_json)

    def _logged(self, question: Question, outputs: Mapping[str, Output], as_json: Mapping[str, Any]) -> dict[str, Any]:
        assembly = self._assembled()
        told = {"id": uuid4().hex, "version": assembly.version, **as_json}
        if self.log:
            assembly.log_at(self.log).add(question, outputs, told)
        return told

    def _asked(self, messages: list[BaseMessage], stop: list[str] | None, options: dict[str, Any]) -> Question:
        question = question_for(self._state, messages, stop or self.stop or (), options).exploring(self.explore)
        return replace(question, on_failure=partial(self._logged, question)) if self.log else question

    def _reply(self, question: Question, decision: Decision) -> AIMessage:
        as_json = self._told(question, decision, decision.as_json())
        reply, usage = decision.reply(), usage_metadata(decision.usage)
        if self.raise_undecided and as_json["status"] == "undecided":
            error = UndecidedError.of(as_json)
            error.usage_metadata = usage
            raise error
        calls = [{"name": one.name, "args": json.loads(one.arguments), "id": new_call_id()} for one in reply.tool_calls]
        finish = "tool_calls" if calls else reply.finish
        return AIMessage(
            reply.text,
            tool_calls=calls,
            response_metadata={"model_name": self._llm_type, "finish_reason": finish, "ensemble": as_json},
            usage_metadata=usage,
        )
