"""Runs a LiteLLM back end as an ensemble would."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from langchain_core.messages import HumanMessage

from topla_lc._util import background
from topla_lc.data.request import OnePass, Request
from topla_lc.data.samples import Sample, Usage
from topla_lc.errors import MemberError
from topla_lc.members.api.backend import LiteLLMBackend
from topla_lc.members.spec import Member

QUESTION = Request([HumanMessage("What is 2 + 2?")])
CHOICE = Request(
    [HumanMessage("Think, then choose.")],
    one_pass=OnePass(("red", "green", "blue"), ("A", "B", "C"), [HumanMessage("The letter alone.")], []),
)


@dataclass
class Drawn:
    samples: dict[int, Sample] = field(default_factory=dict)
    error: MemberError | None = None

    def keep(self, slot: int, sample: Sample) -> None:
        assert slot not in self.samples
        self.samples[slot] = sample

    @property
    def texts(self) -> list[str]:
        return [sample.text for _, sample in sorted(self.samples.items())]

    @property
    def usage(self) -> Usage:
        return Usage.total(sample.usage for sample in self.samples.values())


def prepared(member: Member) -> LiteLLMBackend:
    backend = LiteLLMBackend(member.with_defaults(name="member", temperature=0.7, timeout=60))
    backend.prepare()
    return backend


async def adraw(backend: LiteLLMBackend, slots: int | Iterable[int] = 1, request: Request = QUESTION) -> Drawn:
    drawn = Drawn()
    try:
        await backend.draw(request, list(range(slots) if isinstance(slots, int) else slots), drawn.keep)
    except MemberError as error:
        drawn.error = error
    return drawn


def draw(backend: LiteLLMBackend, slots: int | Iterable[int] = 1, request: Request = QUESTION) -> Drawn:
    return background.run(adraw(backend, slots, request))
