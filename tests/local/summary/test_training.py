import pytest
import torch

from tests.local.summary.tiny import gate_records, pool, save_base
from tests.support import Scripted, write_jsonl
from topla_lc import ChatEnsemble, ToplaWarning, UsageError
from topla_lc.local.summary import checkpoint, training
from topla_lc.local.summary.layout import Passage
from topla_lc.local.summary.model import Led
from topla_lc.local.summary.settings import SummarySettings
from topla_lc.local.summary.training import Lesson, train

LESSONS = [Lesson(Passage(f"gate {n}", (("red",), ("I say blue",))), "blue") for n in range(20)]


@pytest.fixture
def steps(monkeypatch):
    """The steps that are taken. A step whose number is in `steps.stop_at` is interrupted."""

    class Steps(list):
        stop_at = ()

    taken, learn = Steps(), training._Training._learn

    def counted(self, lessons, step):
        if step in taken.stop_at:
            raise KeyboardInterrupt
        taken.append(step)
        learn(self, lessons, step)

    monkeypatch.setattr(training._Training, "_learn", counted)
    monkeypatch.setattr(checkpoint, "_MOST_OF_THE_TIME", 1e9)
    return taken


def trained(base, validation=LESSONS[:4], seed=0, **settings):
    led, facts = train(LESSONS, validation, SummarySettings(base, **{"epochs": 4, **settings}), seed, False)
    return led.to_bytes(), facts


def test_it_stops_when_the_validation_rows_get_worse_and_keeps_the_best(base):
    contrary = [Lesson(LESSONS[0].passage, "black white pink")]
    led, facts = train(LESSONS, contrary, SummarySettings(base, 50, 1e-2), 0, False)
    assert facts["most_steps"] == 150
    assert facts["steps"] == facts["best_step"] + 9 < 60
    loss = led.loss([led.layout.lay(contrary[0].passage)], [led.layout.tokens_of(contrary[0].answer)]).item()
    assert loss / 4 == pytest.approx(facts["validation_loss"], abs=0.05)


@pytest.mark.parametrize("answer", ["blue", "black white"], ids=["improving", "past its best"])
def test_an_interrupted_run_ends_as_a_whole_one_does(tmp_path, steps, answer):
    base = save_base(tmp_path / "base", dropout=0.1)
    settings = {"validation": [Lesson(LESSONS[0].passage, answer)], "learning_rate": 1e-2}
    whole = trained(base, **settings)
    assert (whole[1]["best_step"] > 6) == (answer == "blue")
    steps.stop_at, settings["checkpoint"] = [10], tmp_path / "run"
    with pytest.raises(KeyboardInterrupt):
        trained(base, **settings)
    steps.stop_at, steps[:] = [], []
    assert trained(base, **settings) == whole
    assert trained(base, **settings) == whole
    assert steps == [9, 10, 11]


def test_another_runs_checkpoint_is_not_resumed(tmp_path, base, steps):
    trained(base, checkpoint=tmp_path / "run")
    for change in ({"seed": 1}, {"learning_rate": 1e-3}, {"validation": LESSONS[:2]}):
        steps.clear()
        trained(base, checkpoint=tmp_path / "run", **change)
        assert steps[0] == 0


def test_training_leaves_the_callers_random_numbers_alone(base):
    before = torch.get_rng_state()
    trained(base, epochs=1)
    assert torch.equal(torch.get_rng_state(), before)


def test_a_checkpoint_that_cannot_be_written_loses_no_training(tmp_path, base):
    (tmp_path / "file").touch()
    with pytest.warns(ToplaWarning, match="cannot write the checkpoint"):
        assert trained(base, checkpoint=tmp_path / "file/run") == trained(base)


def test_divergence_is_an_error_and_no_model(base):
    with pytest.raises(UsageError, match="diverged"):
        trained(base, learning_rate=1e30)


def test_the_command_resumes_and_then_clears_its_checkpoint(tmp_path, base, topla, steps):
    records = write_jsonl(tmp_path / "records.jsonl", gate_records(40))
    command = ("fit", records, "--task", "text", "--method", "summary", "--base-model", base, "--epochs", 2)
    steps.stop_at = [4]
    topla(*command, "--out", tmp_path / "out", status=130)
    assert (tmp_path / "out.checkpoint").exists() and not (tmp_path / "out").exists()
    steps.stop_at, steps[:] = [], []
    assert "for 6 of at most 6 steps" in topla(*command, "--out", tmp_path / "out")
    assert steps == [3, 4, 5]
    assert not (tmp_path / "out.checkpoint").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"base_model": "no/such/folder"}, "cannot load the base model"),
        ({"epochs": 0}, "epochs must be"),
        ({"learning_rate": -1}, "learning rate must be"),
        ({"max_input_tokens": 20_000}, "room for"),
        ({"checkpoint": __file__}, "not a whole training checkpoint"),
        ({"checkpoint": f"{__file__}/run"}, "cannot write the checkpoint"),
        ({"adaptive": True}, "no adaptive asking"),
        ({"max_error": 0.1}, "right and wrong"),
        ({"min_models": 3}, "from 1 to the pool's 2"),
        ({"method": "auto"}, "only the summary method takes `base_model`"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_bought(base, settings, message):
    member = Scripted(reply=str)
    questions = [{"question": f"gate {n}", "gold": "red"} for n in range(30)]
    with pytest.raises(UsageError, match=message):
        ChatEnsemble(models=[member, member]).fit(questions, **{"method": "summary", "base_model": base, **settings})
    assert member.prompts == []


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_it_trains_on_a_gpu_in_mixed_precision(base, monkeypatch):
    devices, loss = set(), Led.loss
    monkeypatch.setattr(Led, "loss", lambda led, *batch: devices.add(led.device) or loss(led, *batch))
    pool().fit(gate_records(40), method="summary", base_model=base, epochs=1)
    (device,) = devices
    assert device.type == "cuda" and training.half_precision(device) in (torch.bfloat16, torch.float16)
