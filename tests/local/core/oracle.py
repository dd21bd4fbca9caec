"""CoRE as the paper states it: no cache, no skipping, one prompt, dense matrices and float64.

It takes the tokens' bytes and the alignment matrices from the package. Both have tests of their own.
"""

import codecs
from collections.abc import Sequence

import numpy as np
import torch
from langchain_core.messages import BaseMessage

from topla_lc.local.core.settings import FusionMethod
from topla_lc.local.core.team import FusionTeam
from topla_lc.local.core.token_map import TokenMap
from topla_lc.local.core.vocabulary import Vocabulary
from topla_lc.local.loaded import LoadedModel
from topla_lc.local.prompts import encode, prompt_text


def fuse(aligned: np.ndarray, method: FusionMethod) -> tuple[np.ndarray, np.ndarray]:
    """Equations 1 to 4 on (models, tokens). Returns the fused distribution and the weights."""
    disparity = np.abs(aligned - aligned.mean(0))
    consistency = {
        "rbf": np.exp(-disparity / method.sigma),
        "power": method.alpha * np.maximum(1 - disparity, 0) ** method.beta,
        "sigmoid": 1 - 1 / (1 + np.exp(-method.gamma * (disparity - 0.5))),
    }[method.kernel]
    weights = np.full(len(aligned), 1 / len(aligned))
    if method.consistency in ("both", "model"):
        for model, probs in enumerate(aligned):
            counted = (probs > 0) | (aligned[0] > 0) | (not method.sum_over_support)
            entropy = -(probs[probs > 0] * np.log(probs[probs > 0])).sum()
            divisor = max(entropy, 1e-6) if method.entropy_term else 1
            weights[model] = consistency[model, counted].sum() / divisor if probs.any() else 0
        weights /= weights.sum()
        if weights[0] < method.main_weight_floor:
            weights[1:] *= (1 - method.main_weight_floor) / weights[1:].sum()
            weights[0] = method.main_weight_floor
    filters = consistency if method.consistency in ("both", "token") else np.ones_like(consistency)
    return weights[0] * aligned[0] + sum(weights[i] * filters[i] * aligned[i] for i in range(1, len(aligned))), weights


def matrix(token_map: TokenMap, columns: int) -> np.ndarray:
    dense = np.zeros((len(token_map.targets), columns))
    np.add.at(dense, (np.arange(len(dense))[:, None], token_map.targets.cpu().numpy()), token_map.shares.cpu().numpy())
    return dense


class Oracle:
    def __init__(self, team: FusionTeam) -> None:
        self.team, self.method = team, team.method
        self.vocabularies = [Vocabulary.of(loaded) for loaded in team.models]
        self.overturns = 0

    def reply(
        self, messages: Sequence[BaseMessage], max_tokens: int, temperature: float = 0.0, seed: int = 0
    ) -> list[int]:
        pieces, ends = self.vocabularies[0].pieces, self.team.main.end_tokens
        generator = torch.Generator(self.team.main.device).manual_seed(seed)
        tokens: list[int] = []
        while len(tokens) < max_tokens and not ends.intersection(tokens):
            main, fused, _ = self.next_token(messages, tokens)
            # The token whose exponential clock rings first is a sample.
            clocks = -torch.rand(len(main), generator=generator, device=generator.device).log().cpu().numpy()
            own, token = (int((p ** (1 / temperature) / clocks if temperature else p).argmax()) for p in (main, fused))
            shorter, longer = sorted([pieces[own], pieces[token]], key=len)
            if self.method.main_ends_text and own in ends:
                token = own
            if self.method.keep_main_prefix and shorter and longer.startswith(shorter):
                token = own
            self.overturns += token != own
            tokens.append(token)
        return tokens

    def next_token(self, messages: Sequence[BaseMessage], reply: list[int]) -> tuple[np.ndarray, ...]:
        """The main model's distribution, the fused one, and the weights."""
        team, space = self.team, self.team.space
        main_prompt = prompt_text(team.main, messages)
        main = self._predict(team.main, encode(team.main, main_prompt) + reply, len(self.vocabularies[0]))
        to_anchors = None if space.main_map is None else matrix(space.main_map, space.size)
        aligned = [main if to_anchors is None else main @ to_anchors]
        data = b"".join(self.vocabularies[0].pieces[token] for token in reply)
        for loaded, vocabulary, token_map in zip(
            team.models[1:], self.vocabularies[1:], space.assistant_maps, strict=True
        ):
            probs = self._assist(loaded, vocabulary, main_prompt, prompt_text(loaded, messages), data)
            # Only the rows in use, as real vocabularies make matrices of billions of cells.
            used = probs.nonzero()[0]
            aligned.append(probs[used] @ matrix(TokenMap(token_map.targets[used], token_map.shares[used]), space.size))
        fused, weights = fuse(np.array(aligned), self.method)
        if to_anchors is None:
            return main, fused, weights
        found = main
        for _ in range(5):
            found = found * (to_anchors @ (fused / np.maximum(found @ to_anchors, 1e-300)))
            found /= found.sum()
        return main, found, weights

    def _assist(
        self, loaded: LoadedModel, vocabulary: Vocabulary, main_prompt: str, prompt: str, reply: bytes
    ) -> np.ndarray:
        text, used = codecs.utf_8_decode(reply, "replace", False)
        add_space = main_prompt[-1].isspace() and not prompt[-1].isspace()
        drop_space = prompt[-1].isspace() and not main_prompt[-1].isspace()
        if add_space and text and not text[0].isspace():
            text = " " + text
        tokens = encode(loaded, prompt + (text.removeprefix(" ") if drop_space else text))
        rest = reply[used:]
        while rest:
            piece = max((piece for piece in vocabulary.ids if rest.startswith(piece)), key=len)
            tokens.append(vocabulary.ids[piece])
            rest = rest[len(piece) :]
        if len(tokens) > (loaded.context_length or len(tokens)):
            return np.zeros(len(vocabulary))
        probs = self._predict(loaded, tokens, len(vocabulary))
        if reply or not (add_space or drop_space):
            return probs
        moved = np.zeros_like(probs)
        for token in probs.nonzero()[0]:
            piece = vocabulary.pieces[token]
            piece = piece.removeprefix(b" ") if add_space else b" " + piece if piece[:1].strip() else piece
            moved[vocabulary.longest_prefix(piece) if piece else token] += probs[token]
        return moved

    def _predict(self, loaded: LoadedModel, tokens: list[int], size: int) -> np.ndarray:
        with torch.inference_mode():
            logits = loaded.model(torch.tensor([tokens], device=loaded.device), use_cache=False).logits[0, -1, :size]
        probs = logits.double().softmax(0).cpu().numpy()
        probs[np.argsort(-probs)[self.method.top_k or size :]] = 0
        return probs / probs.sum()
