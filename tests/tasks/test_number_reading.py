"""What the number task finds in a reply."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tasks.reading import Number, shown

NUMBER = Number()

WRITTEN_FORMS = [
    ("1,234,567", "1234567"),
    ("1 234 567", "1234567"),
    ("1\u202f234", "1234"),
    ("1'234.50", "1234.5"),
    ("₹1,20,000", "120000"),
    ("1.234,56", "1234.56"),
    ("12,50 €", "12.5"),
    (r"$8{,}400$", "8400"),
    (r"\(10,\!080\)", "10080"),
    (r"$\$1\,250.00$", "1250"),
    ("$19.90", "19.9"),
    ("-$40", "-40"),
    ("$-40", "-40"),
    ("USD 300", "300"),
    ("85$", "85"),
    ("£2.5m", "2500000"),
    ("$12k", "12000"),
    ("1.5 million", "1500000"),
    ("$3 billion dollars", "3000000000"),
    ("64 km/h", "64"),
    ("64kg", "64"),
    ("250g", "250"),
    ("36 cm²", "36"),
    ("9.8 m/s^2", "9.8"),
    (r"$27\text{ cm}^3$", "27"),
    ("−12 °C", "-12"),
    (r"$45^\circ$", "45"),
    ("37.5%", "37.5"),
    (r"\(20\%\)", "20"),
    ("20 percent", "20"),
    ("the 7th", "7"),
    ("–8", "-8"),
    ("+8", "8"),
    ("negative 8", "-8"),
    ("-0.0", "0"),
    (".25", "0.25"),
    ("007", "7"),
    ("４２", "42"),
    ("٤٢", "42"),
    ("2/6", "1/3"),
    ("-7/8", "-0.875"),
    (r"$-\dfrac{2}{3}$", "-2/3"),
    (r"$\frac15$", "0.2"),
    ("2 1/4 cups", "2.25"),
    ("-2 1/4", "-2.25"),
    ("2¼", "2.25"),
    (r"$3\frac{1}{2}$", "3.5"),
    ("3 and a half hours", "3.5"),
    (r"$0.\overline{3}$", "1/3"),
    (r"$0.1\overline{6}$", "1/6"),
    ("6.02e3", "6020"),
    ("2.5 × 10⁻⁴", "0.00025"),
    (r"$3 \times 10^{8}$ m/s", "300000000"),
    ("123456789012345678901234567890.10", "123456789012345678901234567890.1"),
    ("Forty-two", "42"),
    ("one", "1"),
    ("one hundred and five", "105"),
    ("two thousand three hundred twelve", "2312"),
    ("two thirds", "2/3"),
    ("half a million", "500000"),
    ("three point one four", "3.14"),
    ("a dozen", "12"),
    ("4:00 pm", "4"),
    ("4:30", "4:30"),
    ("x = 9", "9"),
    ("6 * 7 = 42", "42"),
    ("6 boxes x $7 each = $42", "42"),
    ("approximately 3.2", "3.2"),
    ("≈ 3.2", "3.2"),
    (r"$\frac{1}{3} \approx 0.33$", "1/3"),
    ("1/4 or 25%", "0.25"),
    ("0.5 or 1/2", "0.5"),
    ("90 minutes (or 1.5 hours)", "90"),
    (r"$2 \sqrt{3}$", r"2\sqrt{3}"),
    ("2√3", r"2\sqrt{3}"),
    ("12π cm", r"12\pi"),
    (r"\( \left( 3, \dfrac{\pi}{2} \right) \)", r"(3, \frac{\pi}{2})"),
    ("(12,102)", "(12, 102)"),
    ("3x + 1", "3x+1"),
    ("2k", "2k"),
    ("$2x - y + 4 = 0$", "2x-y+4=0"),
    ("x = 2 or x = -3", "2, -3"),
    ("x = 2, y = 5", "(2, 5)"),
    ("-2, 1 and 5", "-2, 1, 5"),
]

MARKED = [
    ("Add them.\n\n**Final Answer**\n\n$$\n58\n$$\n\nIt took 3 steps.", "58"),
    ("## Answer\n- 58 crates in 2 trips", "58"),
    ("**Answer**: __58__", "58"),
    ("ANSWER = `58`", "58"),
    ("<answer>\n58\n</answer>", "58"),
    ("答案是58。", "58"),
    (r"The final answer is $\boxed{58}$. I hope it is correct.", "58"),
    (r"\[ \boxed{\textbf{58 crates}} \]", "58"),
    (r"\boxed{\text{Maria}}", "Maria"),
    (r"The roots are \(\boxed{1}\) and \(\boxed{-4}\).", "1, -4"),
    ("#### 1. Costs\nThey come to 7.\n#### 2. Total\nSo the total is 58.", "58"),
    ("7+51=<<7+51=58>>58\n#### 58", "58"),
    ("Answer: After 3 weeks she has 58 stamps.", "58"),
    ("The answer is 58, not 60.", "58"),
    ("The answer is not 60 but 58.", "58"),
    ("The answer is 58 because 29 * 2 = 58 and 60 is too many.", "58"),
    ("The answer is 58. The answer is plausible.", "58"),
    ("Final answer: 58\n\nIf Sundays count too, the answer would be 64.", "58"),
    ("Final answer: 58\nConfidence: 95%", "58"),
    ("Many people think the answer is 10. In truth the ball costs 5 cents.", "5"),
    ('I must end with "Final answer: <value>".\nSo there are 58 crates.', "58"),
    ('{"answer": 58, "confidence": 0.9}', "58"),
    ('{"answer": "58", "reasoning": "at first the answer is 60, wait, no"}', "58"),
    ("{'steps': [1, 2], 'final_answer': '1,058'}", "1058"),
    ('{"reasoning": "two\nlines with "quotes" and 7", "answer": "58",}', "58"),
    ('{"reasoning": "7", "answer": "\\frac{1}{4}"}', "0.25"),
    ('{"answer": "\\\\frac{1}{4}"}', "0.25"),
    ('{"answer": "\\u20ac58"}', "58"),
    ('{"answer": {"value": 58, "unit": "kg"}}', "58"),
    ("{reasoning: add 7, answer: 58}", "58"),
    ('{"steps": "add 7", "result": 58}', "58"),
]

CHANGES_OF_MIND = [
    ("Answer: 20\nOn reflection one crate was counted twice.\nAnswer: 19", "19"),
    (r"\boxed{20} Wait, I misread it. The answer is 19.", "19"),
    ("The answer is 20. Oops, one was counted twice, so it is 19.", "19"),
    ("The answer is 20... actually, 19.", "19"),
    ("The answer is 20. No wait, 19.", "19"),
    ("The answer is 20. Wait, let me check: 20 / 4 = 5. Yes, that matches.", "20"),
    ("The answer is 20. Hmm, that's wrong.", None),
    ("Final answer: 20\n\nSorry for the long explanation!", "20"),
]

RUN_ON = [
    ("The answer is 8.\n\nQ: How many legs have 3 cats?\nA: The answer is 12.", "8"),
    (" 8\n\nQuestion: How many legs have 3 cats?\nAnswer: 12", "8"),
    ("So he has 8 pens. Q: How many legs have 3 cats? A: 12", "8"),
    ("#### 8\n[Question]\nHow many legs have 3 cats?\n#### 12", "8"),
    ("Answer: 8<|im_end|>Answer: 12", "8"),
    ("Question: How many legs have 2 cats?\nAnswer: 8\nQuestion: And 3?\nAnswer: 12", "8"),
    ("Let me restate it.\n\n**Question:** How many legs have 2 cats?\n\n**Answer:** 8", "8"),
    ("Given:\n- 2 cats\nQuestion: how many legs?\nAnswer: 8", "8"),
    ("no clue\n\nQuestion: How many legs have 3 cats?\nAnswer: 12", None),
]

UNMARKED = [
    ("58", "58"),
    ("58.", "58"),
    ("**58**\n\nEach of the 2 vans holds 29.", "58"),
    ("She earns **$58** a day. She works 2 shifts and each pays 29.", "58"),
    ("Therefore, he needs 58 tiles for the 2 rooms.", "58"),
    ("After 3 days, the tank holds 58 litres.", "58"),
    ("There are seven left.", "7"),
    ("Each one costs $58.", "58"),
    ("She buys 2 packs, so she has 58 cards.", "58"),
    ("The total is $58.\n\nLet me know if you want the other 2 methods!", "58"),
    ("The total is 58.\n\nCheck: 58 - 29 = 29", "58"),
    ("We get\n\\[\n2 \\times 29 = 58\n\\]", "58"),
]

NO_VOTE = [
    "The answer is 12 or 15.",
    "Answer: either 12 apples or 15 apples",
    "It is 12, or maybe 15.",
    r"\boxed{12} or \boxed{15}",
    r"\boxed{12 \text{ or } 15}",
    "Answer: 12-15",
    "Answer: 12 to 15 days",
    "The answer is between 12 and 15.",
    "The answer is more than 12.",
    "The answer is not 12.",
    "Answer: 3 hours 45 minutes",
    "Is it 12?",
    "There are 12 boys and 15 girls.",
    "She has 12 apples. The price cannot be determined.",
    "She has 12 apples.\nFinal answer: unknown",
    "She has 12 apples.\nFinal answer:",
    "She has 12 apples and then we need to",
    "First, take the 12 apples.",
    "That leaves 20 - 8",
    r"12 apples, so \boxed{}",
    r"12 apples, so \boxed{1",
    '{"reasoning": "She has 12 apples", "answer": null}',
    '{"reasoning": "She has 12 apples.',
    "No one knows.",
    "It is about COVID-19.",
]


@pytest.mark.parametrize(("written", "value"), WRITTEN_FORMS)
def test_a_value_is_reported_in_one_form(written: str, value: str) -> None:
    assert shown(NUMBER, NUMBER.read(f"Take 11 from 99.\nFinal answer: {written}")) == value
    assert shown(NUMBER, NUMBER.read(f"Take 11 from 99. The answer is **{written}**.")) == value
    assert NUMBER.normalise(value) == value


@pytest.mark.parametrize(("reply", "value"), MARKED + CHANGES_OF_MIND + RUN_ON + UNMARKED)
def test_the_answer_is_found_among_other_numbers(reply: str, value: str | None) -> None:
    assert shown(NUMBER, NUMBER.read(reply)) == value


@pytest.mark.parametrize("reply", NO_VOTE)
def test_a_reply_with_no_single_answer_is_no_vote(reply: str) -> None:
    assert NUMBER.read(reply) is None


@pytest.mark.parametrize(
    ("recorded", "value"),
    [
        (" 18.0 ", "18"),
        ("$2,125", "2125"),
        ("36seconds", "36"),
        (r"4\text{ inches per second}", "4"),
        (r"12^{\mathrm{th}}\text{ grade}", "12"),
        (r"\displaystyle r(x)=3-x", "3-x"),
        (r"x \in [0, 2)", "[0, 2)"),
        (r"\text{even}", "even"),
        ("She has 9 books.", "9"),
        ("...", None),
        ("N/A", None),
        ("", None),
    ],
)
def test_recorded_answers_take_the_same_form(recorded: str, value: str | None) -> None:
    assert shown(NUMBER, NUMBER.normalise(recorded)) == value


@given(st.integers(-(10**12), 10**12), st.sampled_from(["{}", "{:,}", "{:,}.00", "{} apples", r"\boxed{{{}}}"]))
def test_any_integer_survives_its_decoration(value: int, decoration: str) -> None:
    assert NUMBER.read(f"Step 1 gives 7.\nAnswer: {decoration.format(value)}") == str(value)


def test_the_instruction_asks_for_a_line_that_is_read() -> None:
    asked = NUMBER.instruction().split('"')[1]
    assert NUMBER.read(f"3 and 4.\n{asked.replace('<value>', '7')}\nSee step 2.") == "7"
    assert NUMBER.read(NUMBER.instruction()) is None
