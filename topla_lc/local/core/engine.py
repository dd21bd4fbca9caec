"""A loaded team's work: batches, streams, and the two calls that an ensemble makes of a local member."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from langchain_core.messages import BaseMessage

from topla_lc.data.samples import Sample, Usage
from topla_lc.errors import MemberError, UsageError
from topla_lc.local.core.decoding import Decoding
from topla_lc.local.core.job import Job, Result
from topla_lc.local.core.options import score_options
from topla_lc.local.core.row import Row
from topla_lc.local.core.settings import NEEDS_LOCAL_MODELS, FusionSettings, model_names, per_model
from topla_lc.local.core.team import Team
from topla_lc.local.loading import LoadedModel, load_model


class FusionEngine:
    def __init__(self, team: Team, stop: Sequence[str] = ()) -> None:
        """`stop` ends its samples as a member, beside the ensemble's own stop strings."""
        self.team, self._stop = team, stop

    @classmethod
    def load(cls, settings: FusionSettings) -> "FusionEngine":
        models = [_load(name, settings) for name in model_names(settings)]
        return cls(Team.of(models, settings.alignment, settings), settings.stop or ())

    def run(self, jobs: Sequence[Job]) -> list[Result | Exception]:
        """One batch. A prompt that cannot be used fails alone."""
        started: list[Row | Exception] = []
        for job in jobs:
            try:
                started.append(self.start(job))
            except Exception as error:
                started.append(error)
        Decoding(self.team, [row for row in started if isinstance(row, Row)]).run()
        return [row.result() if isinstance(row, Row) else row for row in started]

    def stream(self, job: Job) -> Iterator[str | Result]:
        """Text as it becomes final, then the result. The models are free while the caller holds a piece."""
        row, sent = self.start(job), 0
        decoding = Decoding(self.team, [row])
        while not decoding.done:
            decoding.step()
            if piece := row.text.shown[sent:]:
                sent += len(piece)
                yield piece
        yield row.result()

    def start(self, job: Job) -> Row:
        with self.team.working():
            return Row(self.team, job, self.team.prompt(job.messages))

    def sample(
        self,
        messages: Sequence[BaseMessage],
        seeds: Sequence[int | None],
        *,
        temperature: float,
        max_tokens: int,
        stop: Sequence[str],
        cancelled: threading.Event,
    ) -> list[Sample]:
        """One reply for each seed, as one batch that reads the prompt once."""
        distinct = seeds if temperature else seeds[:1]
        stop = [*self._stop, *stop]
        with _as_member():
            rows = [self.start(Job(messages, max_tokens, temperature, s, stop, cancelled=cancelled)) for s in distinct]
            Decoding(self.team, rows).run()
        results = [rows[slot % len(rows)].result() for slot in range(len(seeds))]
        return [
            Sample(result.text, result.finish, usage=Usage(0 if slot else result.prompt_tokens, len(result.tokens)))
            for slot, result in enumerate(results)
        ]

    def score_options(self, messages: Sequence[BaseMessage], options: Sequence[str]) -> Sample:
        """How likely the team finds each option as its whole reply."""
        with _as_member(), self.team.working():
            return score_options(self.team, messages, options)


def _load(name: str, settings: FusionSettings) -> LoadedModel:
    device, dtype = per_model(settings, "device").get(name), per_model(settings, "dtype").get(name)
    try:
        return load_model(name, device=device, dtype=dtype, trust_remote_code=settings.trust_remote_code)
    except UsageError as error:
        if isinstance(error.__cause__, OSError) and not Path(name).exists():
            raise UsageError(f"{error} ({NEEDS_LOCAL_MODELS}, and no API models)") from error
        raise


@contextmanager
def _as_member() -> Iterator[None]:
    """In an ensemble, a question that the team cannot take costs one member's vote and not the whole call."""
    try:
        yield
    except UsageError as error:
        raise MemberError(str(error)) from error
