"""Which words of a passage each possible fusion of a pool would write, from one pass of each model."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch

from topla_lc._util import Bools
from topla_lc.errors import UsageError
from topla_lc.local.core.assistant import AssistantPrompt, ReplyPosition, top_tokens
from topla_lc.local.core.passages import Passage, lengthens_word, word_ends
from topla_lc.local.core.settings import AlignmentName, FusionMethod
from topla_lc.local.core.team import FusionTeam, TeamPrompt
from topla_lc.local.core.token_map import TopTokens
from topla_lc.local.core.vocabulary import Vocabulary
from topla_lc.local.loaded import LoadedModel
from topla_lc.local.memory import in_batches
from topla_lc.local.prompts import encode, plain_prompt, shared_length

_POSITIONS_PER_PASS = 512


class Candidate(NamedTuple):
    models: tuple[int, ...]
    """Places in the pool, with the main model first."""
    method: FusionMethod


@dataclass(frozen=True)
class _Script:
    """A passage as one main model would have to write it. There is a position before each token, and one at the end."""

    tokens: list[int]
    text: bytes
    offsets: list[int]
    """Each position's, in `text`."""
    words: list[int]
    """The offset after each word."""
    positions: list[ReplyPosition]
    queries: dict[int, list[tuple[int, ...]]]
    """By model, the tokens that it has read at each position."""


class Trials:
    def __init__(
        self,
        pool: Sequence[LoadedModel],
        alignment: AlignmentName,
        candidates: Sequence[Candidate],
        stop: Sequence[str],
    ) -> None:
        """The candidates must agree on `top_k`."""
        self._candidates, self._stop, method = candidates, [string.encode() for string in stop], candidates[0].method
        self._top_k = method.top_k
        self._alone = [FusionTeam.of([loaded], alignment, method) for loaded in pool]
        everyone = range(len(pool))
        self._orders = {
            one.models[0]: (one.models[0], *(i for i in everyone if i != one.models[0])) for one in candidates
        }
        self._teams = {
            models: FusionTeam.of(
                [pool[i] for i in models], alignment, method, [self._alone[i].vocabulary for i in models]
            )
            for models in {*self._orders.values(), *(one.models for one in candidates)}
        }
        self._everyone = self._teams[next(iter(self._orders.values()))]
        self._readers = [team.readers(1)[0] for team in self._alone]

    def check(self, passage: Passage) -> None:
        """Raises UsageError if some model cannot read its prompt."""
        with self._everyone.working():
            try:
                _prompt(self._everyone, passage)
            except UsageError as error:
                raise UsageError(f"{passage.where}: {error}") from None

    def hits(self, passage: Passage) -> Bools:
        """(candidates, words): whether greedy decoding writes each word, when given the true text before it.

        For a reply, ending it counts as one more word.
        """
        with self._everyone.working():
            scripts = {main: self._script(order, passage) for main, order in self._orders.items()}
            predicted = {main: dict[int, TopTokens]() for main in scripts}
            for model in range(len(self._alone)):
                for main, top in zip(scripts, self._read(model, list(scripts.values())), strict=True):
                    order = self._orders[main]
                    if model != main:
                        top = (
                            self._teams[order].assistants[order.index(model) - 1].respaced(top, scripts[main].positions)
                        )
                    predicted[main][model] = top.to(self._alone[main].main.device)
            rows = []
            for models, method in self._candidates:
                team = replace(self._teams[models], method=method)
                chosen = _greedy(team, [predicted[models[0]][model] for model in models])
                rows.append(
                    self._judge(team.vocabulary, scripts[models[0]], chosen, not isinstance(passage.prompt, str))
                )
        return np.array(rows, dtype=bool)

    def _script(self, order: tuple[int, ...], passage: Passage) -> _Script:
        team = self._teams[order]
        prompt, text = _prompt(team, passage), passage.text
        if not isinstance(passage.prompt, str) and _needs_space(team, prompt):
            text = " " + text
        whole = encode(team.main, prompt.text + text)
        tokens = whole[shared_length(prompt.tokens, whole) :]
        context = whole[: len(whole) - len(tokens)]
        pieces = [team.vocabulary.pieces[token] for token in tokens]
        written, offsets = b"".join(pieces), [0, *accumulate(map(len, pieces))]
        # A token may span the prompt's end, and a tokenizer may put a space before the text.
        lead = len(written) - len(text.encode())
        spanned = len(team.vocabulary.bytes_of(prompt.tokens[len(context) :]))
        positions = [ReplyPosition(0, prompt.for_assistants, written[spanned:offset]) for offset in offsets]
        queries = {order[0]: [(*context, *tokens[:length]) for length in range(len(offsets))]}
        for model, assistant in zip(order[1:], team.assistants, strict=True):
            queries[model] = [tuple(assistant.tokens(position)) for position in positions]
        return _Script(tokens, written, offsets, [lead + end for end in word_ends(text)], positions, queries)

    def _read(self, model: int, scripts: Sequence[_Script]) -> list[TopTokens]:
        """Its distributions at each script's positions. Their texts fork from one trunk, so they share a pass."""
        team = self._alone[model]
        distinct = {query for script in scripts for query in script.queries[model]}
        queries = sorted(distinct, key=lambda query: (len(team.vocabulary.bytes_of(query)), query))

        def read(batch: Sequence[tuple[int, ...]]) -> list[tuple[torch.Tensor, ...]]:
            asked = [(0, list(query)) for query in batch]
            return list(
                zip(*top_tokens(team.main, team.vocabulary, self._readers[model], asked, self._top_k), strict=True)
            )

        found = dict(zip(queries, in_batches(read, queries, _POSITIONS_PER_PASS), strict=True))
        return [TopTokens(*map(torch.stack, zip(*map(found.get, one.queries[model]), strict=True))) for one in scripts]

    def _judge(self, vocabulary: Vocabulary, script: _Script, chosen: list[int | None], must_end: bool) -> list[bool]:
        """A word is right if all its tokens are, and the next token does not make another word of it."""
        offsets, pieces = script.offsets, [b"" if token is None else vocabulary.pieces[token] for token in chosen]
        right = []
        for start, end in zip([0, *script.words], script.words, strict=False):
            first, after = max(bisect_right(offsets, start) - 1, 0), min(bisect_left(offsets, end), len(script.tokens))
            goes_on = offsets[after] == end and lengthens_word(script.text[:end], pieces[after])
            right.append(first < after and chosen[first:after] == script.tokens[first:after] and not goes_on)
        stops = any(pieces[-1].startswith(stop) or (pieces[-1] and stop.startswith(pieces[-1])) for stop in self._stop)
        return [*right, stops or chosen[-1] in vocabulary.ends] if must_end else right


def _prompt(team: FusionTeam, passage: Passage) -> TeamPrompt:
    if not isinstance(passage.prompt, str):
        return team.prompt(passage.prompt, at_once=True)
    main, *others = [plain_prompt(loaded, passage.prompt) for loaded in team.models]
    return TeamPrompt(main, encode(team.main, main), [AssistantPrompt(text, "same") for text in others])


def _needs_space(team: FusionTeam, prompt: TeamPrompt) -> bool:
    """A reply opens with a space after "Assistant:", but not after a line break or a control token."""
    return not prompt.text[-1].isspace() and prompt.tokens[-1] not in team.main.tokenizer.added_tokens_decoder


def _greedy(team: FusionTeam, predicted: Sequence[TopTokens]) -> list[int | None]:
    """The token that the team writes at each position, or None beyond the main model's context."""
    main, *others = predicted
    own, winners = main.best().tolist(), (team.mix(main, others).top if others else main).best().tolist()
    return [
        None if not fits else token if team.keeps(token, winner) else winner
        for token, winner, fits in zip(own, winners, main.probs.any(1).tolist(), strict=True)
    ]
