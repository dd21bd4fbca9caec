"""Different units are different answers, and a unit against none is not."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import decision, says
from tests.tasks.reading import Number
from topla_lc import ChatEnsemble
from topla_lc.meaning import ByMeaning, Judge, Verdicts

NUMBER = Number()
SPELLINGS = {
    "mg": [
        "5 mg",
        "5mg",
        "5 milligrams",
        "5 MG",
        r"$5\,\text{mg}$",
        r"$5$ mg of it",
        "five milligrams",
        "5 Milligramm",
    ],
    "g": ["5 g", "5g", "5 grams", r"\(5 \mathrm{g}\)", "2 g + 3 g = 5 g"],
    "kg": ["5 kg", "5 kilograms", "5.0 Kg", "5 kgs", "5 kilos", "5 kg per bag", "x = 5 kg", "5千克", "5 кг"],
    "μg": ["5 mcg", "5 µg", "5 micrograms", r"$5\,\mu\text{g}$"],
    "mg/kg": ["5 mg/kg", "5 milligrams per kilogram"],
    "mL": ["5 ml", "5 mL", "5 cc", "5 millilitres"],
    "L": ["5 l", "5L", "5 Liter"],
    "mmol/L": ["5 mmol/L", "5 millimoles per litre"],
    "m": ["5m", "5 metres", "5 meters long"],
    "m^2": ["5 m²", "5 square meters", "5 sq. m", r"$5\text{ m}^{2}$", "5 meters squared"],
    "m/s": ["5 m/s", "5 meters per second", r"$5\text{ m s}^{-1}$"],
    "m/s^2": ["5 m/s^2", "5 m/s²", "5 meters per second squared", "5 metres per second per second"],
    "km/h": ["5 km/h", "5 kph", "5 kilometers an hour", "5 km/hr"],
    "mi/h": ["5 mph", "5 miles per hour"],
    "mi": ["5 miles", "5 mi"],
    "in": ["5 in", "5 inches", "5 in."],
    "ft": ["5 feet", "5 ft"],
    "lb": ["5 lbs", "5 lb"],
    "s": ["5 s", "5 seconds", "5 secs"],
    "ms": ["5 ms", "5 milliseconds"],
    "min": ["5 min", "5 mins", "5 more minutes"],
    "h": ["5h", "5 hrs", "5 hours", "5 Stunden"],
    "year": ["5 years old", "5 yrs"],
    "am": ["5 am", "5:00 a.m.", "5AM"],
    "pm": ["5 pm", "5:00 P.M.", "5pm"],
    "$": ["$5", "5 dollars", "$5.00", "5$", r"$\$5$", "$5 each"],
    "€": ["€5", "5 €", "5 euros", "EUR 5"],
    "£": ["£5", "5 GBP", "5 pounds sterling"],
    "¢": ["5 cents", "5¢"],
    "CHF": ["CHF 5", "5 CHF"],
    "%": ["5%", "5 percent", "5 per cent", r"$5\%$"],
    "°C": ["5 °C", "5℃", "5 degrees Celsius", r"$5^\circ\text{C}$", "5 degrees C"],
    "°F": ["5°F", "5 degrees Fahrenheit"],
    "MB": ["5 MB", "5 megabytes"],
    "Mbit": ["5 Mb", "5 megabits"],
    "mW": ["5 mW"],
    "MW": ["5 MW", "5 megawatts"],
    "kWh": ["5 kWh", "5 kwh", "5 kilowatt-hours", "5 kilowatt hours"],
    "mOsm": ["5 mOsm"],
}


def team(*answers):
    return ChatEnsemble(models=[says(f"Final answer: {answer}") for answer in answers], task="number")


def vote(*answers, question="How much?"):
    return decision(team(*answers).invoke(question))


@pytest.mark.parametrize("unit", SPELLINGS)
def test_the_spellings_of_a_unit_are_one_vote(unit):
    for spelling in SPELLINGS[unit]:
        assert NUMBER.read(f"Final answer: {spelling}") == f"5 {unit}", spelling
    got = vote(*SPELLINGS[unit], "5")
    assert (got["answer"], got["unit"], got["distribution"]) == ("5", unit, {"5": pytest.approx(1)})
    assert NUMBER.normalise(f"5 {unit}") == f"5 {unit}"


def test_different_units_are_different_answers():
    got = vote(*(own[0] for own in SPELLINGS.values()))
    assert list(got["distribution"]) == [f"5 {unit}" for unit in SPELLINGS]
    assert vote("5 mg", "5 g", "5 kg", "6 mg", "6 mg")["answer"] == "6"


@pytest.mark.parametrize(
    "reply",
    [
        r"\boxed{5 \text{ mg}}",
        r"So it is $\boxed{5}$ mg.",
        '{"answer": "5 mg"}',
        '{"answer": 5, "unit": "mg"}',
        "She takes **5** mg in the morning.",
        "5 mg\n\nThat is half of the 10 mg tablet.",
        "#### 5 mg",
    ],
)
def test_the_unit_is_found_wherever_the_answer_is(reply):
    assert NUMBER.read(reply) == "5 mg"


@pytest.mark.parametrize(
    ("answers", "shares"),
    [
        (["5", "5 mg", "5 kg"], [1, 1, 1]),
        (["5 mg", "5", "5 kg", "5 kg"], [2, 1, 1]),
        (["18 eggs", "18", "18 duck eggs", "18 in total", "18 t-shirts", "$18", "18 dollars a day"], [7]),
        (["$18 per day", "$18 per week"], [1, 1]),
        (["$5", "5 USD", "US$5"], [3]),
        (["$5", "5", "5 USD", "5 CAD"], [2, 1, 1]),
        (["5 pounds", "5 lb"], [2]),
        (["5 pounds", "£5"], [2]),
        (["20 degrees", "20 °C"], [2]),
        (["4:30 pm", "4:30 am"], [1, 1]),
        (["12π cm", "12π m", r"$12\pi$ metres"], [2, 1]),
        (["50%", "0.5"], [1, 1]),
    ],
)
def test_an_answer_that_says_less_joins_only_one_that_says_more(answers, shares):
    assert [share * len(answers) for share in vote(*answers)["distribution"].values()] == pytest.approx(shares)


@pytest.mark.parametrize("reply", ["Final answer: 5 mg or 5 g", r"\boxed{5 mg or 5 g}"])
def test_a_choice_of_units_is_no_vote(reply):
    assert NUMBER.read(reply) is None


@given(st.lists(st.sampled_from(["5", "5 mg", "5 kg", "5 $", "5 USD", "5 CAD", "5 $/day", "5 /week", "6 mg"])))
def test_no_order_of_answers_joins_two_units(answers):
    def classes(answers):
        groups = NUMBER.group(answers)
        return {frozenset(one for one, own in zip(answers, groups, strict=True) if own == group) for group in groups}

    assert classes(answers) == classes(answers[::-1])
    assert all(len(one & {"5 mg", "5 kg", "5 USD", "5 CAD", "6 mg"}) < 2 for one in classes(answers))


@pytest.mark.parametrize("dozens", ["7 dozen", "seven dozen eggs", "7 doz.", r"$\boxed{7}$ dozen"])
def test_a_dozen_is_twelve_unless_dozens_are_asked_for(dozens):
    assert vote("7", dozens, "84", question="Eggs come in dozens. How many eggs?")["distribution"] == pytest.approx(
        {"84": 2 / 3, "7": 1 / 3}
    )
    assert vote("7", dozens, question="How many dozens of eggs?")["distribution"] == {"7": 1}


@pytest.mark.parametrize(
    ("answer", "gold", "accuracy"),
    [("5 g", "5 mg", 0), ("5 milligrams", "5 mg", 1), ("5", "5 mg", 1), ("5 g", 5, 1), ("5", ["5 lb", "£5"], 1)],
)
def test_a_gold_with_a_unit_is_graded_likewise(answer, gold, accuracy):
    report = team(answer).evaluate([{"question": "How much?", "gold": gold}], progress=False)
    assert report["ensemble"]["accuracy"] == accuracy


def test_a_reply_in_another_unit_does_not_pass_a_check():
    llm = team("5 mg", "5 mg")
    assert [llm.check("How much?", reply)["agrees"] for reply in ("5 g", "5 milligrams")] == [False, True]


def test_a_judge_cannot_merge_different_units():
    class Agreeable(Judge):
        def weigh(self, question, pairs):
            return Verdicts([1.0] * len(pairs))

    assert ByMeaning(Agreeable(), "How much?").group(["5 mg", "5 g", "It is five milligrams"]) == [0, 1, 0]


def test_a_verifier_gets_the_number_alone():
    seen = []
    models = [says("Final answer: 5 mg"), says("Final answer: 5")]
    ChatEnsemble(models=models, task="number", verifier=lambda _, answer: not seen.append(answer)).invoke("How much?")
    assert seen == ["5"]
