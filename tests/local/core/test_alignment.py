from collections.abc import Callable
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, pre_tokenizers
from tokenizers.models import BPE, WordPiece
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from tests.local.core import tiny
from topla_lc.errors import ToplaWarning
from topla_lc.local.core import alignment
from topla_lc.local.core.space import build_space, cached_map
from topla_lc.local.core.token_map import TokenMap
from topla_lc.local.core.vocabulary import Vocabulary
from topla_lc.local.loaded import LoadedModel


def vocabulary_of(tokenizer) -> Vocabulary:
    return Vocabulary(tokenizer, {tokenizer.eos_token_id}, len(tokenizer))


def listed(*tokens: str, merges: tuple[tuple[str, str], ...] = ()) -> Vocabulary:
    """A byte-level vocabulary of just these tokens, after an end token and a space."""
    backend = Tokenizer(BPE({token: i for i, token in enumerate(["</s>", "Ġ", *tokens])}, list(merges)))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    return vocabulary_of(PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>"))


def sends(token_map: TokenMap, source: Vocabulary, main: Vocabulary, piece: bytes) -> bytes | None:
    token = source.ids[piece]
    return main.pieces[token_map.targets[token, 0]] if token_map.shares[token, 0] else None


BYTE_LEVEL, PIECES = vocabulary_of(tiny.byte_level(470)), vocabulary_of(tiny.sentencepiece(430))


@given(st.text(st.characters(codec="utf-8", exclude_characters="▁<"), min_size=1))
def test_the_bytes_of_a_texts_tokens_are_the_text(text: str) -> None:
    assert BYTE_LEVEL.bytes_of(BYTE_LEVEL.tokenizer.encode(text)) == text.encode()
    assert PIECES.bytes_of(PIECES.tokenizer.encode(text)) == b" " + text.encode()


def test_wordpiece_marks_become_spaces() -> None:
    backend = Tokenizer(WordPiece({"[UNK]": 0, "sail": 1, "##or": 2}, unk_token="[UNK]"))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, unk_token="[UNK]")
    assert Vocabulary(tokenizer, (), 3).pieces == [b"", b" sail", b"or"]


def test_padded_rows_are_no_tokens(models: list[LoadedModel]) -> None:
    assert len(Vocabulary.of(models[1])) == len(models[1].tokenizer) == models[1].model.config.vocab_size - 42


@pytest.mark.parametrize("build", [alignment.gac, alignment.unite, alignment.mined])
def test_byte_level_and_sentencepiece_meet_on_bytes(build: Callable[..., TokenMap]) -> None:
    there, back = build(BYTE_LEVEL, PIECES), build(PIECES, BYTE_LEVEL)
    for ours, theirs in [("Ġthe", "▁the"), ("Ċ", "<0x0A>"), ("æ", "<0xE6>"), ("a", "a"), ("</s>", "</s>")]:
        left, right = BYTE_LEVEL.tokenizer.convert_tokens_to_ids(ours), PIECES.tokenizer.convert_tokens_to_ids(theirs)
        assert (there.targets[left], there.shares[left], back.targets[right], back.shares[right]) == (right, 1, left, 1)
    assert back.targets[PIECES.tokenizer.convert_tokens_to_ids("<0x61>")] == BYTE_LEVEL.ids[b"a"]
    assert there.shares[BYTE_LEVEL.tokenizer.bos_token_id] == 0


def test_each_alignments_rule_for_unshared_tokens() -> None:
    source = listed("abc", "xbcd", "bcq")
    main = listed("a", "b", "c", "ab", "bc", "xbq", "bcd", merges=(("b", "c"), ("a", "b")))
    assert sends(alignment.gac(source, main), source, main, b"abc") is None
    assert sends(alignment.unite(source, main), source, main, b"abc") == b"a"  # Split as a, bc, though ab is longer.
    mined = alignment.mined(source, main)
    assert [sends(mined, source, main, piece) for piece in (b"abc", b"xbcd")] == [b"ab", b"bcd"]


def test_unite_adds_no_space_and_keeps_half_characters() -> None:
    token_map = alignment.unite(BYTE_LEVEL, PIECES)
    assert any(len(piece) > 1 and not piece.isascii() for piece in BYTE_LEVEL.ids)
    for piece in BYTE_LEVEL.ids:
        assert piece.startswith(sends(token_map, BYTE_LEVEL, PIECES, piece))


def test_real_vocabularies() -> None:
    names = ("EleutherAI/pythia-160m", "HuggingFaceTB/SmolLM2-135M-Instruct", "google/flan-t5-small")
    pythia, smol, t5 = (vocabulary_of(AutoTokenizer.from_pretrained(name)) for name in names)
    into_smol, into_t5 = alignment.unite(pythia, smol), alignment.unite(pythia, t5)
    assert smol.tokenizer.convert_ids_to_tokens(int(into_smol.targets[pythia.end])) == "<|im_end|>"
    assert [sends(into_smol, pythia, smol, piece) for piece in (b" 16", b"2019", b"    ")] == [b" ", b"2", b"    "]
    assert t5.tokenizer.convert_ids_to_tokens(int(into_t5.targets[pythia.ids[b" river"]])) == "▁river"
    assert b"rine".startswith(sends(into_t5, pythia, t5, b"rine"))
    assert (t5.drops_first_space, smol.drops_first_space) == (True, False)


def test_eva_finds_a_hidden_rotation(device: str) -> None:
    shared = [f"s{number}" for number in range(40)]
    source, main = listed(*shared, "chien", "chat"), listed(*shared, "cat", "dog")
    generator = torch.Generator().manual_seed(0)
    theirs = torch.randn(44, 8, generator=generator)
    rotation = torch.linalg.qr(torch.randn(12, 8, generator=generator)).Q.T
    ours = theirs[[*range(42), 43, 42]] @ rotation
    token_map = alignment.eva(source, main, ours.to(device), theirs.to(device))
    assert [sends(token_map, source, main, piece) for piece in (b"chien", b"chat", b"s7")] == [b"dog", b"cat", b"s7"]


def test_relative_rows_are_distributions_over_the_nearest_anchors() -> None:
    vocabulary = listed("up", "down", "high")
    embeddings = torch.tensor([[1.0, 0], [-1, 0], [0, 1], [0, -2], [0, 1]])
    token_map = alignment.relative_map(vocabulary, embeddings, [b" ", b"up", b"down"])
    assert token_map.targets[vocabulary.ids[b"high"]].tolist() == [1, 0, 2]
    assert token_map.shares[vocabulary.ids[b"high"]].tolist() == pytest.approx([0.9999546, 4.54e-5, 2.06e-9], rel=1e-2)
    assert token_map.targets[vocabulary.end].tolist() == [3, 3, 3]


class TestCache:
    @pytest.fixture(autouse=True)
    def empty_cache(self, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
        monkeypatch.setenv("TOPLA_CACHE_DIR", str(tmp_path))
        self.builds = 0

    def fetch(self) -> list[list[int]]:
        def build() -> TokenMap:
            self.builds += 1
            return TokenMap.one_to_one([2, None, 1])

        return cached_map("gac", ["a", "b"], build).targets.tolist()

    @pytest.mark.parametrize("damage", [lambda data: data[:40], lambda data: b"", lambda data: data[:-1] + b"\x07"])
    def test_a_map_is_built_once_and_again_when_damaged(self, tmp_path: Path, damage: Callable[[bytes], bytes]) -> None:
        assert (self.fetch(), self.fetch(), self.builds) == ([[2], [0], [1]], [[2], [0], [1]], 1)
        (path,) = (tmp_path / "alignments").iterdir()
        path.write_bytes(damage(path.read_bytes()))
        assert (self.fetch(), self.fetch(), self.builds) == ([[2], [0], [1]], [[2], [0], [1]], 2)

    def test_a_folder_that_cannot_be_written_only_warns(self, tmp_path: Path) -> None:
        (tmp_path / "alignments").write_text("a file")
        with pytest.warns(ToplaWarning, match="TOPLA_CACHE_DIR"):
            assert self.fetch() == [[2], [0], [1]]

    def test_the_key_is_the_content(self, tmp_path: Path) -> None:
        def files_after(name: str, main: Vocabulary, seed: int = 0) -> int:
            embeddings = torch.randn(2, 5, 4, generator=torch.Generator().manual_seed(seed))
            build_space(name, [main, listed("a", "b", "ba")], list(embeddings), torch.device("cpu"))
            return len(list(tmp_path.rglob("*.safetensors")))

        assert files_after("unite", listed("a", "b", "ab")) == files_after("unite", listed("a", "b", "ab"), 1) == 1
        assert files_after("unite", listed("a", "b", "ab", merges=(("a", "b"),))) == 2
        assert [files_after("eva", listed("a", "b", "ab"), seed) for seed in (0, 0, 1)] == [3, 3, 4]
