"""The decoding loop: the main model drafts, and the assistants check the tokens that they could overturn."""

import math
from collections.abc import Sequence
from typing import Literal

import torch

from topla_lc.errors import UsageError
from topla_lc.local.core.equations import is_safe
from topla_lc.local.core.readers import LogitsReader
from topla_lc.local.core.row import DraftToken, ReplyRow
from topla_lc.local.core.team import FusedDistribution, FusionTeam
from topla_lc.local.core.token_map import TopTokens

Schedule = Literal["draft", "skip", "every_step"]
"""When the assistants are asked: about several contested tokens at once, about each one, or about every token."""

_LONGEST_DRAFT = 24  # A stream shows nothing of a draft until it is checked.
_MOST_POSITIONS = 64  # Each contested position costs a few vectors of the vocabulary's size.
_RIVALS = 10

# These affect the speed and never the output. They were tuned on replies to maths questions, and are not sensitive.
_RISK_AT_A_TIE = 0.5
_RISK_DECAY = 0.12  # The lead over which the risk falls by a factor of e.
_RISK_WHEN_SAMPLING = 0.4
_CHECK_COST = 0.2  # In wasted passes of the main model, for each assistant of its size.
_GUESS_COST = 0.15  # The lowest probability at which a guess is worth checking, for each row in the pass.


class BatchDecoder:
    """A batch of replies. Every schedule gives the same tokens."""

    def __init__(
        self,
        team: FusionTeam,
        rows: Sequence[ReplyRow],
        schedule: Schedule = "draft",
        readers: Sequence[LogitsReader] | None = None,
    ) -> None:
        self.rows, self.readers = rows, readers or team.readers(len(rows))
        self._team, self._schedule = team, schedule
        sizes = [loaded.size for loaded in team.models]
        drafts = schedule == "draft" and all(reader.can_rewind for reader in self.readers)
        self._check_cost = _CHECK_COST * sum(sizes[1:]) / sizes[0] if drafts else 0.0
        # In 16 bits, a pass over several tokens rounds so differently that a lone model would differ from `generate`.
        self._guesses = drafts and (bool(team.assistants) or team.main.model.dtype == torch.float32)
        self._wasted = 0.0
        """Passes of the main model since the last check that are expected to be thrown away."""

    @property
    def done(self) -> bool:
        return not self._open_rows()

    def run(self) -> None:
        while not self.done:
            self.step()

    def step(self) -> None:
        """Draft one token in every row, and check the drafts if it is time. The models are free between steps."""
        with self._team.working():
            if drafting := {index: row for index, row in self._open_rows().items() if row.can_draft}:
                self._draft(drafting)
            if self._time_to_check():
                self._check()

    def _open_rows(self) -> dict[int, ReplyRow]:
        return {i: row for i, row in enumerate(self.rows) if row.finish is None and not row.job.cancelled.is_set()}

    def _draft(self, rows: dict[int, ReplyRow]) -> None:
        """One pass of the main model: a token for each row, and one more for each guess that it confirms."""
        least_chance = _GUESS_COST * len(rows)
        guesses = {index: row.guess(least_chance) if self._guesses else [] for index, row in rows.items()}
        asked = [(index, ahead) for index in rows for ahead in range(len(guesses[index]) + 1)]
        texts = {index: row.prompt.tokens + row.tokens for index, row in rows.items()}
        logits = self.readers[0].logits([(index, texts[index] + guesses[index][:ahead]) for index, ahead in asked])
        size = len(self._team.vocabulary)
        likeliest = TopTokens.of(logits[:, :size], self._team.method.top_k)
        own = torch.stack(
            [
                rows[index].choose(probs, len(rows[index].draft) + ahead)
                for (index, ahead), probs in zip(asked, likeliest.dense(size), strict=True)
            ]
        ).tolist()
        top = likeliest.probs.topk(min(_RIVALS, likeliest.probs.shape[1]))
        top_tokens, top_probs = likeliest.tokens.gather(1, top.indices).tolist(), top.values.tolist()
        for place, (index, ahead) in enumerate(asked):
            row = rows[index]
            if own[place - ahead : place] == guesses[index][:ahead] and row.can_draft:
                if math.isnan(top_probs[place][0]):
                    raise UsageError(f"the logits of {self._team.main.name} overflowed; try dtype float32")
                contested, risk = self._assess(
                    row, own[place], dict(zip(top_tokens[place], top_probs[place], strict=True))
                )
                mine = TopTokens(likeliest.tokens[place : place + 1], likeliest.probs[place : place + 1])
                row.draft.append(DraftToken(own[place], mine, contested, risk))
                row.settle()

    def _assess(self, row: ReplyRow, own: int, probs: dict[int, float]) -> tuple[bool, float]:
        """Whether the assistants must be asked about the main model's own token, and the risk that they overturn it."""
        team = self._team
        always = row.job.trace or self._schedule == "every_step"
        if not team.assistants or team.ends_text(own):
            return always, 0.0
        if row.job.temperature:
            return True, _RISK_WHEN_SAMPLING * (1 - probs.get(own, 0.0))
        best, unlisted = max(probs.values()), 1 - sum(probs.values())
        rival = max((p for token, p in probs.items() if not team.keeps(own, token)), default=max(unlisted, 0.0))
        if team.space.main_map is None and is_safe(best, rival, len(team.assistants), team.method):
            return always, 0.0
        return True, _RISK_AT_A_TIE * math.exp(-(best - rival) / _RISK_DECAY)

    def _time_to_check(self) -> bool:
        """A longer draft saves checks but risks wasted passes, so check when the expected waste equals a check's cost.

        A check that finds an overturn was needed anyway, and does not count.
        """
        rows = list(self._open_rows().values())
        contested = sum(drafted.contested for row in rows for drafted in row.draft)
        if not contested:
            return False
        doomed = [1 - row.draft_survival if row.can_draft else 1.0 for row in rows]
        doom = sum(doomed) / len(rows)
        self._wasted += doom
        return (
            self._wasted >= self._check_cost * (1 - doom)
            or not any(row.can_draft for row in rows)
            or contested >= _MOST_POSITIONS
            or any(len(row.draft) >= _LONGEST_DRAFT for row in rows)
        )

    def _check(self) -> None:
        self._wasted = 0.0
        asked = [
            (index, row, offset, drafted)
            for index, row in self._open_rows().items()
            for offset, drafted in enumerate(row.draft)
            if drafted.contested
        ]
        if not asked:  # Their rows were cancelled just now.
            return
        main = TopTokens(*map(torch.cat, zip(*(drafted.likeliest for *_, drafted in asked), strict=True)))
        fused = self._team.fuse(main, [row.position(index, offset) for index, row, offset, _ in asked], self.readers)
        probs = fused.top.dense(len(self._team.vocabulary))
        winners = torch.stack([row.choose(probs[i], offset) for i, (_, row, offset, _) in enumerate(asked)])
        for place, ((_, row, offset, drafted), winner) in enumerate(zip(asked, winners.tolist(), strict=True)):
            if offset >= len(row.draft):
                continue  # An earlier token of this row was overturned.
            own, drafted.contested = drafted.token, False
            if not self._team.keeps(own, winner):
                drafted.token = winner
                del row.draft[offset + 1 :]
            if row.job.trace:
                drafted.trace = self._describe(fused, place, own, drafted.token)
        for row in self.rows:
            row.settle()

    def _describe(self, fused: FusedDistribution, place: int, own: int, token: int) -> dict[str, object]:
        team = self._team
        return {
            "token": team.vocabulary.shown(token),
            "main_token": team.vocabulary.shown(own),
            "weights": fused.weights[place].tolist(),
            "overturned_by": [] if token == own else team.backers(fused, place, token, own),
        }
