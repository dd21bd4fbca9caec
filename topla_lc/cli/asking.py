"""The commands that put questions to members: ask, collect and predict."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from topla_lc.chat.ensemble import ChatEnsemble
from topla_lc.cli import options as opt
from topla_lc.cli.output import accounted_run, note, say_decision, say_json
from topla_lc.errors import UsageError
from topla_lc.pipeline.collecting import samples_beside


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
    members = opt.given_members(models, pool, api_base)
    ensemble = ChatEnsemble(models=members, task=task, choices=choices or None, k=k, timeout=timeout, **sampling)
    with accounted_run(samples or samples_beside(out), max_cost, None, dry_run) as run:
        written = ensemble.collect(questions, out, samples=run)
    note(f"wrote {written['rows']} rows to {out}")
    for name, causes in written["errors"].items():
        note(f"{name} lacks samples on {len(causes)} rows; run this again to get them. The first error: {causes[0]}")
    raise Exit(1 if written["errors"] else 0)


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
    ensemble = opt.load_ensemble(folder, pool, api_base, timeout)
    ensemble = opt.with_given(ensemble, deadline, min_confidence, max_entropy, min_margin, max_support)
    statuses: Counter[str] = Counter()
    with accounted_run(samples or samples_beside(folder), max_cost, ensemble.deadline, dry_run) as run:
        for line in ensemble.predict(source, samples=run):
            say_json(line, indent=None)
            statuses[line["status"]] += 1
    note(", ".join(f"{count} {status}" for status, count in statuses.most_common()))
    raise Exit(1 if statuses["error"] else 0)
