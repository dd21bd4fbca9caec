import json
import re
import warnings

import pytest

from tests.support import Scripted, decision, number_records, says
from topla_lc import ChatEnsemble, Member, ToplaWarning, UsageError

SKILLS = {"strong": 0.85, "fair": 0.7, "plain": 0.7, "weak": 0.2}
LABELS = ["cat", "dog", "fox"]


def adder(name, wrong_every):
    def reply(prompt):
        n = int(re.search(r"\d+", prompt)[0])
        return str(n + 1 if n % wrong_every else n + wrong_every)

    return Scripted(reply=reply, name=name)


def pool(names=SKILLS, **settings):
    return ChatEnsemble(models=[says("1", name=name) for name in names], **{"task": "number", **settings})


def questions(rows):
    return [{"question": f"What is {n} plus 1?", "gold": n + 1} for n in range(rows)]


def left_to_test(fitted, rows):
    """The rows that it was not fitted on."""

    def is_new(row):
        try:
            return bool(fitted.evaluate([row], progress=False))
        except UsageError:
            return False

    return list(filter(is_new, rows))


def test_the_combiner_learns_whom_to_trust():
    records = number_records(500, {"expert": 0.95, "parrot": 0.3})
    for record in records:
        record["outputs"]["echo"] = record["outputs"]["parrot"]
    llm = pool(["parrot", "echo", "expert"])
    report = llm.fit(records, method="paper").report
    assert report["ensemble"]["accuracy"] > 0.88 > 0.45 > report["vote"]["accuracy"]
    assert (report["rows"], report["best_member"], llm.report, len(llm.team)) == (100, "expert", None, 3)


@pytest.mark.parametrize("method", ["paper", "auto"])
def test_fitting_is_repeatable_and_the_seed_matters(method):
    records = number_records(120, SKILLS)
    first, again, other = (pool().fit(records, method=method, seed=seed) for seed in (1, 1, 2))
    assert first._identifying_params == again._identifying_params != other._identifying_params


@pytest.mark.parametrize("method", ["paper", "auto"])
def test_nothing_is_learned_from_the_test_rows(method, tmp_path):
    records = number_records(60, SKILLS)
    tested = left_to_test(clean := pool().fit(records, method=method), records)
    dirty = pool().fit([record | {"gold": "-1"} if record in tested else record for record in records], method=method)
    clean.save(tmp_path / "clean"), dirty.save(tmp_path / "dirty")
    weights = [json.loads((tmp_path / name / "ensemble.json").read_text())["weights"] for name in ("clean", "dirty")]
    assert weights[0] == weights[1]
    assert dirty.report["ensemble"]["accuracy"] == 0 < clean.report["ensemble"]["accuracy"]


def test_repeats_of_a_question_stay_on_one_side():
    questions = [f"Question {n % 30}".upper() if n > 60 else f"question  {n % 30}" for n in range(90)]
    rows = [{"question": question, "gold": "1", "outputs": {"a": {"answers": ["1"]}}} for question in questions]
    fitted = pool("a").fit(rows)
    assert fitted.report["rows"] == fitted.evaluate(rows)["rows"] == 3 * 6


def test_evaluation_leaves_out_the_rows_that_were_fitted_on():
    records = number_records(100, SKILLS)
    fitted = pool().fit(records, method="paper")
    report = fitted.evaluate(records + number_records(30, SKILLS, start=100))
    assert (report["rows"], report["left_out"], list(report["members"])) == (50, 80, list(SKILLS))
    assert fitted.evaluate(records)["ensemble"] == fitted.report["ensemble"]


def test_dropped_members_do_not_show_in_the_ensembles_score():
    fitted = pool().fit(number_records(200, SKILLS), method="paper", max_models=2)
    unseen = number_records(100, SKILLS, seed=5, start=200)
    team_only = [row | {"outputs": {name: row["outputs"][name] for name in fitted.team}} for row in unseen]
    assert fitted.evaluate(unseen)["ensemble"] == fitted.evaluate(team_only)["ensemble"]


def test_the_confidence_allows_for_a_right_answer_that_nobody_gave():
    records = number_records(1000, {"a": 1.0, "b": 1.0})
    for record in records[::2]:
        record["gold"] = "-1"
    assert decision(pool("ab").fit(records, method="paper").invoke("q"))["confidence"] == pytest.approx(0.5, abs=0.1)


def test_it_stays_sound_with_any_member_down():
    skills = dict.fromkeys("abc", 0.8)
    report = pool(skills).fit(number_records(900, skills), method="paper").report
    assert set(report["without"]) == set(report["team"])
    assert min(report["without"].values()) > 0.7


def test_a_fitted_ensemble_calls_only_its_team_and_survives_an_outage():
    members = [adder(name, every) for name, every in zip("abcd", (3, 5, 7, 2), strict=True)]
    fitted = ChatEnsemble(models=members, task="number").fit(questions(60), method="paper", max_models=3)
    assert decision(fitted.invoke("What is 1003 plus 1?"))["answer"] == "1004"
    assert [len(m.prompts) for m in members] == [60 + (m.name in fitted.team) for m in members]
    next(member for member in members if member.name in fitted.team).reply = lambda _: 1 / 0
    with pytest.warns(ToplaWarning):
        assert decision(fitted.invoke("What is 1003 plus 1?"))["answer"] == "1004"


@pytest.mark.parametrize("method", ["paper", "auto"])
def test_the_pool_can_be_asked_only_a_fraction(method):
    members = [adder(name, every) for name, every in zip("abcd", (3, 5, 7, 2), strict=True)]
    fitted = ChatEnsemble(models=members, task="number").fit(
        questions(100), method=method, pool_fraction=0.3, max_models=2
    )
    assert [len(m.prompts) for m in members] == [100 if m.name in fitted.team else 30 for m in members]
    assert set(fitted.report["not_asked"]) == set("abcd") - set(fitted.team)


@pytest.mark.parametrize("method", ["paper", "auto"])
def test_fixed_labels_are_learned_in_any_order_and_others_are_refused(method):
    # One member is always one label off, and the other always says the same.
    rows = [
        {
            "question": f"q{n}",
            "gold": LABELS[n % 3],
            "outputs": {"off": {"answers": [LABELS[n % 3 - 1]]}, "same": {"answers": ["cat"]}},
        }
        for n in range(200)
    ]
    llm = ChatEnsemble(models=[says("dog", name="off"), says("cat", name="same")], task="choice")
    fitted = llm.fit(rows, method=method)
    assert (fitted.report["ensemble"]["accuracy"], list(fitted.choices)) == (1.0, LABELS)
    reply = fitted.invoke("q", choices=["fox", "cat", "dog"])
    assert (reply.content, decision(reply)["letter"]) == ("fox", "A")
    with pytest.raises(UsageError, match="'owl'"):
        fitted.invoke("q", choices=[*LABELS, "owl"])


def test_gold_is_read_as_the_rest_of_the_file_writes_it():
    def accuracy(golds, answers):
        rows = [
            {"question": f"q{n}", "choices": ["C", "Go", "Rust"], "gold": gold, "outputs": {"a": {"samples": [answer]}}}
            for n, (gold, answer) in enumerate(zip(golds, answers, strict=True))
        ]
        return pool("a", task="choice").evaluate(rows)["ensemble"]["accuracy"]

    assert accuracy(["C", "go"], ["A", "B"]) == 1
    assert accuracy(["C", "b"], ["Rust", "Go"]) == 1


def choices_from(golds, task):
    rows = [{"question": f"q{n}", "gold": gold} for n, gold in enumerate([*golds] * 10)]
    with warnings.catch_warnings(action="ignore"):
        return tuple(pool("a", task=task).fit(rows, method="vote").choices)


@pytest.mark.parametrize(
    ("golds", "choices"),
    [
        (["Yes", "no", "yes", "Yes"], ("no", "Yes")),
        (["1", "2.0", "1.0", "1"], ("1", "2.0")),
        ("ADB", tuple("ABCD")),
        ("YN", ("N", "Y")),
    ],
)
def test_choices_are_the_distinct_gold_values(golds, choices):
    assert choices_from(golds, "choice") == choices


def test_topics_are_the_distinct_gold_values_too():
    assert choices_from(["Parks; Rent", ["Jobs", "Rent"], "none"], "labels") == ("Jobs", "Parks", "Rent")


def test_the_vote_method_trains_nothing():
    fitted = pool().fit(number_records(50, SKILLS), method="vote")
    assert fitted.team == list(SKILLS)
    assert fitted.report["ensemble"].items() >= fitted.report["vote"].items()


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        (questions(19), {}, "too few labelled rows to fit: 19"),
        ([{"question": "q"}], {}, "no row has a `gold`"),
        ([*questions(30), {"question": "q", "gold": "?"}], {}, "example 31: the gold answer '\\?'"),
        (questions(30), {"method": "magic"}, "unknown method"),
        (questions(30), {"pool_fraction": 0}, "pool fraction"),
        (questions(30), {"max_cost": 1}, "`price`"),
    ],
)
def test_mistakes_are_found_before_anything_is_bought(rows, settings, message):
    members = [says("1"), says("2")]
    with pytest.raises(UsageError, match=message):
        ChatEnsemble(models=members, task="number").fit(rows, **settings)
    assert not members[0].prompts


def test_a_repeated_fit_buys_nothing_twice(tmp_path):
    members = [adder("a", 3), adder("b", 5)]
    for k in (1, 1, 2):
        llm = ChatEnsemble(models=[Member(member, k=k) for member in members], task="number")
        llm.fit(questions(30), samples=tmp_path / "samples.db")
    assert len(members[0].prompts) == 60


def test_fitting_again_is_not_scored_on_the_rows_that_chose_the_team():
    first, more = number_records(100, SKILLS), number_records(30, SKILLS, start=100)
    fitted = pool().fit(first, max_models=2)
    again = fitted.fit(first + more, method="vote", seed=1)
    assert again.report["rows"] == again.evaluate(first + more)["rows"] == 10
    with pytest.raises(UsageError, match="fit again"):
        again.fit(first + more)


def test_members_keep_to_the_sampling_that_was_recorded():
    rows = [
        {"question": f"q{n}", "gold": LABELS[n % 3], "outputs": {"openai/a": {"answers": ["cat", "dog"]}}}
        for n in range(30)
    ]
    with pytest.warns(ToplaWarning, match="k=2"):
        (member,) = ChatEnsemble(models=["openai/a"], task="choice", k=5).fit(rows).models
    assert (member.k, member.probabilities) == (2, False)


def test_an_outage_during_a_fit_is_reported():
    llm = ChatEnsemble(models=[says("1", RuntimeError("down"), name="flaky"), adder("a", 9)], task="number")
    with pytest.warns(ToplaWarning, match="flaky lacks samples on 15 rows"):
        assert "down" in llm.fit(questions(30)).report["notes"][0]


def test_rows_without_text_are_known_whatever_became_of_dropped_members():
    rows = [row | {"question": None} for row in number_records(60, SKILLS)]
    fitted = pool().fit(rows, max_models=1)
    team_only = [row | {"outputs": {name: row["outputs"][name] for name in fitted.team}} for row in rows]
    assert fitted.evaluate(team_only)["left_out"] == 48


def test_questions_may_share_a_stem():
    outputs = {name: {"answers": ["A"]} for name in "ab"}
    rows = [{"question": "Which?", "choices": [f"x{n}", f"y{n}"], "gold": "A", "outputs": outputs} for n in range(30)]
    assert pool("ab", task="choice").fit(rows).report["rows"] == 6
    with pytest.raises(UsageError, match="too few rows to learn from"):
        pool("a", task="choice").fit([row | {"outputs": {"a": {"answers": [None]}}} for row in rows])
