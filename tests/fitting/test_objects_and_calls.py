"""Fitting on objects, on tool calls, and on labels other than a gold answer."""

import json
import random

import numpy as np
import pytest
from langchain.agents import create_agent
from langchain_core.prompts import ChatPromptTemplate
from pydantic import BaseModel

from tests.chat.agents.doubles import TOOLS, ToolUser, calls, does, pay, search, team
from tests.support import decision, number_records, says
from topla_lc import ChatEnsemble, ToplaWarning, UsageError
from topla_lc.fitting.guarantee import AnsweredRows, certified_threshold

pytestmark = pytest.mark.filterwarnings("error::topla_lc.ToplaWarning")


class Line(BaseModel):
    sku: str
    qty: int


class Bill(BaseModel):
    day: str
    total: int
    lines: list[Line]
    note: str | None = None


def bill(number):
    return {"day": f"day {number}", "total": number, "lines": [{"sku": f"s{number}-{n}", "qty": n} for n in range(2)]}


def reading(name, number):
    """Only c reads days well, where a and b share a mistake. Only c reads totals badly."""
    rng, value = random.Random(f"{name}{number}"), bill(number)
    if rng.random() < 0.02 if name == "c" else random.Random(number).random() < 0.5:
        value["day"] = "another day"
    if rng.random() < (0.6 if name == "c" else 0.1):
        value["total"] += rng.randint(1, 50)
    if rng.random() < 0.1:
        value["lines"].pop()
    return value


def readers():
    def act(name):
        return lambda messages: [("Bill", reading(name, int(messages[-1].text.split()[1])))]

    return {name: ToolUser(act=act(name), name=name) for name in "abc"}


def bill_records(numbers):
    return [
        {"question": f"Bill {n}", "gold": bill(n), "outputs": {name: {"answers": [reading(name, n)]} for name in "abc"}}
        for n in numbers
    ]


@pytest.fixture(scope="module")
def fitted():
    llm = ChatEnsemble(models=list(readers().values()))
    options = {"bind_options": {"free_text": ["note"]}, "max_error": 0.1, "min_models": 3}
    return llm.fit(bill_records(range(300)), schema=Bill, progress=False, **options)


def test_it_learns_whom_to_trust_for_which_field(fitted):
    report = fitted.evaluate(bill_records(range(1000, 1200)), progress=False)
    day, total = report["fields"]["day"], report["fields"]["total"]
    assert day["accuracy"] > 0.95 > 0.6 > day["vote"] and total["accuracy"] > 0.9
    assert (next(iter(day["trust"])), list(total["trust"])[-1]) == ("c", "c")
    assert report["uncertainty"]["calibration_error"] < 0.05 and report["uncertainty"]["error"] < 0.1
    assert report["ensemble"]["accuracy"] > max(line["accuracy"] for line in report["members"].values())


def test_a_saved_fit_works_in_a_chain_as_it_does_on_records(fitted, tmp_path):
    fitted.save(tmp_path)
    assert json.loads((tmp_path / "ensemble.json").read_text())["format_version"] == 3
    loaded = ChatEnsemble.load(tmp_path, readers())
    chain = ChatPromptTemplate(["Bill {n}"]) | loaded.with_structured_output(Bill, review=True)
    for number, row in zip(range(500, 510), fitted.predict(bill_records(range(500, 510)), progress=False), strict=True):
        live = chain.invoke({"n": number})
        assert (live["parsed"], live["review"]) == (Bill(**row["object"]), row["review"])
        assert live["fields"]["day"]["confidence"] == pytest.approx(row["fields"]["day"]["confidence"])
    days = [loaded.with_structured_output(Bill).invoke(f"Bill {number}").day for number in (500, 501, 502, 503)]
    assert days == [f"day {number}" for number in (500, 501, 502, 503)]


def test_a_live_fit_sends_what_the_chain_will_and_pays_once(tmp_path):
    members, prompt = readers(), ChatPromptTemplate([("system", "Read it."), "Bill {n}"])
    rows = [{"n": number, "gold": Bill(**bill(number))} for number in range(30)]
    for _ in range(2):
        llm = ChatEnsemble(models=list(members.values()))
        fitted = llm.fit(rows, prompt=prompt, schema=Bill, min_models=3, samples=tmp_path / "s.db", progress=False)
    assert len(members["a"].seen) == 30
    (prompt | fitted.with_structured_output(Bill)).invoke({"n": 0})
    assert members["a"].seen[-1] in members["a"].seen[:-1]


def test_a_fit_says_what_does_not_hold_for_another_schema(fitted):
    class Renamed(Bill):
        """Other words, and the same fields."""

    class Wider(Bill):
        tax: float

    fitted.with_structured_output(Renamed)
    fitted.with_structured_output(Bill.model_json_schema())
    with pytest.warns(
        ToplaWarning, match="undecided, as the error bound was tested with `schema` that differed in tax"
    ):
        fitted.with_structured_output(Wider)
    fitted = fitted.without_error_bound()
    with pytest.warns(ToplaWarning, match="differed in tax. Its weights still apply, but its confidence is not"):
        fitted.with_structured_output(Wider)
    with pytest.warns(ToplaWarning, match="another `by_field`, so here its members count equally"):
        fitted.with_structured_output(Bill, by_field=False)
    with pytest.warns(ToplaWarning, match="fitted on the object task, so"):
        fitted.bind_tools(TOOLS)
    with pytest.raises(UsageError, match="fitted on the object task"):
        fitted.evaluate(bill_records([900]), tools=TOOLS)


def test_rows_with_schemas_of_their_own_share_what_is_learned():
    rng, rows = random.Random(0), []
    for number in range(80):
        key = f"field{number}"
        said = {"good": 1 if rng.random() < 0.95 else 2, **dict.fromkeys(("weak", "twin"), rng.choice([1, 3]))}
        schema = {"type": "object", "properties": {key: {"type": "integer"}}}
        outputs = {name: {"answers": [{key: value}]} for name, value in said.items()}
        rows.append({"question": key, "schema": schema, "gold": {key: 1}, "outputs": outputs})
    fitted = ChatEnsemble.from_records(rows).fit(rows[:50], progress=False)
    report = fitted.evaluate(rows[50:], progress=False)
    assert report["ensemble"]["accuracy"] > 0.85 > 0.75 > report["vote"]["accuracy"]


@pytest.mark.parametrize(
    ("gold", "options", "message"),
    [
        (bill(1) | {"lines": [{"sku": "a", "qty": "many"}]}, {"schema": Bill}, r"example 31: .*lines\[0\].qty"),
        (bill(1) | {"total": None}, {"schema": Bill.model_json_schema()}, "example 31: .*`total`"),
        ("a bill", {"schema": Bill}, "example 31: .*not valid JSON"),
        ([{"name": "steal", "args": {}}], {"tools": TOOLS}, "example 31: .*`steal` is not one of the tools"),
        ([{"name": "pay", "args": {"to": "x"}}], {"tools": TOOLS}, "example 31: .*'amount' is a required"),
        (bill(1), {}, "example 1: .*an object needs a schema"),
        (bill(1), {"schema": Bill, "tools": TOOLS}, "not both"),
        (bill(1), {"schema": Bill, "bind_options": {"review": True}}, "not 'review'"),
    ],
)
def test_bad_gold_is_refused_with_its_row_before_any_call(gold, options, message):
    member, good = does("x"), [] if "tools" in options else bill(1)
    rows = [{"question": f"q{number}", "gold": good} for number in range(30)] + [{"question": "last", "gold": gold}]
    with pytest.raises(UsageError, match=message):
        ChatEnsemble(models=[member]).fit(rows, progress=False, **options)
    assert not member.seen


def test_a_recording_may_have_a_null_that_its_schema_forbids():
    rows = bill_records(range(30))
    rows[3]["gold"]["total"] = None
    with pytest.warns(ToplaWarning, match="example 4: the gold has a null"):
        report = ChatEnsemble.from_records(rows).evaluate(rows, schema=Bill.model_json_schema(), progress=False)
    assert report["rows"] == 30


SKILLS = {"a": 0.6, "b": 0.6, "c": 0.95, "d": 0.8}


def wanted(number):
    return [{"name": "pay", "args": {"to": "ann", "amount": number}}] if number % 4 else []


def made(name, number):
    """a and b are one model twice."""
    is_right = random.Random(f"{max(name, 'b')}{number}").random() < SKILLS[name]
    return wanted(number) if is_right else [{"name": "search", "args": {"query": max(name, "b")}}]


def callers():
    def act(name):
        def on(messages):
            planned = [] if messages[-1].type == "tool" else made(name, int(messages[0].text))
            return [(call["name"], call["args"]) for call in planned] or f"{name} says that all is done"

        return on

    return {name: ToolUser(act=act(name), name=name) for name in SKILLS}


def call_records(numbers, label):
    def output(name, number):
        verdict = {"correct": [made(name, number) == wanted(number)]} if label == "correct" else {}
        return {"answers": [made(name, number)], **verdict}

    return [
        {"question": str(n), "outputs": {name: output(name, n) for name in SKILLS}}
        | ({"gold": wanted(n)} if label == "gold" else {})
        for n in numbers
    ]


@pytest.mark.parametrize("label", ["gold", "correct", "score"])
def test_a_fit_on_calls_drops_into_an_agent(label, tmp_path):
    grader = {"score": lambda row, answer: answer == wanted(int(row["question"]))} if label == "score" else {}
    llm = ChatEnsemble(models=list(callers().values()))
    llm.fit(
        call_records(range(400), label),
        tools=TOOLS,
        adaptive=True,
        max_error=0.12,
        out=tmp_path,
        progress=False,
        **grader,
    )
    fitted = ChatEnsemble.load(tmp_path, callers())
    report = fitted.evaluate(call_records(range(1000, 1200), label), progress=False, **grader)
    assert report["ensemble"]["accuracy"] > 0.9 > report["vote"]["accuracy"] and report["ensemble"]["calls"] < 3
    assert {"pay", "(no call)"} <= report["tools"].keys()
    assert fitted.min_confidence is None and fitted.min_call_confidence == fitted.report["guarantee"]["min_confidence"]
    outvoted = next(n for n in range(2001, 3000, 4) if made("a", n) != made("c", n) == made("d", n) == wanted(n))
    messages = create_agent(fitted, TOOLS).invoke({"messages": [str(outvoted)]})["messages"]
    assert [messages[2].text, messages[3].text[1:]] == [f"paid {outvoted} to ann", " says that all is done"]
    with pytest.warns(ToplaWarning, match="differed in clock"):
        fitted.bind_tools([pay, search])


def test_no_call_and_no_words_is_an_answer_and_predict_reads_no_verdict():
    rows = [{"question": "q", "tools": [], "outputs": {name: {"answers": [[]], "correct": "?"} for name in "ab"}}]
    (result,) = ChatEnsemble(models=[says("x", name=name) for name in "ab"]).predict(rows, tools=TOOLS, progress=False)
    assert (result["status"], result["tool_calls"], result["confidence"]) == ("answered", [], 1)


def test_calls_and_prose_have_separate_thresholds():
    ann, bob = ([("pay", {"to": name, "amount": 2})] for name in ("ann", "bob"))
    prose = "Refunded.", "The money is on its way.", "All done"
    for settings, prose_status in (({"min_call_confidence": 0.9}, "answered"), ({"min_confidence": 0.9}, "undecided")):
        replies = [
            team(*acts, **settings).bind_tools(TOOLS).invoke("q") for acts in ([ann] * 3, [ann, ann, bob], prose)
        ]
        assert [decision(reply)["status"] for reply in replies] == ["answered", "undecided", prose_status]
    assert calls(team(ann, ann, bob, min_confidence=0.9, min_call_confidence=0.6).bind_tools(TOOLS).invoke("q")) == ann


def test_adaptive_needs_no_labels_for_calls_and_objects():
    call, value = [("pay", {"to": "ann", "amount": 2})], json.dumps(bill(1))
    assert decision(team(*[call] * 7, adaptive=True).bind_tools(TOOLS).invoke("q"))["calls"] == 3
    assert decision(team(*["Hello."] * 7, adaptive=True).bind_tools(TOOLS).invoke("q"))["calls"] == 3
    for by_field in (False, True):
        for first, least in ((value, 3), (json.dumps(bill(1) | {"total": 9}), 4)):
            llm = team(first, *[value] * 6, adaptive=True)
            result = llm.with_structured_output(Bill, include_raw=True, by_field=by_field).invoke("q")
            assert result["parsed"].total == 1 and least <= decision(result["raw"])["calls"] <= least + 1


@pytest.mark.parametrize("task", ["number", "text"])
def test_a_grader_takes_the_place_of_gold_and_sees_each_answer_once(task):
    rows = number_records(150, {"a": 0.4, "b": 0.4, "c": 0.95})
    rows, graded = [{"truth": row.pop("gold"), **row} for row in rows], []

    def score(row, answer):
        graded.append((row["id"], answer))
        return answer.strip(".").split()[-1] == row["truth"]

    report = ChatEnsemble.from_records(rows, task=task).fit(rows, score=score, max_error=0.4, progress=False).report
    assert report["best_member"] == "c" and report["ensemble"]["accuracy"] > 0.85
    assert report["uncertainty"]["error"] < 0.4 and len(graded) == len(set(graded))


def test_a_grader_of_objects_gets_the_class_and_may_give_partial_credit():
    def score(row, answer):
        return (0.5 * (answer.total == row["gold"]["total"]) + 0.5 * (answer.day == row["gold"]["day"])) ** 2

    fitted = ChatEnsemble(models=list(readers().values())).fit(
        bill_records(range(80)), schema=Bill, score=score, progress=False
    )
    result = fitted.with_structured_output(Bill, include_raw=True).invoke("Bill 500")
    assert result["parsed"] in [Bill(**reading(name, 500)) for name in "abc"]
    assert fitted.with_structured_output(Bill, review=True).invoke("Bill 500")["parsed"] == result["parsed"]
    rows = bill_records(range(100, 140))
    by_hand = np.mean([score(row, Bill(**row["outputs"]["a"]["answers"][0])) for row in rows])
    assert fitted.evaluate(rows, score=score, progress=False)["members"]["a"]["accuracy"] == pytest.approx(by_hand)


@pytest.mark.parametrize(
    ("score", "message"), [(lambda *_: 7, "from 0 to 1, not 7"), (lambda *_: 1 / 0, "ZeroDivision")]
)
def test_a_bad_grader_is_named_with_its_row(score, message):
    rows = number_records(30, {"a": 0.5, "b": 0.5})
    with pytest.raises(UsageError, match=rf"example \d+: `score`.*{message}"):
        ChatEnsemble.from_records(rows, task="number").fit(rows, score=score, progress=False)


def test_a_group_stays_on_one_side_and_out_of_later_scores():
    rows = [row | {"group": number // 7} for number, row in enumerate(number_records(280, {"a": 0.7, "b": 0.8}))]
    fitted = ChatEnsemble.from_records(rows, task="number").fit(rows, progress=False)
    more = [row | {"group": number} for number, row in enumerate(number_records(40, {"a": 0.7, "b": 0.8}, start=900))]
    assert fitted.report["rows"] == fitted.evaluate(rows, progress=False)["rows"] == 8 * 7
    assert fitted.evaluate(more, progress=False)["rows"] == 8
    with pytest.raises(UsageError, match="10 distinct groups"):
        ChatEnsemble.from_records(rows, task="number").fit(rows[:70], progress=False)


def worth(sizes, wrong):
    right = np.concatenate([np.arange(size) >= count for size, count in zip(sizes, wrong, strict=True)])
    rows = AnsweredRows(np.ones(len(right)), right, np.repeat(np.arange(len(sizes)), sizes))
    return [float(one[0]) for one in rows.counts(np.zeros(1))]


def test_the_bound_counts_documents():
    assert worth([1] * 10, [1] * 3 + [0] * 7) == [10, 3]
    assert worth([50] * 10, [50] * 3 + [0] * 7) == [10, 3]
    assert worth([50] * 10, [0] * 10) == [10, 0]
    # Errors spread evenly: 10 * (0.1 * 0.9 * 25,000 + 2,500) / (0 + 2,500).
    assert worth([50] * 10, [5] * 10) == [19, 1.9]


@pytest.mark.parametrize("together", [1.0, 0.5, 0.0])
def test_a_rate_just_above_the_bound_is_seldom_certified(together):
    """The true error is 11%: this share of it from whole documents that fail, the rest from single fields."""
    rng = np.random.default_rng(0)

    def documents():
        sizes = rng.integers(2, 60, 80)
        wrong = np.repeat(rng.random(80) < 0.11 * together, sizes)
        wrong |= rng.random(len(wrong)) < 0.11 * (1 - together) / (1 - 0.11 * together)
        return AnsweredRows(np.ones(len(wrong)), ~wrong, np.repeat(np.arange(80), sizes))

    assert sum(certified_threshold(documents(), documents(), 0.1, 0.9) is not None for _ in range(200)) <= 10
