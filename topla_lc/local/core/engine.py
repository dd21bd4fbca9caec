"""A loaded team's work: batches, streams, and the two calls that an ensemble makes of a local member."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from langchain_core.messages import BaseMessage

from topla_lc.data.samples import Sample, Usage
from topla_lc.errors import UsageError
from topla_lc.local.core.decoding import BatchDecoder
from topla_lc.local.core.options import score_options
from topla_lc.local.core.row import ReplyRow
from topla_lc.local.core.settings import NEEDS_LOCAL_MODELS, FusionSettings, model_names, per_model
from topla_lc.local.core.team import FusionTeam
from topla_lc.local.loading import LoadedModel, load_model
from topla_lc.local.request import FusedReply, ReplyRequest


class FusionEngine:
    def __init__(self, team: FusionTeam, stop: Sequence[str] = ()) -> None:
        """`stop` ends its samples as a member, beside the ensemble's own stop strings."""
        self.team, self._stop = team, stop

    @classmethod
    def load(cls, settings: FusionSettings) -> "FusionEngine":
        models = [_load(name, settings) for name in model_names(settings)]
        return cls(FusionTeam.of(models, settings.alignment, settings), settings.stop or ())

    def run(self, jobs: Sequence[ReplyRequest]) -> list[FusedReply | Exception]:
        """One batch. A prompt that cannot be used fails alone."""
        started: list[ReplyRow | Exception] = []
        for job in jobs:
            try:
                started.append(self.start(job))
            except Exception as error:
                started.append(error)
        BatchDecoder(self.team, [row for row in started if isinstance(row, ReplyRow)]).run()
        return [row.result() if isinstance(row, ReplyRow) else row for row in started]

    def stream(self, job: ReplyRequest) -> Iterator[str | FusedReply]:
        """Text as it becomes final, then the result. The models are free while the caller holds a piece."""
        row, sent = self.start(job), 0
        decoding = BatchDecoder(self.team, [row])
        while not decoding.done:
            decoding.step()
            if piece := row.text.shown[sent:]:
                sent += len(piece)
                yield piece
        yield row.result()

    def start(self, job: ReplyRequest) -> ReplyRow:
        with self.team.working():
            return ReplyRow(self.team, job, self.team.prompt(job.messages))

    def sample(self, request: ReplyRequest, seeds: Sequence[int | None]) -> list[Sample]:
        """One reply for each seed, as one batch that reads the prompt once."""
        distinct = seeds if request.temperature else seeds[:1]
        rows = [self.start(replace(request, seed=seed, stop=[*self._stop, *request.stop])) for seed in distinct]
        BatchDecoder(self.team, rows).run()
        results = [rows[slot % len(rows)].result() for slot in range(len(seeds))]
        return [
            Sample(result.text, result.finish, usage=Usage(0 if slot else result.prompt_tokens, len(result.tokens)))
            for slot, result in enumerate(results)
        ]

    def score_options(self, messages: Sequence[BaseMessage], options: Sequence[str]) -> Sample:
        """How likely the team finds each option as its whole reply."""
        with self.team.working():
            return score_options(self.team, messages, options)


def _load(name: str, settings: FusionSettings) -> LoadedModel:
    device, dtype = per_model(settings, "device").get(name), per_model(settings, "dtype").get(name)
    try:
        return load_model(name, device=device, dtype=dtype, trust_remote_code=settings.trust_remote_code)
    except UsageError as error:
        if isinstance(error.__cause__, OSError) and not Path(name).exists():
            raise UsageError(f"{error} ({NEEDS_LOCAL_MODELS}, and no API models)") from error
        raise
