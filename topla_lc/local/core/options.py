"""Scores whole options under the fused distribution."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from langchain_core.messages import BaseMessage
from torch import Tensor

from topla_lc.data.samples import Sample
from topla_lc.local.core.assistant import ReplyPosition
from topla_lc.local.core.readers import LogitsReader
from topla_lc.local.core.team import FusionTeam, TeamPrompt, check_fits
from topla_lc.local.core.token_map import TopTokens
from topla_lc.local.scoring import OptionScorer, scored_sample

_OPTIONS_PER_PASS = 8


def score_options(team: FusionTeam, messages: Sequence[BaseMessage], options: Sequence[str]) -> Sample:
    """The options, with their terminators, are split into tokens just as for the main model alone."""
    # The cut to the top tokens would leave most options with no probability at all.
    team = replace(team, method=team.method.model_copy(update={"top_k": None}))
    prompt = team.prompt(messages)
    shared, endings = OptionScorer(team.main).encode(prompt.text, options)
    check_fits(team.main, len(shared) + max(map(len, endings)) - 1)
    readers = team.readers(min(len(options), _OPTIONS_PER_PASS))
    scores = [
        _log_likelihoods(team, readers, prompt, shared, endings[start : start + _OPTIONS_PER_PASS])
        for start in range(0, len(endings), _OPTIONS_PER_PASS)
    ]
    return scored_sample(torch.cat(scores), shared, endings)


def _log_likelihoods(
    team: FusionTeam,
    readers: Sequence[LogitsReader],
    prompt: TeamPrompt,
    shared: list[int],
    endings: Sequence[list[int]],
) -> Tensor:
    """(options,): the sum of the fused log-probabilities of each ending's tokens."""
    vocabulary = team.vocabulary
    queries = [(row, shared + ending[:length]) for row, ending in enumerate(endings) for length in range(len(ending))]
    main = TopTokens.of(readers[0].logits(queries)[:, : len(vocabulary)], None)
    probs = main.probs
    if team.assistants:
        start = len(vocabulary.bytes_of(prompt.tokens))
        positions = [
            ReplyPosition(row, prompt.for_assistants, vocabulary.bytes_of(text)[start:]) for row, text in queries
        ]
        probs = team.fuse(main, positions, readers).probs
    wanted = torch.tensor([token for ending in endings for token in ending], device=probs.device)
    picked = probs.gather(1, wanted[:, None])[:, 0] / probs.sum(1)
    logs = picked.clamp(min=torch.finfo(picked.dtype).tiny).log().cpu()
    return torch.stack([part.sum() for part in torch.split(logs, [len(ending) for ending in endings])])
