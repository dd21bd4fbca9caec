"""A model's tokens as the bytes that they stand for."""

import hashlib
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

from topla_lc.local.loaded import LoadedModel

_FALLBACK_BYTE = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_SPACE_MARK = "\u2581"

# Byte-level tokenizers print a visible byte as itself, and number the others from U+0100 up.
_INVISIBLE = [*range(33), *range(127, 161), 173]
_UNPRINT = {256 + rank: byte for rank, byte in enumerate(_INVISIBLE)}


def _byte_level(token: str) -> bytes:
    try:
        return token.translate(_UNPRINT).encode("latin-1")
    except UnicodeEncodeError:
        return token.encode()


def _sentencepiece(token: str) -> bytes:
    byte = _FALLBACK_BYTE.fullmatch(token)
    return bytes.fromhex(byte[1]) if byte else token.replace(_SPACE_MARK, " ").encode()


def _wordpiece(token: str) -> bytes:
    return (token[2:] if token.startswith("##") else " " + token).encode()


def _word_suffix(token: str) -> bytes:
    return token.replace("</w>", " ").encode()


def _spelling(tokens: Collection[str]) -> Callable[[str], bytes]:
    """How to read this vocabulary, told from the mark that it puts at word boundaries."""
    lines = "\n" + "\n".join(tokens)
    marks = {"\n\u0120": _byte_level, "\n" + _SPACE_MARK: _sentencepiece, "\n##": _wordpiece, "</w>": _word_suffix}
    return marks[max(marks, key=lines.count)]


class Vocabulary:
    """`pieces[token]` is the token's bytes: none for end tokens and other control tokens, but for reasoning tags.

    It leaves out the rows that only pad the model's embeddings.
    """

    def __init__(
        self,
        tokenizer: Any,
        ends: Collection[int],
        rows: int,
        end: int | None = None,
        tags: Mapping[int, str] | None = None,
    ) -> None:
        """`end` is the one of `ends` that closes a reply, if that is not the tokenizer's own."""
        self.tokenizer, end = tokenizer, tokenizer.eos_token_id if end is None else end
        printed = {token: text for text, token in tokenizer.get_vocab().items() if token < rows}
        spell = _spelling(printed.values())
        self.pieces = [spell(printed[token]) if token in printed else b"" for token in range(max(printed) + 1)]
        for token, added in tokenizer.added_tokens_decoder.items():
            if token in printed and not _FALLBACK_BYTE.fullmatch(added.content):
                self.pieces[token] = b"" if added.special else added.content.replace(_SPACE_MARK, " ").encode()
        self.ends = frozenset(token for token in ends if 0 <= token < len(self.pieces))
        self.end = end if end in self.ends else min(self.ends, default=None)
        for token in {*self.ends, *tokenizer.all_special_ids} & printed.keys():
            self.pieces[token] = b""
        for token, tag in (tags or {}).items():
            if token in printed:
                self.pieces[token] = tag.encode()
        self.ids: dict[bytes, int] = {}
        for token, piece in enumerate(self.pieces):
            # Of "<0x41>" and "A", models write the second.
            if piece and (piece not in self.ids or _FALLBACK_BYTE.fullmatch(printed[self.ids[piece]])):
                self.ids[piece] = token

    @classmethod
    def of(cls, loaded: LoadedModel) -> "Vocabulary":
        head = loaded.model.get_output_embeddings()
        rows = getattr(head, "out_features", None) or loaded.model.config.get_text_config().vocab_size
        return cls(loaded.tokenizer, loaded.end_tokens, rows, loaded.turn_end, loaded.reasoning_tokens)

    def __len__(self) -> int:
        return len(self.pieces)

    @cached_property
    def drops_first_space(self) -> bool:
        """Whether the tokenizer decodes a text's opening space to nothing, as SentencePiece does."""
        spaced = next((token for piece, token in self.ids.items() if piece.startswith(b" ")), None)
        return spaced is not None and self.tokenizer.decode([spaced], clean_up_tokenization_spaces=False)[:1] != " "

    @cached_property
    def digest(self) -> str:
        """Equal for tokenizers that have the same tokens and split text alike, wherever they came from."""
        digest = hashlib.sha256(repr((self.pieces, sorted(self.ends), self.end)).encode())
        backend = getattr(self.tokenizer, "backend_tokenizer", None)
        for stage in ("normalizer", "pre_tokenizer", "model"):
            if (rules := getattr(backend, stage, None)) is not None:
                digest.update(rules.__getstate__())
        return digest.hexdigest()

    def bytes_of(self, tokens: Sequence[int]) -> bytes:
        return b"".join([self.pieces[token] for token in tokens])

    def shown(self, token: int) -> str:
        """A token for people to read: part of a character as an escape, a control token by its name."""
        return self.pieces[token].decode(errors="backslashreplace") or str(self.tokenizer.convert_ids_to_tokens(token))

    def longest_prefix(self, data: bytes) -> int | None:
        """The longest token with which `data` starts."""
        return next((self.ids[data[:end]] for end in range(len(data), 0, -1) if data[:end] in self.ids), None)

    def first_pieces(self, texts: Sequence[bytes]) -> list[int | None]:
        """The first token into which the tokenizer splits each text, where that stands in the middle of a line."""
        # A tokenizer that opens every text with a space would turn "rine" into " r": let it open something else.
        lead = "" if self.bytes_of(self._encode(["a"])[0]) == b"a" else "\n"
        skipped = self._encode([lead])[0]
        firsts = []
        for data, tokens in zip(texts, self._encode([lead + t.decode(errors="ignore") for t in texts]), strict=True):
            rest = tokens[len(skipped) :] if tokens[: len(skipped)] == skipped else []
            piece = self.bytes_of([token for token in rest[:1] if token < len(self)])
            firsts.append(rest[0] if piece and data.startswith(piece) else self.longest_prefix(data))
        return firsts

    def _encode(self, texts: list[str]) -> list[list[int]]:
        return [self.tokenizer.encode(text, add_special_tokens=False, verbose=False) for text in texts]
