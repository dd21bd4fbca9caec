"""The command that labels a table of comments."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from topla_lc.chat.classifier import topics_of
from topla_lc.chat.ensemble import ChatEnsemble
from topla_lc.chat.labelling import Labelling
from topla_lc.cli import options as opt
from topla_lc.cli.output import note, say, say_table
from topla_lc.cli.rows import Spending
from topla_lc.cli.topic_options import Topics
from topla_lc.data.tables.labelled import OPEN
from topla_lc.errors import UsageError
from topla_lc.members.build import named_members
from topla_lc.report.findings import counted

Where = Annotated[
    list[str] | None,
    Option(metavar="COLUMN=VALUE", help="Only the rows that meet this. Also with !=, <, <=, > and >=. Repeatable."),
]


def label(
    source: Annotated[Path, Argument(metavar="TABLE", help="CSV or xlsx.")],
    column: Annotated[str, Option(help="The column that holds the comments.")],
    out: Annotated[Path, Option(help="The table to write: .csv, .tsv or .xlsx.")],
    members: opt.Members,
    policy: opt.Policy,
    spending: Spending,
    labels: Topics,
    quorum: Annotated[
        int | None, Option(min=1, help="The fewest members that must vote, or a comment gets no topics.")
    ] = None,
    ensemble: Annotated[Path | None, Option(help="A saved ensemble, in place of the models and the topics.")] = None,
    sample: Annotated[int, Option(min=0, metavar="N", help="Mark this many random rows for checking.")] = 0,
    where: Where = None,
    rename: Annotated[
        list[str] | None,
        Option(metavar="OLD=NEW", help="A topic that the list has renamed, merged or, with no NEW, lost. Repeatable."),
    ] = None,
    batch: opt.Batch = False,
    sheet: opt.SheetName = None,
    encoding: opt.Encoding = None,
) -> None:
    """Add topics to a table of comments. Run it again to resume; your corrections are kept."""
    if ensemble is not None:
        llm = members.load_fixed(ensemble, dict.fromkeys(labels.given, True))
    elif labels.topics is None:
        raise UsageError("name the topics with --topics FILE, or a saved ensemble with --ensemble DIR")
    else:
        task = labels.task(encoding)
        llm = ChatEnsemble(models=named_members(members.given(), **members.defaults), task=task)
    llm = policy.applied_to(llm.model_copy(update={"quorum": quorum or llm.quorum}))
    topics = topics_of(llm, ensemble)
    renamed = dict(_renaming(one, topics) for one in rename or ())
    if labels.topics and out.resolve() == labels.topics.resolve():
        raise UsageError(f"--out would overwrite {labels.topics}; name another file")

    with spending.job(out, llm.deadline) as job:
        labelling = Labelling(source, column, out, where or (), sample, sheet, encoding, batch, renamed=renamed)
        done = labelling.run(llm, job)

    _say_counts(done)
    note(f"wrote {out}, with the columns {', '.join(done['columns'])} added")
    _note_checks(done)
    if done["formulas"]:
        note(f"{done['formulas']} formulas are written as their values, or as text where they had none")
    if ensemble is None and sum(member.k or 1 for member in llm.models) == 1:
        note("with one sample for each comment the confidence says nothing; raise -k or add a model")
    _note_causes(done)
    raise Exit(1 if done["statuses"]["error"] or done["statuses"]["incomplete"] else 0)


def _renaming(given: str, topics: Sequence[str]) -> tuple[str, str]:
    """A topic's own name may hold an equals sign."""
    ways = [(given[:at].strip(), given[at + 1 :].strip()) for at, sign in enumerate(given) if at and sign == "="]
    if not ways:
        raise UsageError(f"write --rename as OLD=NEW, not {given!r:.60}")
    return next((way for way in ways if way[1] in topics), ways[-1])


def _say_counts(done: Mapping[str, Any]) -> None:
    say_table(["topic", "comments"], [[topic, str(count)] for topic, count in Counter(done["topics"]).most_common()])
    say()
    unasked = {f"({cause}, not asked)": done[cause] for cause in ("blank", "skipped") if done[cause]}
    say_table(["status", "comments"], [[status, str(count)] for status, count in (done["statuses"] | unasked).items()])


def _note_checks(done: Mapping[str, Any]) -> None:
    if done["checked"]:
        moved = f", with the edited topics of {counted(done['edited'], 'row')}" * bool(done["edited"])
        note(f"kept {counted(done['checked'], 'checked row')}{moved}")
    if done["open"]:
        answer = f"delete `{OPEN.strip()}` if the topic applies, and else the topic too"
        note(f"{counted(done['open'], 'checked row')} must be checked for a new topic: in `checked`, {answer}")
    if done["renamed"]:
        names = ", ".join(f"{old} counts as {now}" for old, now in done["renamed"].items())
        note(f"the models are asked with the earlier topics, so that no sample is paid for again: {names}")
    if done["pasted"]:
        note(f"{counted(done['pasted'], 'row')} that only the labelled table has went in with the comments")
    if done["gone"]:
        note(f"kept {counted(done['gone'], 'row')} that the source no longer has, without labels")
    if done["random"] or done["doubtful"]:
        note(f"marked for checking: {done['random']} random and {done['doubtful']} doubtful rows")


def _note_causes(done: Mapping[str, Any]) -> None:
    if done["no_votes"]:
        causes = ", ".join(f"{count} {cause.replace('_', ' ')}" for cause, count in done["no_votes"].most_common())
        note(f"replies that cast no vote: {causes}")
    if incomplete := done["statuses"]["incomplete"]:
        rows = counted(incomplete, "incomplete row")
        note(f"{rows}, with only the remaining samples' topics; run this again to fill them")
    for name, lack in done["lacking"].items():
        note(f"{name} lacks samples on {counted(lack['rows'], 'row')}. The first error: {lack['first_error']}")
    if done["first_error"]:
        failed = done["statuses"]["error"]
        note(f"{failed} rows failed; run this again to retry them. The first is {done['first_error']}")
