"""Several models as one LangChain chat model."""

import os
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self, Unpack, overload

from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import AIMessage
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from pydantic import ValidationError

from topla_lc.chat.assembly import MEMBER_DEFAULTS
from topla_lc.chat.binding import as_a_tool, structure_for, with_structure, with_tools
from topla_lc.chat.monitoring import FilePath, MonitoredEnsemble, Samples
from topla_lc.chat.results import Parsed, Reviewed, WithRaw
from topla_lc.chat.rows import LabelledRows, Reading, split_options
from topla_lc.data.record_files import Source, read_records
from topla_lc.decide import Abstention
from topla_lc.errors import UsageError, as_usage_error
from topla_lc.fitting.evaluate import Evaluation
from topla_lc.fitting.fit import Fitting, prune
from topla_lc.fitting.graders import Score
from topla_lc.fitting.nested import check_repeatable, cross_validated
from topla_lc.fitting.scores import Fold
from topla_lc.fitting.settings import FitSettings
from topla_lc.fitting.tuning import tune
from topla_lc.local.summary.settings import SummarySettings
from topla_lc.members.addresses import check_addresses
from topla_lc.members.replay import as_recorded, chosen, overridden, recorded_members
from topla_lc.members.spec import Member
from topla_lc.pipeline import saved
from topla_lc.pipeline.collecting import Collection, samples_beside
from topla_lc.pipeline.decision_log import DecisionLog
from topla_lc.pipeline.predicting import Prediction
from topla_lc.pipeline.runs import DryRunResult, Run
from topla_lc.report.page import check_page_path, write_page
from topla_lc.tasks import Task
from topla_lc.tasks.objects.structured import StructuredObject

_LONG_RUNS = ("collect", "prune", "fit", "evaluate", "tune", "predict", "drift", "compare")


class ChatEnsemble(MonitoredEnsemble):
    """Asks its members side by side, and replies with the answer that wins.

    `decision_of` gives a reply's decision. Unfitted, it is a plain vote with equal members.

    Example:
        llm = ChatEnsemble(models=["openai/gpt-6-luna", "anthropic/claude-haiku-4-5"], task="number", k=3)
        decision_of(llm.invoke("What is 15% of 240?"))["answer"]
    """

    def __init__(self, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise as_usage_error(error) from None
        if self.log:
            DecisionLog.check_place(self.log)
        self._assembled()

    @property
    def report(self) -> dict[str, Any] | None:
        """The scores that `fit` took on its test rows. None if it is not fitted."""
        return deepcopy(dict(self._state.report)) or None

    def with_abstention(
        self,
        *,
        min_confidence: float | None = None,
        max_entropy: float | None = None,
        min_margin: float | None = None,
        max_support: int | None = None,
        min_call_confidence: float | None = None,
        raise_undecided: bool | None = None,
    ) -> Self:
        """A copy, fitted or not, with these settings changed. An error bound stays, and refuses looser ones."""
        changes = Abstention(min_confidence, max_entropy, min_margin, max_support, min_call_confidence).settings()
        raises = self.raise_undecided if raise_undecided is None else raise_undecided
        return self.model_copy(update=changes | {"raise_undecided": raises})

    def without_error_bound(self) -> Self:
        """A copy that keeps its thresholds but promises no error rate, so it answers where none was tested too."""
        return self._with(self._state.without_guarantee(), self._panel.joined(self._assembled().reserve))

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
        return with_tools(self, self._state, tools, strict, options)

    @overload
    def with_structured_output(
        self,
        schema: type[Parsed],
        *,
        include_raw: Literal[False] = False,
        review: Literal[False] = False,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, Parsed]: ...

    @overload
    def with_structured_output(
        self, schema: type[Parsed], *, include_raw: Literal[False] = False, review: Literal[True], **kwargs: Any
    ) -> Runnable[LanguageModelInput, Reviewed[Parsed]]: ...

    @overload
    def with_structured_output(
        self, schema: type[Parsed], *, include_raw: Literal[True], **kwargs: Any
    ) -> Runnable[LanguageModelInput, WithRaw[Parsed]]: ...

    @overload
    def with_structured_output(
        self, schema: dict[str, Any] | type | None = None, **kwargs: Any
    ) -> Runnable[LanguageModelInput, Any]: ...

    def with_structured_output(
        self,
        schema: dict[str, Any] | type | None = None,
        *,
        include_raw: bool = False,
        method: str | None = None,
        strict: bool | None = None,
        by_field: bool | None = None,
        review: bool = False,
        free_text: Sequence[str] | None = None,
        list_keys: Mapping[str, str] | None = None,
        ordered: Sequence[str] | None = None,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, Any]:
        """Returns the valid object that wins, or raises UndecidedError. A fitted ensemble has the options of its fit.

        Args:
            schema: A pydantic class, a TypedDict or a JSON Schema.
            include_raw: Return `raw`, `parsed` and `parsing_error`. The decision in `raw` has each field's agreement.
            method: "function_calling" (the default), "json_schema" or "json_mode".
            strict: Asks providers to hold replies to the schema. They are checked here in any case.
            by_field: Vote on each leaf by itself. This can join values that no member gave together.
            review: Return `parsed`, its `fields` and the paths to `review`, and raise nothing for doubt.
            free_text: Paths such as `lines[].note`, at which other words are no disagreement.
            list_keys: For a list's path, the field that tells which item is which.
            ordered: The paths of lists whose items are matched by their position.
        """
        lists = {"list_keys": list_keys, "ordered": ordered}
        options = {"method": method, "strict": strict, "by_field": by_field, "free_text": free_text, **lists}
        structure = structure_for(self._state, schema, options, review)
        self._state.warn_of_misfit(StructuredObject(structure))
        return with_structure(self, schema, structure, include_raw, review, kwargs)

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

    def collect(
        self,
        questions: Source,
        out: FilePath,
        *,
        batch: bool = False,
        samples: Samples = None,
        max_cost: float | None = None,
        progress: bool = True,
        **reading: Unpack[Reading],
    ) -> dict[str, Any]:
        """Writes what each member says to each question as records. Call it again to resume.

        Returns the number of `rows`, and in `errors` the errors of each member that lacks samples. The samples are
        kept beside `out` unless `samples` names a file. With `batch`, it waits for providers' batch jobs.
        """
        collection = Collection(questions, self._state.spec, self._panel, Path(out), progress, *split_options(reading))
        with self._run(samples or samples_beside(Path(out)), max_cost) as run:
            run.is_batched = batch
            return collection.run(run)

    def prune(
        self,
        examples: Source,
        *,
        method: str = "auto",
        top: int = 5,
        score: Score | None = None,
        min_models: int | None = None,
        max_models: int | None = None,
        max_cost_per_question: float | None = None,
        seed: int = 0,
        samples: Samples = None,
        max_cost: float | None = None,
        progress: bool = True,
        **reading: Unpack[Reading],
    ) -> list[dict[str, Any]]:
        """The `top` teams, best first. Their figures are from the rows that chose them; `fit` scores on other rows."""
        if method not in ("auto", "paper"):
            raise UsageError(f"unknown method {method!r}; the methods are auto, paper")
        if top < 1:
            raise UsageError(f"`top` must be 1 or more, not {top}")
        settings = FitSettings(method, max_models, max_cost_per_question, min_models=min_models, quorum=self.quorum)
        settings = replace(settings, seed=seed, progress=progress, score=score)
        rows = LabelledRows.read(examples, self.team, progress, reading, score)
        with self._run(samples, max_cost) as run:
            return prune(rows.records, rows.spec_for(self._state), self._panel, settings, top, run)

    def fit(
        self,
        examples: Source,
        *,
        method: str = "auto",
        score: Score | None = None,
        min_models: int | None = None,
        max_models: int | None = None,
        max_cost_per_question: float | None = None,
        adaptive: bool | None = None,
        match: str | None = None,
        min_accuracy: float | None = None,
        max_rounds: int | None = None,
        read_question: bool = True,
        max_error: float | None = None,
        error_confidence: float = 0.9,
        pool_fraction: float = 1.0,
        base_model: FilePath | None = None,
        epochs: int | None = None,
        learning_rate: float | None = None,
        max_input_tokens: int | None = None,
        checkpoint: FilePath | None = None,
        cross_validate: bool = False,
        seed: int = 0,
        out: FilePath | None = None,
        report: FilePath | None = None,
        samples: Samples = None,
        max_cost: float | None = None,
        progress: bool = True,
        **reading: Unpack[Reading],
    ) -> Self:
        """A new ensemble that calls only the best team, and has learned to combine it. This one is unchanged.

        Args:
            examples: A file, a DataFrame or dicts, with `question` or `messages`, and `gold`. Rows that have the
                members' `outputs` are replayed, and the others asked.
            method: "auto" chooses the team and the combiner by cross-validation. "paper" prunes by focal diversity
                and trains TOPLA-Weighted. "summary" prunes likewise and trains TOPLA-Summary, which writes the answer.
                "vote" only scores the plain vote.
            score: A grader in place of `gold`: from a row and an answer to True, False or a number from 0 to 1.
            min_models: The smallest team.
            max_models: The largest team.
            max_cost_per_question: The most that the team may cost, in dollars for an average question.
            adaptive: Whether to learn the `frontier`: whom to ask first, whom next, and when to stop. By default, as
                this ensemble does. The next three turn it on.
            match: Take the cheapest point that is as accurate as this member, or as the "best" one. With no labels,
                learn to agree with this member.
            min_accuracy: Take the cheapest point with this accuracy or, with no labels, this rate of agreement.
            max_rounds: The most rounds of calls that a question may take.
            read_question: With False, nothing is learned from the questions' text.
            max_error: Answer only where the error rate is at most this, with `error_confidence`.
            pool_fraction: The share of the rows on which the whole pool is asked. Only the team is asked the rest.
            base_model: For "summary", as are the next four: the LED or BART model that it starts from.
            epochs: The most passes over the rows.
            learning_rate: The highest one.
            max_input_tokens: The length to which the question and the replies are cut, together.
            checkpoint: A file that keeps the training's state, so that a repeated fit goes on from there.
            cross_validate: Repeat the whole fit on five splits, so that the report scores every row and not only a
                fifth of them. It makes no further calls to the members, and returns the same ensemble.
            seed: Fixes the split, the search and the training.
            out: A folder to save the new ensemble in. It is checked before the first call.
            report: An .html file to write the report page to.
            samples: A file that keeps each sample as it arrives, so that a repeated fit pays only for what is missing.
                Without it they are kept for as long as this ensemble lives.
            max_cost: Dollars at which it stops with a BudgetError.
            progress: Whether to show progress on stderr.
            **reading: `prompt`, a runnable or a function from a row to the messages that the application will send;
                `column` and `gold_column`, which name other columns for `question` and `gold`; `labels`, rows with an
                `id` and `gold` that are joined to the examples. `schema` or `tools`,
                as the application will bind them, with the other arguments of that call in `bind_options`. Every
                method that takes rows has these.
        """
        base, fuser = None if base_model is None else os.fspath(base_model), self._state.decider.fuser
        resume_from = Path(checkpoint) if checkpoint else None
        has_target = any(one is not None for one in (match, min_accuracy, max_rounds))
        settings = FitSettings(
            method=method,
            min_models=min_models,
            fuser=None if method == "summary" or (fuser and fuser.is_trained) else fuser,
            summary=SummarySettings(base, epochs, learning_rate, max_input_tokens, resume_from),
            max_models=max_models,
            max_cost_per_question=max_cost_per_question,
            adaptive=self.adaptive or has_target if adaptive is None else adaptive,
            match=match,
            min_accuracy=min_accuracy,
            max_rounds=self.max_rounds if max_rounds is None else max_rounds,
            read_question=read_question,
            max_error=max_error,
            error_confidence=error_confidence,
            pool_fraction=pool_fraction,
            seed=seed,
            quorum=self.quorum,
            abstention=self._state.own_abstention,
            progress=progress,
            score=score,
        )
        if out:
            saved.check_destination(Path(out))
        page = check_page_path(Path(report)) if report else None
        rows = LabelledRows.read(examples, self.team, progress, reading, score)
        records, spec = rows.records, rows.spec_for(self._state)
        panel = self._panel.with_members(as_recorded(self._panel.members, records, spec.lists_options))
        fitting_with = partial(Fitting, records, spec, panel, seen=self._state.seen.tolist())
        fitting, folds = fitting_with(settings), list[Fold]()
        if cross_validate:
            check_repeatable(settings, fitting)
        if page and not fitting.examples:
            raise UsageError("no row has a `gold` answer, so there is no report to write")
        with self._run(samples, max_cost) as run:
            run.claim(Path(out, saved.MANIFEST) if out else None, page, resume_from)
            state = fitting.run(run)
            if cross_validate:
                state, folds = cross_validated(state, fitting, fitting_with, settings, run)
            fitted = self._with(state, panel)
            if out:
                fitted.save(out)
            if page:
                scored = [example for fold in folds for example in fold.examples] or fitting.rows.test
                run.last_steps.append(partial(write_page, page, scored, fitted._state, fitted._state.report, folds))
        return fitted

    def evaluate(
        self,
        examples: Source,
        *,
        score: Score | None = None,
        report: FilePath | None = None,
        samples: Samples = None,
        max_cost: float | None = None,
        progress: bool = True,
        **reading: Unpack[Reading],
    ) -> dict[str, Any]:
        """Scores of the members, their plain vote and the ensemble. Rows that it was fitted on are left out.

        `report` names an .html file to write the report page to.
        """
        page = check_page_path(Path(report)) if report else None
        rows = LabelledRows.read(examples, self.team, progress, reading, score)
        state = rows.state_for(self._state)
        evaluation = Evaluation(rows.records, state, self._panel, score)
        with self._run(samples, max_cost) as run:
            run.claim(page)
            scores = evaluation.run(run, progress)
            if page:
                run.last_steps.append(partial(write_page, page, evaluation.examples, state, scores))
        return scores

    def tune(
        self,
        examples: Source,
        *,
        temperatures: Sequence[float] = (),
        wrong_cost: float = 1.0,
        score: Score | None = None,
        seed: int = 0,
        samples: Samples = None,
        max_cost: float | None = None,
        progress: bool = True,
        **reading: Unpack[Reading],
    ) -> list[dict[str, Any]]:
        """Each abstention rule's best threshold and its cross-validated result, best first.

        Args:
            temperatures: Temperatures to compare. The members are asked at each.
            wrong_cost: What a wrong answer costs, where a right one earns 1 and an undecided one 0.
        """
        rows = LabelledRows.read(examples, () if temperatures else self.team, progress, reading, score)
        state = rows.state_for(self._state)
        with self._run(samples, max_cost) as run:
            return tune(rows.records, state, self._panel, temperatures, wrong_cost, seed, run, progress, score)

    def predict(
        self,
        rows: Source,
        *,
        check: str | None = None,
        samples: Samples = None,
        max_cost: float | None = None,
        progress: bool = True,
        **reading: Unpack[Reading],
    ) -> Iterator[dict[str, Any]]:
        """Each row's decision with its `id`, in order. Every row is checked now, and calls are made as you iterate.

        A row that has the team's `outputs` is replayed. One whose calls fail gets the status `error`. If `check`
        names a column of replies, each decision is about that row's reply, as from the method `check`.
        """
        prediction = Prediction(rows, self._state, self._panel, progress, *split_options(reading), check)

        def decisions() -> Iterator[dict[str, Any]]:
            with self._run(samples, max_cost) as run:
                yield from prediction.run(run, self._assembled().version, self._told)

        return decisions()

    def dry_run(
        self, method: str, /, *arguments: Any, samples: FilePath | None = None, **options: Any
    ) -> dict[str, Any]:
        """What a method such as "fit" would need with these arguments. No call is made.

        Returns the most `calls` to each model, the number of samples already `kept`, and the name of a paid `judge`
        or `reader`, whose calls cannot be counted beforehand. If replies can be invalid, `second_tries` is the most
        further calls that this may take.
        """
        if method not in _LONG_RUNS:
            raise UsageError(f"a dry run is of {', '.join(_LONG_RUNS)}, not of {method!r}")
        if method == "collect" and (out := [*arguments[1:], options.get("out")][0]):
            samples = samples or samples_beside(Path(out))
        try:
            with Run(self._panel.scratch if samples is None else Path(samples), is_dry=True) as run:
                list(getattr(self, method)(*arguments, samples=run, **options))  # `predict` waits to be iterated.
        except DryRunResult as result:
            plan = result.plan
            tries = {"second_tries": plan.second_tries} if plan.second_tries else {}
            return {"calls": dict(plan.to_draw), "kept": plan.held, "judge": None, **plan.paid_helpers, **tries}
        raise AssertionError("a dry run ends before its first call")

    def save(self, path: FilePath) -> None:
        """Write it to a folder, whole or not at all. No key is written."""
        saved.save(self._assembled().as_saved(), Path(path))

    @classmethod
    def load(
        cls,
        path: FilePath,
        members: Mapping[str, Any] | None = None,
        *,
        task: Task | None = None,
        judge: Any = None,
        fuser: Any = None,
        reader: Any = None,
        verifier: Any = None,
        api_base: str | None = None,
        timeout: float | None = None,
        allow: Sequence[str] | None = None,
        log: FilePath | None = None,
        explore: float = 0.0,
    ) -> Self:
        """A saved ensemble. One that would send a variable to an address of its own is refused, unless that is allowed.

        Args:
            path: Its folder.
            members: Models or `Member`s by name: those that were objects, and any that need a key or a new address.
            task: The task, if it was one of your own.
            judge: The judge, if it was an object.
            fuser: The chat model that fuses, if it was an object or needs a key or a new address.
            reader: The same for the reader.
            verifier: The verifier, if it had one.
            api_base: The server of every LiteLLM model, except those given here with their own.
            timeout: Seconds for one call, in place of each model's saved timeout.
            allow: Entries such as "VARIABLE=ADDRESS", or an address alone. A list refuses all that it lacks, also in
                nested folders. By default those in the environment variable TOPLA_ALLOW, if it is set.
            log: A file to which each decision is appended.
            explore: The share of questions on which an adaptive ensemble asks its whole team, for the log.
        """
        if not isinstance(members or {}, Mapping):
            raise UsageError("`members` must be a dict from each name to its model")
        stored = saved.load(Path(path), members or {}, saved.Objects(task, judge, fuser, reader, verifier))
        given = (*(members or {}).values(), judge, fuser, reader)
        addressed = [(one.model, one.api_base) for one in given if isinstance(one, Member) and one.api_base]

        def adjusted(member: Member) -> Member:
            address = None if (member.model, member.api_base) in addressed else api_base
            return overridden(member, address, timeout=timeout)

        stored = stored.with_members(adjusted)
        check_addresses(stored.called, path, allow, given, api_base)
        bare = cls(
            models=stored.members,
            deadline=stored.deadline,
            raise_undecided=stored.raise_undecided,
            log=log,
            explore=explore,
        )
        return bare._with(stored.state)._with_stored_members()

    @classmethod
    def from_records(
        cls,
        records: Source,
        models: Sequence[str] | None = None,
        *,
        allow: Sequence[str] | None = None,
        **settings: Any,
    ) -> Self:
        """An unfitted ensemble of the members in these records, or of those named. `allow` is as for `load`."""
        if not (recorded := recorded_members(read_records(records, with_gold=False))):
            raise UsageError("the records have no `outputs`: collect them first")
        changes = {key: settings.get(key) for key in MEMBER_DEFAULTS}
        members = [overridden(one, None, **changes) for one in chosen(recorded, models).values()]
        check_addresses(members, records if isinstance(records, str | os.PathLike) else "each record", allow)
        return cls(models=members, **settings)._with_stored_members()
