"""Several models as one LangChain chat model."""

import os
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any, Self

import safetensors.numpy
from langchain_core.callbacks.manager import BaseRunManager
from langchain_core.language_models import LangSmithParams, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from pydantic import ConfigDict, Field, PrivateAttr, ValidationError

from topla_lc._util.digests import digest
from topla_lc.chat.binding import as_a_tool, with_structure, with_tools
from topla_lc.chat.call_options import question_for
from topla_lc.chat.reply import as_message
from topla_lc.chat.streaming import Part, PartsModel
from topla_lc.data.record_files import Source, read_records
from topla_lc.decide.abstention import RULES, Abstention
from topla_lc.errors import UndecidedError, UsageError, as_usage_error
from topla_lc.fitting.evaluate import Evaluation
from topla_lc.fitting.fit import Fitting
from topla_lc.fitting.settings import FitSettings
from topla_lc.fitting.tuning import Tuning
from topla_lc.local.summary.settings import SummarySettings
from topla_lc.members.build import named_members
from topla_lc.members.identity import member_digest
from topla_lc.members.panel import Panel
from topla_lc.members.replay import as_recorded
from topla_lc.pipeline import saved
from topla_lc.pipeline.answering import aanswer, answer, streams
from topla_lc.pipeline.decision import Decision
from topla_lc.pipeline.fusers.base import Fuser
from topla_lc.pipeline.fusers.chat import ChatFuser
from topla_lc.pipeline.judges import build_judge
from topla_lc.pipeline.runs import Run
from topla_lc.pipeline.state import Fitted
from topla_lc.tasks import Choice, Task
from topla_lc.tasks.framing import Framing
from topla_lc.tasks.objects.structure import Structure

_MEMBER_DEFAULTS = ("k", "temperature", "max_tokens", "seed", "probabilities", "timeout")


class ChatEnsemble(PartsModel):
    """Asks its members side by side, and replies with the answer that wins.

    The decision is in `response_metadata["ensemble"]`. Unfitted, it is a plain vote with equal members.

    Example:
        llm = ChatEnsemble(models=["openai/gpt-4o-mini", "anthropic/claude-haiku-4-5"], task="number", k=3)
        llm.invoke("What is 15% of 240?").response_metadata["ensemble"]["answer"]
    """

    model_config = ConfigDict(extra="forbid")

    models: Sequence[Any] = Field(repr=False, exclude=True, frozen=True)
    """Names of models, LangChain chat models or runnables, or `Member`s."""
    task: str | Task = Field("text", frozen=True)
    """"choice", "number", "short", "labels", "text", or a `Task` of your own."""
    choices: Sequence[str] | None = Field(None, frozen=True)
    """The options of `choice` or `labels`. A call may bring its own: `invoke(question, choices=[...])`."""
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
    judge: Any = Field(None, repr=False, exclude=True, frozen=True)
    """For `short`: "nli", "nli:NAME" or a chat model that tells which answers mean the same."""
    fuser: Any = Field(None, repr=False, exclude=True, frozen=True)
    """For `text`: a chat model, given as a member is, that writes one reply from the members'."""
    min_confidence: float | None = Field(None, frozen=True)
    """A question that fails this or one of the next three is undecided."""
    max_entropy: float | None = Field(None, frozen=True)
    min_margin: float | None = Field(None, frozen=True)
    """The least lead of the top answer's probability over the second's."""
    max_support: int | None = Field(None, frozen=True)
    """The most distinct answers."""
    raise_undecided: bool = False
    """Raise UndecidedError in place of an undecided reply, so that `with_fallbacks` can take over."""
    stop: list[str] | None = None
    """For calls that bring no `stop`. Like theirs, it is neither fitted on nor saved."""
    streaming: bool = False
    """Whether `invoke` also hands the reply to `on_llm_new_token`, as in other chat models."""

    _panel: Panel = PrivateAttr()
    _fitted: Fitted = PrivateAttr()
    _configuration: str = PrivateAttr()

    def __init__(self, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise as_usage_error(error) from None
        panel = Panel(named_members(self.models, **{key: getattr(self, key) for key in _MEMBER_DEFAULTS}))
        judge = None if self.judge is None else build_judge(self.judge)
        framing = Framing(self.task, None if self.choices is None else tuple(self.choices), judge)
        abstention = Abstention(**{rule: getattr(self, rule) for rule in RULES})
        fuser = self.fuser
        if not isinstance(fuser, Fuser | None):
            fuser = ChatFuser(fuser, max_tokens=self.max_tokens, timeout=self.timeout)
        if fuser and fuser.is_trained:
            raise UsageError("a trained fuser belongs to the ensemble that was fitted with it")
        self._adopt(panel, Fitted.untrained(framing, panel, self.quorum, abstention, self.adaptive, fuser))

    @property
    def team(self) -> list[str]:
        """The names of the members that it calls."""
        return list(self._panel.members)

    @property
    def report(self) -> dict[str, Any] | None:
        """The scores that `fit` took on rows kept apart. None if it is not fitted."""
        return deepcopy(dict(self._fitted.report)) or None

    def with_abstention(
        self,
        *,
        min_confidence: float | None = None,
        max_entropy: float | None = None,
        min_margin: float | None = None,
        max_support: int | None = None,
        raise_undecided: bool | None = None,
    ) -> Self:
        """A copy, fitted or not, with these settings changed."""
        thresholds = dict(zip(RULES, (min_confidence, max_entropy, min_margin, max_support), strict=True))
        changes: dict[str, Any] = {} if raise_undecided is None else {"raise_undecided": raise_undecided}
        return self._with(self._fitted.with_thresholds(**thresholds), **changes)

    def bind_tools(
        self,
        tools: Sequence[Any],
        *,
        tool_choice: str | bool | Mapping[str, Any] | None = None,
        strict: bool | None = None,
        parallel_tool_calls: bool | None = None,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, AIMessage]:
        """The members vote on whether and which tools to call, and then on the arguments.

        Args:
            tools: Functions, LangChain tools, pydantic or TypedDict classes, or their descriptions as dicts.
            tool_choice: "auto", "any" (also "required" or True), "none", a tool's name, or a provider's dict.
            strict: Asks providers to hold the arguments to the schema. They are checked here in any case.
            parallel_tool_calls: With False, only a reply's first call counts.
        """
        options = {"tool_choice": tool_choice, "parallel_tool_calls": parallel_tool_calls, **kwargs}
        return with_tools(self, tools, strict, options)

    def with_structured_output(
        self,
        schema: dict[str, Any] | type | None = None,
        *,
        include_raw: bool = False,
        method: str = "function_calling",
        strict: bool | None = None,
        by_field: bool = False,
        free_text: Sequence[str] = (),
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, Any]:
        """Returns the valid object that wins, or raises UndecidedError.

        Args:
            schema: A pydantic class, a TypedDict or a JSON Schema.
            include_raw: Return `raw`, `parsed` and `parsing_error`. The decision in `raw` has each field's agreement.
            method: "function_calling", "json_schema" or "json_mode".
            strict: Asks providers to hold replies to the schema. They are checked here in any case.
            by_field: Vote on each field by itself. This can join values that no member gave together.
            free_text: Fields in which other words are no disagreement.
        """
        structure = Structure.of(schema, method, strict, by_field, free_text)
        return with_structure(self, schema, structure, include_raw, kwargs)

    def as_tool(
        self,
        args_schema: Any = None,
        *,
        name: str | None = None,
        description: str | None = None,
        arg_types: dict[str, type] | None = None,
    ) -> BaseTool:
        """A tool from a `question` to the status, answer and confidence. Its artifact is the decision."""
        if args_schema is not None or arg_types is not None:
            raise UsageError("an ensemble's tool takes a `question`; for other arguments use (prompt | llm).as_tool")
        return as_a_tool(self, name, description)

    def fit(
        self,
        examples: Source,
        *,
        method: str = "auto",
        min_models: int | None = None,
        max_models: int | None = None,
        max_cost_per_question: float | None = None,
        adaptive: bool | None = None,
        max_error: float | None = None,
        error_confidence: float = 0.9,
        pool_fraction: float = 1.0,
        base_model: str | os.PathLike[str] | None = None,
        epochs: int | None = None,
        learning_rate: float | None = None,
        max_input_tokens: int | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        seed: int = 0,
        samples: str | os.PathLike[str] | None = None,
        max_cost: float | None = None,
        progress: bool = True,
    ) -> Self:
        """A new ensemble that calls only the best team, and has learned to combine it. This one is unchanged.

        Args:
            examples: A file of records or questions, or dicts with `question` and `gold`. Rows that have the members'
                `outputs` are replayed, and the others asked.
            method: "auto" chooses the team and the combiner by cross-validation. "paper" prunes by focal diversity
                and trains TOPLA-Weighted. "summary" prunes likewise and trains TOPLA-Summary, which writes the answer.
                "vote" only scores the plain vote.
            min_models: The smallest team.
            max_models: The largest team.
            max_cost_per_question: The dearest team, in dollars for an average question.
            adaptive: Whether to learn when to stop asking. By default, as this ensemble does.
            max_error: Answer only where the error rate is at most this, with `error_confidence`.
            pool_fraction: The share of the rows on which the whole pool is asked. Only the team is asked the rest.
            base_model: For "summary", as are the next four: the LED or BART model that it starts from.
            epochs: The most passes over the rows.
            learning_rate: The highest one.
            max_input_tokens: The length to which the question and the replies are cut, together.
            checkpoint: A file that keeps the training's state, so that a repeated fit goes on from there.
            seed: Fixes the split, the search and the training.
            samples: A file that keeps each sample as it arrives, so that a repeated fit buys only what is missing.
                Without it they are kept for as long as this ensemble lives.
            max_cost: Dollars at which it stops with a BudgetError.
            progress: Whether to show progress on stderr.
        """
        base, fuser = None if base_model is None else os.fspath(base_model), self._fitted.decider.fuser
        settings = FitSettings(
            method=method,
            min_models=min_models,
            fuser=fuser if isinstance(fuser, ChatFuser) and method != "summary" else None,
            summary=SummarySettings(
                base, epochs, learning_rate, max_input_tokens, Path(checkpoint) if checkpoint else None
            ),
            max_models=max_models,
            max_cost_per_question=max_cost_per_question,
            adaptive=self.adaptive if adaptive is None else adaptive,
            max_error=max_error,
            error_confidence=error_confidence,
            pool_fraction=pool_fraction,
            seed=seed,
            quorum=self.quorum,
            abstention=self._fitted.own_abstention,
            progress=progress,
        )
        records, framing = list(read_records(examples)), self._fitted.framing
        panel = self._panel.with_members(as_recorded(self._panel.members, records, framing.name == Choice.name))
        fitting = Fitting(records, framing, panel, settings, self._fitted.seen.tolist())
        with self._run(samples, max_cost) as run:
            return self._with(fitting.run(run), panel)

    def evaluate(
        self,
        examples: Source,
        *,
        samples: str | os.PathLike[str] | None = None,
        max_cost: float | None = None,
        progress: bool = True,
    ) -> dict[str, Any]:
        """Scores of the members, their plain vote and the ensemble. Rows that it was fitted on are left out."""
        evaluation = Evaluation(list(read_records(examples)), self._fitted, self._panel)
        with self._run(samples, max_cost) as run:
            return evaluation.run(run, progress)

    def tune(
        self,
        examples: Source,
        *,
        temperatures: Sequence[float] = (),
        wrong_cost: float = 1.0,
        seed: int = 0,
        samples: str | os.PathLike[str] | None = None,
        max_cost: float | None = None,
        progress: bool = True,
    ) -> list[dict[str, Any]]:
        """Each abstention rule's best threshold and its cross-validated result, best first.

        Args:
            temperatures: Temperatures to compare. The members are asked at each.
            wrong_cost: What a wrong answer costs, where a right one earns 1 and an undecided one 0.
        """
        tuning = Tuning(list(read_records(examples)), self._fitted, self._panel, temperatures, wrong_cost, seed)
        with self._run(samples, max_cost) as run:
            return tuning.run(run, progress)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it to a folder, whole or not at all. No key is written."""
        saved.save(self._as_saved(), Path(path))

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        members: Mapping[str, Any] | None = None,
        *,
        task: Task | None = None,
        judge: Any = None,
        fuser: Any = None,
    ) -> Self:
        """A saved ensemble.

        Args:
            path: Its folder.
            members: Models or `Member`s by name: those that were objects, and any that need a key or a new address.
            task: The task, if it was one of your own.
            judge: The judge, if it was an object.
            fuser: The chat model that fuses, if it was an object or needs a key or a new address.
        """
        stored = saved.load(Path(path), members or {}, task, judge, fuser)
        bare = cls(models=stored.members, deadline=stored.deadline, raise_undecided=stored.raise_undecided)
        return bare._with(stored.fitted)

    def _with(self, fitted: Fitted, pool: Panel | None = None, **changes: Any) -> Self:
        """A copy that decides by `fitted`, and whose fields say so."""
        framing, decider, panel = fitted.framing, fitted.decider, (pool or self._panel).only(fitted.decider.team)
        fields = {
            "models": list(panel.members.values()),
            "task": framing.task,
            "choices": framing.choices,
            "judge": framing.judge,
            "fuser": decider.fuser,
            "quorum": decider.quorum,
            "adaptive": decider.pacer is not None,
            **{rule: getattr(decider.abstention, rule) for rule in RULES},
        }
        ensemble = self.model_copy(update=fields | changes)
        ensemble._adopt(panel, fitted)
        return ensemble

    def _run(self, samples: str | os.PathLike[str] | None, max_cost: float | None) -> Run:
        return Run(self._panel.scratch if samples is None else Path(samples), max_cost, self.deadline)

    def _as_saved(self) -> saved.Saved:
        return saved.Saved(list(self._panel.members.values()), self._fitted, self.deadline, self.raise_undecided)

    @property
    def _llm_type(self) -> str:
        return "topla-ensemble"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        """LangChain's cache tells models apart by these."""
        configuration = f"{self._configuration}{self.stop or ''}"
        return {"model_name": self._llm_type, "team": self.team, "configuration": configuration}

    def _adopt(self, panel: Panel, fitted: Fitted) -> None:
        self._panel, self._fitted = panel, fitted
        manifest = saved.manifest_of(self._as_saved(), safetensors.numpy.save(saved.tensors_of(self._fitted)))
        own_task = None if isinstance(self.task, str) else (type(self.task), vars(self.task))
        members, fuser = list(map(member_digest, panel.members.values())), fitted.decider.fuser
        self._configuration = digest(manifest, own_task, members, fuser and fuser.identity())

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        params = super()._get_ls_params(stop or self.stop, **kwargs)
        params["ls_provider"] = "topla"
        params.setdefault("ls_model_name", self._llm_type)
        return params

    def _parts(
        self, messages: list[BaseMessage], stop: list[str] | None, run: BaseRunManager | None, options: dict[str, Any]
    ) -> Iterator[Part]:
        question = question_for(self._fitted, messages, stop or self.stop or (), options)
        for part in answer(question, self._fitted, self._panel, self.deadline, run):
            yield part if isinstance(part, str) else self._reply(part)

    async def _aparts(
        self, messages: list[BaseMessage], stop: list[str] | None, run: BaseRunManager | None, options: dict[str, Any]
    ) -> AsyncIterator[Part]:
        question = question_for(self._fitted, messages, stop or self.stop or (), options)
        async for part in aanswer(question, self._fitted, self._panel, self.deadline, run):
            yield part if isinstance(part, str) else self._reply(part)

    @property
    def _writes_in_pieces(self) -> bool:
        return streams(self._fitted)

    def _text_after_a_false_start(self, reply: BaseMessage) -> str | None:
        decision = reply.response_metadata.get("ensemble", {})
        has_failed = self._writes_in_pieces and decision.get("fuser", {}).get("status") == "failed"
        return decision["answer"] if has_failed else None

    def _reply(self, decision: Decision) -> AIMessage:
        if self.raise_undecided and decision.json["status"] == "undecided":
            raise UndecidedError.of(decision.json)
        return as_message(decision, self._llm_type)
