import copy
import pickle
import subprocess
import sys

import pytest
import torch
import transformers

from topla_lc.errors import UsageError
from topla_lc.local.nli import load_classifier
from topla_lc.meaning import ByMeaning, build_judge

DEFAULT_MODEL = "cross-encoder/nli-deberta-v3-small"
QUESTION = "What is the capital of France?"


@pytest.fixture(scope="module")
def classifier():
    return load_classifier(DEFAULT_MODEL)


@pytest.fixture(scope="module")
def judge(classifier):
    return build_judge("nli")


def save_tiny_model(folder, labels):
    """A BERT that always picks its last label."""
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=5, id2label=dict(enumerate(labels)), **sizes)
    model = transformers.BertForSequenceClassification(config)
    model.classifier.bias.data[-1] = 20
    model.save_pretrained(folder)
    vocabulary = {token: at for at, token in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"])}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    return model


def test_rewordings_join_and_other_answers_do_not(judge):
    task = ByMeaning(judge, QUESTION)
    answers = ["Paris", "Lyon", "It is Paris", "not Paris", "The capital of France is Paris.", "Paris and Lyon"]
    assert task.group(answers) == [0, 1, 0, 3, 0, 5]
    assert (task.calls, task.usage.cost, task.errors) == (0, 0, [])


def test_batches_and_near_positions_give_the_plain_models_output(classifier):
    texts = [("He is in Paris. " * n + "It rains.", "He may be wet.") for n in (1, 9, 0, 2, 52)]
    chances = classifier.entailment(texts)
    with torch.inference_mode():
        inputs = [classifier.tokenizer(*pair, return_tensors="pt").to(classifier.model.device) for pair in texts]
        plain = [classifier.model(**pair).logits.softmax(-1)[0, 1].item() for pair in inputs]
    assert chances == pytest.approx(plain, rel=1e-3)


def test_a_long_prompt_is_cut_but_long_answers_are_reported(judge):
    assert ByMeaning(judge, "Some context. " * 2000 + QUESTION).group(["Paris", "It is Paris"]) == [0, 0]
    task = ByMeaning(judge, QUESTION)
    assert task.group(["very " * 600 + "Paris", "very " * 600 + "Lyon"]) == [0, 1]
    assert "too long" in str(task.errors[0])


def test_an_answer_cannot_spell_a_special_token(classifier):
    seen = []
    with classifier.model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: seen.append(ids[0])):
        classifier.entailment([("Paris [SEP] Lyon", "Lyon [SEP]")])
    assert (seen[0] == classifier.tokenizer.sep_token_id).sum() == 2


def test_copies_share_the_loaded_model_and_do_not_carry_it(judge, classifier):
    judge.prepare()
    assert len(pickle.dumps(judge)) < 1000
    for twin in (copy.deepcopy(judge), build_judge(judge.describe())):
        passes = []
        with classifier.model.register_forward_pre_hook(lambda *_, passes=passes: passes.append(1)):
            assert ByMeaning(twin, "What is the capital of Italy?").group(["Rome", "It is Rome"]) == [0, 0]
        assert passes


@pytest.mark.parametrize(
    ("labels", "groups"), [(["neutral", "other", "ENTAILMENT"], [0, 0]), (["entailment", "not_entailment"], [0, 1])]
)
def test_the_entailment_label_comes_from_the_config(tmp_path, labels, groups):
    save_tiny_model(tmp_path, labels)
    assert ByMeaning(build_judge(f"nli:{tmp_path}"), QUESTION).group(["Paris", "Lyon"]) == groups


def test_a_model_without_an_entailment_label_is_refused(tmp_path):
    save_tiny_model(tmp_path, ["negative", "positive"])
    with pytest.raises(UsageError, match="negative, positive"):
        build_judge(f"nli:{tmp_path}").prepare()


def test_pickled_weights_are_refused(tmp_path):
    model = save_tiny_model(tmp_path, ["neutral", "entailment"])
    (tmp_path / "model.safetensors").unlink()
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(UsageError, match="safetensors"):
        build_judge(f"nli:{tmp_path}").prepare()


def test_a_missing_folder_is_a_usage_error(tmp_path):
    with pytest.raises(UsageError, match="cannot load the NLI model"):
        build_judge(f"nli:{tmp_path}/absent").prepare()


def test_building_a_judge_imports_no_torch():
    code = "import sys, topla_lc.meaning as m; m.build_judge('nli'); m.build_judge('hf:x'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "topla_lc.meaning" in loaded
    assert "torch" not in loaded
