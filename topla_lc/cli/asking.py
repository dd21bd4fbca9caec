"""The commands that put questions to members: ask, collect and predict."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from topla_lc._util.progress import progress_bar
from topla_lc.chat.ensemble import ChatEnsemble
from topla_lc.cli import options as opt
from topla_lc.cli.output import accounted_run, note, say_decision, say_json, say_plan
from topla_lc.data.record import Record
from topla_lc.data.record_files import read_records
from topla_lc.decide.abstention import Abstention
from topla_lc.errors import UsageError
from topla_lc.members.build import named_members
from topla_lc.members.panel import Panel
from topla_lc.members.replay import recorded_members
from topla_lc.members.store import SampleStore
from topla_lc.pipeline import collecting, predicting
from topla_lc.pipeline.runs import Run


def ask(
    question: Annotated[str, Argument(metavar="QUESTION")],
    models: opt.Models = None,
    task: opt.TaskName = "text",
    choices: opt.Choices = None,
    k: opt.K = None,
    pool: opt.Pool = None,
    api_base: opt.ApiBase = None,
    temperature: opt.Temperature = None,
    max_tokens: opt.MaxTokens = None,
    timeout: opt.Timeout = None,
    probabilities: opt.Probabilities = None,
    quorum: opt.Quorum = 1,
    deadline: opt.Deadline = None,
    adaptive: opt.Adaptive = False,
    judge: opt.Judge = None,
    fuser: opt.Fuser = None,
    min_confidence: opt.MinConfidence = None,
    max_entropy: opt.MaxEntropy = None,
    min_margin: opt.MinMargin = None,
    max_support: opt.MaxSupport = None,
    as_json: opt.AsJson = False,
) -> None:
    """Put one question to a plain vote."""
    if not question.strip():
        raise UsageError("the question is empty")
    ensemble = ChatEnsemble(
        models=opt.given_members(models, pool, api_base),
        task=task,
        choices=choices,
        k=k,
        temperature=temperature,
        max_tokens=max_tokens,
        timeout=timeout,
        probabilities=probabilities,
        quorum=quorum,
        deadline=deadline,
        adaptive=adaptive,
        judge=opt.judge_spec(judge, pool, api_base),
        fuser=opt.helper_spec(fuser, pool, api_base),
        min_confidence=min_confidence,
        max_entropy=max_entropy,
        min_margin=min_margin,
        max_support=max_support,
    )
    decision = ensemble.invoke(question).response_metadata["ensemble"]
    (say_json if as_json else say_decision)(decision)


def collect(
    questions: Annotated[Path, Argument(metavar="QUESTIONS", help="JSON Lines or CSV.")],
    task: opt.TaskName,
    out: Annotated[Path, Option(help="The records to write, as JSON Lines.")],
    models: opt.Models = None,
    choices: opt.Choices = None,
    k: opt.K = None,
    pool: opt.Pool = None,
    api_base: opt.ApiBase = None,
    temperature: opt.Temperature = None,
    max_tokens: opt.MaxTokens = None,
    timeout: opt.Timeout = None,
    probabilities: opt.Probabilities = None,
    samples: opt.Samples = None,
    max_cost: opt.MaxCost = None,
    dry_run: opt.DryRun = False,
) -> None:
    """Record what each model says to each question. Run it again to resume."""
    sampling = {"temperature": temperature, "max_tokens": max_tokens, "probabilities": probabilities}
    panel = Panel(named_members(opt.given_members(models, pool, api_base), k=k, timeout=timeout, **sampling))
    rows = _rereadable(questions, with_gold=True)
    framing = opt.framing_of(task, choices).with_choices_from(rows())
    count = sum(1 for _ in map(framing.request_of, rows()))
    collecting.check_overwrite(out, questions, rows(), panel)
    samples = samples or collecting.samples_beside(out)
    with Run(SampleStore.scratch_copy(samples)) if dry_run else accounted_run(samples, max_cost, None) as run:
        collecting.adopt_samples(rows(), run)
        if out.exists() and out.stat().st_size:
            collecting.adopt_samples(read_records(out), run)
            if dropped := recorded_members(read_records(out)).keys() - {*panel.members, *recorded_members(rows())}:
                kept = f"their samples stay in {samples}; to keep them in the records, name them too"
                note(f"{out} will no longer hold the outputs of {', '.join(sorted(dropped))}: {kept}")
        if dry_run:
            return say_plan(run.plan(panel, map(framing.request_of, rows())))
        with progress_bar("Collecting", count, shown=True) as step:
            errors = collecting.collect(rows(), framing, panel, run, out, step)
    note(f"wrote {count} rows to {out}")
    run.budget.check()
    for name, causes in errors.items():
        note(f"{name} lacks samples on {len(causes)} rows; run this again to get them. The first error: {causes[0]}")
    raise Exit(1 if errors else 0)


def predict(
    folder: opt.Folder,
    source: Annotated[Path, Argument(metavar="INPUT", help="Questions or records.")],
    pool: opt.Pool = None,
    api_base: opt.ApiBase = None,
    timeout: opt.Timeout = None,
    deadline: opt.Deadline = None,
    min_confidence: opt.MinConfidence = None,
    max_entropy: opt.MaxEntropy = None,
    min_margin: opt.MinMargin = None,
    max_support: opt.MaxSupport = None,
    samples: opt.Samples = None,
    max_cost: opt.MaxCost = None,
    dry_run: opt.DryRun = False,
) -> None:
    """Print a decision for each row, as JSON Lines. Run it again to resume."""
    stored = opt.load_ensemble(folder, pool, api_base, timeout)
    thresholds = Abstention(min_confidence, max_entropy, min_margin, max_support).settings()
    fitted, panel = stored.fitted.with_thresholds(**thresholds), Panel(named_members(stored.members))
    rows = _rereadable(source, with_gold=False)
    # Every row is checked before the first is bought or printed.
    requests = (predicting.request_for(record, fitted, panel) for record in rows())
    statuses: Counter[str] = Counter()
    with accounted_run(samples or collecting.samples_beside(folder), max_cost, deadline or stored.deadline) as run:
        if dry_run:
            helpers = (fitted.framing.judge, fitted.decider.fuser)
            return say_plan(run.plan(panel, requests).with_helpers(*helpers, sum(1 for _ in rows())))
        with progress_bar("Predicting", sum(1 for _ in requests), shown=True) as step:
            for line in predicting.predict(rows(), fitted, panel, run):
                say_json(line, indent=None)
                statuses[line["status"]] += 1
                step()
    note(", ".join(f"{count} {status}" for status, count in statuses.most_common()))
    raise Exit(1 if statuses["error"] else 0)


def _rereadable(path: Path, with_gold: bool) -> Callable[[], Iterator[Record]]:
    """A file is read anew for each pass, to keep memory flat. A pipe can be read only once."""
    read = partial(read_records, path, with_gold=with_gold)
    return read if path.is_file() else partial(iter, list(read()))
