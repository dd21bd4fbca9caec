"""Choosing a fusion from examples, and saving it."""

import json
import re
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import torch
from langchain_core.messages import HumanMessage
from scipy.stats import ttest_rel

from tests.local.core import tiny
from tests.local.core.oracle import Oracle
from topla_lc import ChatCoRE, UsageError
from topla_lc.local.core.choosing import Tally, candidates_for, choose, fitted_from, paired_gain
from topla_lc.local.core.passages import Passage, read_passages, word_ends
from topla_lc.local.core.settings import FusionMethod
from topla_lc.local.core.team import FusionTeam
from topla_lc.local.core.token_map import TopTokens
from topla_lc.local.core.trials import Candidate, Trials, _greedy
from topla_lc.local.loading import load_model

ASKED = [HumanMessage("How many loaves?")]
WORDS = tiny.TEXT.split()
TEXTS = [" ".join(WORDS[start : start + 6]) for start in range(0, 72, 6)]


@pytest.fixture(scope="module")
def llm(folders):
    devices = dict.fromkeys(folders, "cpu")
    return ChatCoRE(main=folders.chat, assistants=folders[1:], device=devices, max_tokens=5)


@pytest.fixture(scope="module")
def fitted(llm):
    return llm.fit(TEXTS, progress=False)


@pytest.mark.parametrize("alignment", ["unite", "deepen"])
def test_one_pass_gives_each_candidates_own_tokens(models, alignment, monkeypatch):
    methods = [FusionMethod(kernel="power", main_weight_floor=0.2), FusionMethod(consistency="none")]
    teams = [(0,), (0, 1, 2), (1, 0), (2, 0, 1)]
    candidates = [Candidate(team, methods[number % 2]) for number, team in enumerate(teams)]
    trials, chosen, passes = Trials(models, alignment, candidates, ()), [], []
    monkeypatch.setattr(
        "topla_lc.local.core.trials._greedy", lambda *given: chosen.append(_greedy(*given)) or chosen[-1]
    )
    gold = "The baker sold 125 at the café"
    with ExitStack() as hooks:
        for loaded in models:
            hooks.enter_context(
                loaded.model.register_forward_pre_hook(lambda *_, name=loaded.name: passes.append(name))
            )
        assert trials.hits(Passage("row", "row", ASKED, gold)).shape == (4, 8)
    assert passes == [loaded.name for loaded in models]
    for (team, method), found in zip(candidates, chosen, strict=True):
        fusion = FusionTeam.of([models[index] for index in team], alignment, method)
        prompt = fusion.prompt(ASKED)
        tokens = fusion.main.tokenizer.encode(f"{prompt.text} {gold}")[len(prompt.tokens) :]
        expected = []
        for length in range(len(tokens) + 1):
            own, winner = (int(probs.argmax()) for probs in Oracle(fusion).next_token(ASKED, tokens[:length])[:2])
            expected.append(own if fusion.keeps(own, winner) else winner)
        assert found == expected


@pytest.mark.parametrize("main", range(3))
@pytest.mark.parametrize(
    ("mistake", "expected"),
    [
        ({}, "111110"),
        ({"": "#"}, "011110"),
        ({"the": "s"}, "001110"),
        ({"the": ","}, "101110"),
        ({"the baker": "#"}, "110110"),
        ({"the baker 12, sold": "\n"}, "111111"),
        ({"the baker 12, sold": None}, "111111"),
        ({"the baker 12, sold": "s"}, "111100"),
    ],
)
def test_which_words_count_as_right(models, monkeypatch, main, mistake, expected):
    """The model knows the reply, but for one token after the text of `mistake`. None is its end token."""
    loaded, gold = models[main], "the baker 12, sold"
    trials = Trials([loaded], "unite", [Candidate((0,), FusionMethod())], ["\n"])

    def knowing(_, vocabulary, reader, queries, top_k):
        start, whole, tokens = len(queries[0][1]), queries[-1][1], []
        for _, query in queries:
            written = vocabulary.bytes_of(query[start:]).decode().strip()
            true = whole[len(query)] if len(query) < len(whole) else vocabulary.ids[b"."]
            wrong = mistake.get(written, "")
            tokens.append(true if wrong == "" else vocabulary.end if wrong is None else vocabulary.ids[wrong.encode()])
        assert mistake.keys() <= {vocabulary.bytes_of(query[start:]).decode().strip() for _, query in queries}
        return TopTokens(torch.tensor(tokens)[:, None], torch.ones(len(tokens), 1))

    monkeypatch.setattr("topla_lc.local.core.trials.top_tokens", knowing)
    assert "".join(str(int(hit)) for hit in trials.hits(Passage("row", "row", ASKED, gold))[0]) == expected


def test_words_are_the_same_for_every_tokenizer():
    assert word_ends(" naïve, 12\n日本") == [7, 8, 11, 15, 18]


def test_a_long_text_is_cut_with_no_word_lost_or_scored_twice():
    words = [f"w{number}" for number in range(450)]
    passages = read_passages([" ".join(words), "", "alone"], False)
    assert [passage.prompt for passage in passages] == ["w0", "w200", "w400"]
    assert "".join(passage.text for passage in passages).split() == words[1:]
    assert len({passage.group for passage in passages}) == 1


def test_the_interval_is_the_paired_t_tests_for_rows_of_one_length():
    first, second = np.random.default_rng(0).integers(0, 9, (2, 30)).astype(float)
    expected = ttest_rel(first / 8, second / 8).confidence_interval()
    assert paired_gain(first, second, np.full(30, 8.0)) == pytest.approx(((first - second).mean() / 8, *expected))
    assert paired_gain(np.array([1.0, 0]), np.zeros(2), np.array([1.0, 9]))[0] == 0.1


def made_up(bonus, seed=0, rows=200):
    """The second model is the best. Fusions differ from it by chance, and that of all three, led by it, by `bonus`."""
    candidates, draw = candidates_for(3, FusionMethod(), False), np.random.default_rng(seed)
    best, luck = draw.binomial(20, 0.45, rows), draw.integers(-1, 2, (4, rows))
    right = [
        best - 2 * (models != (1,))
        if len(models) == 1
        else best + luck[number % 4] - 0.1 + bonus * (models == (1, 0, 2) and method.kernel == "power")
        for number, (models, method) in enumerate(candidates)
    ]
    return Tally(candidates, np.array(right, dtype=float), np.full(rows, 20.0))


def test_assistants_are_kept_only_if_they_gain_beyond_noise(llm, folders):
    assert all(tally.candidates[choose(tally)[0]].models == (1,) for tally in (made_up(0, seed) for seed in range(20)))
    changes, report = fitted_from(llm, made_up(0), 0)
    assert (changes["main"], changes["assistants"], changes["device"]) == (folders.base, [], {folders.base: "cpu"})
    assert (report["gain"], report["gain_interval"]) == (0, [0, 0])
    changes, report = fitted_from(llm, made_up(1), 0)
    assert (changes["assistants"], changes["kernel"]) == ([folders.chat, folders.pieces], "power")
    assert 0 < report["gain_interval"][0] < 0.045 < report["gain_interval"][1]
    assert report["accuracy"] - report["alone"][report["best_model"]] == pytest.approx(report["gain"])


def test_the_test_rows_choose_nothing(llm):
    tally = made_up(0)
    tally.right[20, np.random.default_rng(0).permutation(200)[:60]] = 20
    assert choose(tally)[0] == 20
    assert fitted_from(llm, tally, 0) == fitted_from(llm, made_up(0), 0)


def test_it_finds_the_model_that_knows_the_replies(folders, tmp_path):
    loaded = load_model(folders.base, device="cpu")
    writer, rows = ChatCoRE(main=folders.base, device="cpu", max_tokens=3), []
    for number in range(12):
        messages = [{"role": "user", "content": "Go"}, {"role": "assistant", "content": WORDS[number]}]
        messages.append({"role": "user", "content": f"On {number}"})
        rows.append({"messages": messages, "gold": "loaves"})
    target = loaded.tokenizer.encode(" loaves")
    assert len(target) == 1

    def knows(model, arguments, output):
        output.logits[..., target[0]] = 1e4

    llm = writer.model_copy(update={"main": folders.chat, "assistants": [folders.base]})
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with loaded.model.register_forward_hook(knows):
        fitted, kept = (llm.fit(tmp_path / "rows.jsonl", keep_main=keep) for keep in (False, True))
        assert fitted.invoke("Which?").content == " loaves" * 3
    assert (fitted.main, fitted.assistants, kept.main) == (folders.base, [], folders.chat)
    assert fitted.report["alone"] == {folders.chat: 0, folders.base: 0.5}
    assert (llm.main, llm.report) == (folders.chat, None)


def test_it_is_saved_and_loaded_whole(fitted, tmp_path):
    fitted.save(tmp_path / "new" / "fusion")
    loaded = ChatCoRE.load(tmp_path / "new" / "fusion")
    assert (loaded.settings(), loaded.report) == (fitted.settings(), fitted.report)
    assert (loaded.report["training_rows"], loaded.report["test_rows"]) == (8, 4)
    assert loaded.invoke("Why?").content == fitted.invoke("Why?").content
    assert ChatCoRE.load(tmp_path / "new" / "fusion", device_map="cpu", max_tokens=2).report == fitted.report
    assert ChatCoRE.load(tmp_path / "new" / "fusion", top_k=3).report is None
    assert fitted.model_copy(update={"sigma": 2.0}).report is None


def test_a_saved_file_cannot_trust_remote_code(tmp_path):
    ChatCoRE(main="org/model", trust_remote_code=True).save(tmp_path)
    manifest = json.loads((tmp_path / "core.json").read_text())
    assert "trust_remote_code" not in manifest["settings"]
    manifest["settings"]["trust_remote_code"] = True
    (tmp_path / "core.json").write_text(json.dumps(manifest))
    assert not ChatCoRE.load(tmp_path).trust_remote_code
    assert "max_tokens" not in ChatCoRE.load(tmp_path).model_fields_set
    assert ChatCoRE.load(tmp_path, trust_remote_code=True).trust_remote_code


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "has no core.json"),
        ("{", "damaged"),
        ("[]", "damaged"),
        ('{"format_version": 1}', "lacks 'settings'"),
        ('{"format_version": 1, "settings": {"main": "a", "callbacks": []}, "report": null}', "damaged.*callbacks"),
        ('{"format_version": 1, "settings": {"main": "a"}, "report": 3}', "damaged"),
        ('{"format_version": 2}', "upgrade"),
    ],
)
def test_a_folder_that_cannot_be_loaded(tmp_path: Path, content, message):
    if content:
        (tmp_path / "core.json").write_text(content)
    with pytest.raises(UsageError, match=message):
        ChatCoRE.load(tmp_path)


@pytest.mark.parametrize(
    ("examples", "options", "message"),
    [
        ([], {}, "no examples"),
        (TEXTS[:3] * 5, {}, "at least 10 different rows, groups or texts to fit on, and there are 3"),
        ([*TEXTS, {"question": "q"}], {}, "text 13 is a dict"),
        ([{"question": text} for text in TEXTS], {}, "no row has a `gold`"),
        ([{"question": text, "gold": "a", "group": 1} for text in TEXTS], {}, "there are 1"),
        ([{"question": "q", "gold": "A", "choices": ["x", "y"]}], {}, "example 1: a fusion learns from replies"),
        ([{"question": text, "gold": "a"} for text in [*TEXTS, "#" * 1100]], {}, "example 13: the prompt has"),
        (TEXTS, {"column": "text"}, "`column` is for labelled rows"),
        (TEXTS, {"method": "auto"}, "no option 'method'"),
        (TEXTS, {"seed": -1}, "seed must be"),
    ],
)
def test_mistakes(llm, examples, options, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        llm.fit(examples, **options)
