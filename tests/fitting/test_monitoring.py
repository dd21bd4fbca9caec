import csv
import json

import numpy as np
import pytest
from scipy.stats import binomtest, ttest_1samp

from tests.production import Team, questions, without_gold
from tests.released.program import FITS, STORED, rows
from tests.support import write_jsonl
from topla_lc import ChatEnsemble, UsageError
from topla_lc.fitting.comparing import paired_test
from topla_lc.fitting.drift import changes_between

SKILLS = {"a": 0.9, "b": 0.8, "c": 0.8, "d": 0.7}


@pytest.fixture(scope="module")
def fitted():
    records = Team(**SKILLS).records(0, 300)
    return ChatEnsemble.from_records(records, task="number").fit(records, min_models=4, progress=False)


def window(**skills):
    return without_gold(Team(**SKILLS | skills).records(1000, 200))


def test_drift_names_the_member_that_moved(fitted):
    calm, moved, harder = (
        fitted.drift(one, progress=False)
        for one in (window(), window(a=0.5), window(**{n: s - 0.3 for n, s in SKILLS.items()}))
    )
    assert [(one["drifted"], one["members"]) for one in (calm, moved, harder)] == [
        (False, []),
        (True, ["a"]),
        (True, []),
    ]


@pytest.mark.parametrize(
    ("measure", "output"), [("unreadable", {"samples": ["Hmm."]}), ("failed", {"errors": ["gone"]})]
)
def test_drift_sees_replies_that_cast_no_vote(fitted, topla, tmp_path, measure, output):
    records = window()
    for row in records[::4]:
        row["outputs"]["d"] = output
    fitted.save(tmp_path / "e")
    told = topla("drift", tmp_path / "e", write_jsonl(tmp_path / "w.jsonl", records), status=1)
    assert (f"| {measure}" in told, "What moved most: d." in told) == (True, True)
    assert not json.loads(topla("drift", tmp_path / "e", write_jsonl(tmp_path / "w.jsonl", window()), "--json"))[
        "drifted"
    ]


def test_drift_reads_an_adaptive_ensembles_own_log_and_makes_no_call(tmp_path):
    team = Team(**SKILLS)
    llm = ChatEnsemble(models=team.members(), task="number").fit(team.records(0, 200), adaptive=True, progress=False)
    first = next(iter(next(one for one in llm.frontier if one["chosen"])["stages"][0]))
    for name, skill in (("calm", SKILLS[first]), ("moved", 0.3)):
        team.skills[first], log = skill, tmp_path / f"{name}.jsonl"
        llm.model_copy(update={"log": log, "explore": 0.3}).batch([row["question"] for row in questions(1000, 100)])
        team.calls.clear()
        assert (llm.drift(log, progress=False)["drifted"], team.calls) == (name == "moved", {})
    assert all("baseline" in point.report for point in llm._ensemble.frontier.points)


def test_a_first_release_ensemble_takes_reference_records(topla, tmp_path):
    name = next(iter(FITS))
    old, new = (write_jsonl(tmp_path / f"{n}.jsonl", rows(FITS[name][0], n, n + 60)) for n in (400, 500))
    assert "--reference" in topla.refuses("drift", STORED / name, new)
    assert "against 60 of the reference" in topla("drift", STORED / name, new, "--reference", old)


def test_false_alarms_are_rare_also_for_rare_events():
    rng = np.random.default_rng(0)

    def behaviour(count):
        draws = [rng.random(count) < rate for rate in (0.005, 0.02, 0.1, 0.5, 0.97)]
        measures = [
            {"measure": "failed", "member": at, "rows": count, "mean": x.mean(), "variance": x.var()}
            for at, x in enumerate(draws)
        ]
        return {"abstention": {}, "measures": measures}

    for sizes in ((600, 300), (30, 1000), (1000, 25)):
        alarms = [any(one["moved"] for one in changes_between(*map(behaviour, sizes))) for _ in range(400)]
        assert np.mean(alarms) <= 0.05


def test_the_paired_test():
    rng = np.random.default_rng(0)
    wins, partial = rng.choice([-1.0, 0, 1], 80, p=[0.1, 0.7, 0.2]), rng.normal(0.1, 0.3, 40)
    assert paired_test(wins, np.arange(80))[2] == pytest.approx(binomtest((wins > 0).sum(), (wins != 0).sum()).pvalue)
    wanted = ttest_1samp(partial, 0)
    for repeats in (1, 5):  # Repeats of a question add no evidence.
        mean, interval, chance = paired_test(partial.repeat(repeats), np.arange(40).repeat(repeats))
        assert [mean, *interval, chance] == pytest.approx(
            [partial.mean(), *wanted.confidence_interval(), wanted.pvalue]
        )
    reach = 2.306 * 2**0.5 / 9  # Nine ties do not show that the ensembles are equal. 2.306 is t at 8 degrees.
    assert paired_test(np.zeros(9), np.arange(9)) == (0, pytest.approx([-reach, reach], abs=1e-4), 1)
    assert paired_test(np.ones(2), np.arange(2))[1] == [-1, 1]


def test_compare_fails_only_if_the_second_is_worse_on_rows_new_to_both(fitted, topla, tmp_path):
    records, good, weak = (
        write_jsonl(tmp_path / "r.jsonl", Team(**SKILLS).records(0, 400)),
        tmp_path / "good",
        tmp_path / "weak",
    )
    fitted.save(good)
    ChatEnsemble.from_records(records, ["d"], task="number").save(weak)
    found = json.loads(topla("compare", good, weak, records, "--json", status=1))
    assert (found["rows"], found["left_out"], found["worse"]) == (160, 240, True)
    assert found["difference"] == pytest.approx(found["second"]["accuracy"] - found["first"]["accuracy"])
    assert "is better" in topla("compare", weak, good, records)
    assert "no more than noise" in topla("compare", good, good, records)
    with pytest.raises(UsageError, match="number task and the other short"):
        fitted.compare(ChatEnsemble.from_records(records, task="short"), records)


def test_a_sheet_of_rows_to_label_and_rows_that_only_train(topla, tmp_path):
    labelled = Team(**SKILLS).records(0, 300)
    labelled[0]["question"] = "=1+1 What is 0 plus 1?"
    records, sheet = write_jsonl(tmp_path / "r.jsonl", without_gold(labelled)), tmp_path / "todo.csv"
    suggest = ("suggest", records, "--task", "number", "-n", 60, "--out", sheet)
    topla(*suggest)
    assert "already exists" in topla.refuses(*suggest)
    by_id, todo = {row["id"]: row for row in labelled}, list(csv.DictReader(sheet.read_text("utf-8-sig").splitlines()))
    assert (len({row["id"] for row in todo}), {(row["picked"], row["gold"]) for row in todo}) == (60, {("random", "")})
    todo[30:] = [row | {"picked": "disagreement"} for row in todo[30:]]
    labels = write_jsonl(tmp_path / "done.jsonl", [row | {"gold": by_id[row["id"]]["gold"]} for row in todo])
    fit = ("fit", records, "--task", "number", "--labels", labels, "--out", tmp_path / "e", "--json")
    assert json.loads(topla(*fit))["rows"] == 6
    llm = ChatEnsemble.from_records(records, task="number")
    assert llm.evaluate(records, labels=labels, progress=False)["rows"] == 30
    again = llm.suggest_labels(records, 1000, labels=labels, out=tmp_path / "more.csv", progress=False)
    assert len(again) == 240
    assert "\n=" not in (tmp_path / "more.csv").read_text().replace(",", "\n")
