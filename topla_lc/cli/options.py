"""Options that several commands share, and the members that they name."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from topla_lc.chat.ensemble import ChatEnsemble
from topla_lc.decide.abstention import Abstention
from topla_lc.errors import UsageError
from topla_lc.members.build import read_pool
from topla_lc.members.spec import Member
from topla_lc.tasks.spec import TASK_NAMES

Models = Annotated[
    list[str] | None,
    Option("--model", "-m", help="A LiteLLM name, hf:NAME, core:MAIN+ASSISTANT or recording:FILE#NAME. Repeatable."),
]
Pool = Annotated[Path | None, Option("--pool", help="A TOML file of members with their own settings.")]
ApiBase = Annotated[str | None, Option("--api-base", help="The server of the LiteLLM members.")]
TaskName = Annotated[str, Option("--task", help=f"What an answer is: {', '.join(TASK_NAMES)}.")]
Choices = Annotated[list[str] | None, Option("--choice", "-c", help="An option of the choice task. Repeatable.")]
K = Annotated[int | None, Option("-k", help="Samples from each member.")]
Temperature = Annotated[float | None, Option(help="Sampling temperature, 0.7 by default.")]
MaxTokens = Annotated[int | None, Option(help="The longest reply.")]
Timeout = Annotated[float | None, Option(help="Seconds for one call, with its retries.")]
Probabilities = Annotated[
    bool | None,
    Option("--probabilities/--no-probabilities", help="For choice: one pass of option probabilities, or K samples."),
]
Quorum = Annotated[int, Option(min=1, help="The fewest members that must vote.")]
Deadline = Annotated[float | None, Option(min=1e-9, help="Seconds after which the samples so far decide.")]
Subset = Annotated[str | None, Option("--models", help="Only these models of the records, parted by commas.")]
MinModels = Annotated[int | None, Option(min=1, help="The smallest team.")]
MaxModels = Annotated[int | None, Option(min=1, help="The largest team.")]
Seed = Annotated[int, Option(min=0, help="Fixes the split, the search and the training.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Samples = Annotated[Path | None, Option(help="The file that keeps each sample as it arrives.")]
MaxCost = Annotated[float | None, Option(min=0, help="Stop before spending more than these dollars.")]
Adaptive = Annotated[bool, Option("--adaptive", help="Ask in rounds, and stop when the answer is settled.")]
Judge = Annotated[
    str | None, Option(help="For short: nli, nli:NAME, a model or a pool member, to tell which answers mean the same.")
]
Fuser = Annotated[str | None, Option(help="For text: a model, or a pool member, that writes one reply from all.")]
MinConfidence = Annotated[float | None, Option(help="Leave a question undecided below this confidence.")]
MaxEntropy = Annotated[float | None, Option(help="Leave a question undecided above this entropy, in nats.")]
MinMargin = Annotated[float | None, Option(help="Leave a question undecided if the top two answers are closer.")]
MaxSupport = Annotated[int | None, Option(help="Leave a question undecided if it gets more distinct answers.")]
DryRun = Annotated[bool, Option("--dry-run", help="Say how many calls the run would make, and make none.")]
Folder = Annotated[Path, Argument(metavar="DIR", help="A saved ensemble.")]


def given_members(models: Sequence[str] | None, pool: Path | None, api_base: str | None) -> list[Member]:
    """From -m and --pool. A pool file's own addresses win over --api-base."""
    members = [*(read_pool(pool) if pool else ()), *map(Member, models or ())]
    if not members:
        raise UsageError("name the models with -m MODEL or --pool FILE.toml")
    return [member.with_defaults(api_base=api_base) if member.abilities.has_address else member for member in members]


def load_ensemble(folder: Path, pool: Path | None, api_base: str | None, timeout: float | None) -> ChatEnsemble:
    """A pool file replaces the saved members of the same names."""
    given = {member.name or member.model: member for member in (read_pool(pool) if pool else ())}
    return ChatEnsemble.load(folder, given, api_base=api_base, timeout=timeout)


def with_given(ensemble: ChatEnsemble, deadline: float | None, *thresholds: Any) -> ChatEnsemble:
    """With the deadline and the abstention thresholds that the command line sets."""
    changes = Abstention(*thresholds).settings() | {"deadline": deadline or ensemble.deadline}
    return ensemble.model_copy(update=changes)


def helper_spec(name: str | None, pool: Path | None, api_base: str | None) -> Member | None:
    """A chat model as the fuser or the judge, with the settings of the pool's member of that name, if there is one."""
    if name is None:
        return None
    return next(m for m in given_members([name], pool, api_base) if (m.name or m.model) == name)


def judge_spec(judge: str | None, pool: Path | None, api_base: str | None) -> Member | str | None:
    """A pool's temperature and token limit are meant for answers, and would spoil verdicts."""
    if judge and judge.partition(":")[0] == "nli":
        return judge
    member = helper_spec(judge, pool, api_base)
    return member and replace(member, temperature=None, max_tokens=None)


def names_in(subset: str | None) -> list[str] | None:
    return None if subset is None else [name.strip() for name in subset.split(",") if name.strip()]
