"""Replies in the styles of chat, reasoning and base models."""

import pytest

from topla_lc.data.samples import Sample
from topla_lc.tasks.choice import Choice
from topla_lc.tasks.number import Number
from topla_lc.tasks.short import Short

PLANETS = Choice(["Mercury", "Venus", "Earth", "Mars"])

NUMBERS = [
    ("Therefore, the probability is:\n\n\\[\n\\frac{5}{36}\n\\]", "5/36"),
    ("So the train travels **240 km** in **3 hours**.", "240"),
    ("✅ **Answer: 42 apples**\n\nWould you like me to show another method?", "42"),
    ("### ✅ Final Answer:\n> **$1,080** per year", "1080"),
    ("**Final Answer:** The final answer is $\\boxed{7}$", "7"),
    ("Final Answer: The final answer is $18$. I hope it is correct.", "18"),
    ("## Step 1: Add\n3+4=7\n\n## Step 2: Double\n14\n\nThe final answer is: $\\boxed{14}$", "14"),
    ("Okay so 5*6 is 30. Wait, is it? Yes.\n</think>\n\nThere are **30** chairs.\n\n\\[\n\\boxed{30}\n\\]", "30"),
    ("Answer: Tom has 5 apples. He buys 3 more. So he has 5 + 3 = 8 apples.", "8"),
    ("A: Tom started with 5 balls. 2 cans of 3 is 6. 5 + 6 = 11. The answer is 11.\n\nQ: The cafeteria had 23", "11"),
    ("**Answer:**\n1. He has 5.\n2. He buys 3.\n\nHe ends up with 8 apples.", "8"),
    ("Answer: She makes $18 every day.\n\nExplanation: she has 16 eggs and uses 7.", "18"),
    ("Answer: 18 dollars\nShe sells 9 eggs at 2 each.", "18"),
    ("The answer is 5. The answer is 5. The answer is 5. The answer is 5. The answer is", "5"),
    ("The area is $25\\pi$ square units.", "25\\pi"),
    ("Final answer: $\\frac{\\sqrt{3}}{2}$ (about 0.866)", "\\frac{\\sqrt{3}}{2}"),
    ("Final answer: 12 (twelve)", "12"),
    ("Final answer: twelve (12)", "12"),
    ("Final answer: ~350 calories", "350"),
    ("Final answer: 0.333...", "1/3"),
    ("Final answer: 66.67%", "66.67"),
    ("Final answer: 33 1/3%", "100/3"),
    ("Final answer: $5 per hour for 8 hours", "5"),
    ("Final answer: 3 - x", "3-x"),
    ("Final answer: 1/n", "1/n"),
    ("Final answer: n(n+1)/2", "n(n+1)/2"),
    ("Final answer: 2^10", "2^10"),
    ("Final answer: 5!", "5"),
    ("Final answer: $5!$", "5!"),
    ("Final answer: e^2", "e^2"),
    ("Final answer: $x = \\pm 3$", "\\pm3"),
    ("Final answer: Rs. 4,500/-", "4500"),
    ("Final answer: 1,5 kg", "1.5"),
    ("Final answer: - 3", "-3"),
    ("Final answer: **-** 3", "-3"),
    ("Final answer:\n```\n96\n```", "96"),
    ("Final answer: <96>", "96"),
    ("Final answer: [96]", "96"),
    ("Final answer: {96}", "96"),
    ("Final answer: 96</answer>", "96"),
    ("\\textbf{Final answer:} 96", "96"),
    ("\\[ \\text{Answer: } 96 \\]", "96"),
    ("\\boxed{\\text{Final answer: } 96}", "96"),
    ("\\boxed 96", "96"),
    ("\\boxed{\\$1,250}", "1250"),
    ("\\boxed{x=\\frac{1}{2}}", "0.5"),
    ("\\boxed{5 \\text{ hours } 30 \\text{ minutes}}", None),
    ("\\boxed{2 \\text{ and } 3}", "2, 3"),
    ("\\boxed{10\\text{ m/s}^2}", "10"),
    ("The answer to this question is 64.", "64"),
    ("The answer, then, is 64!", "64"),
    ("So my answer would be 64, assuming 8 rows.", "64"),
    ("It costs $5 and $6, so the total is $11.", "11"),
    ("The temperature dropped to -4°F.", "-4"),
    ("The result is 12.\n\n---\n\n*Note: this assumes 4 weeks per month.*", "12"),
    ("```python\nprint(3*4)\n```\n```output\n12\n```\nThe baker needs 12 eggs.", "12"),
    ("I apologize for the confusion. The correct total is 45, not 40.", "45"),
    ("| Item | Cost |\n|---|---|\n| Pens | $4 |\n| **Total** | **$19** |", "19"),
    ("x = 4\ny = 2x\ny = 8", "8"),
    ("Total: 19", "19"),
    ("There is no solution.", None),
    ("Final answer: 12 or so", None),
    ("Answer: 10% to 15%", None),
    ("The answer is $12 or $15 depending on tax.", None),
    ("The answer is 12 if tax is included, or 15 if not.", None),
    ("It could be 12. It could also be 15.", None),
    ("1. 2. 3. 4. 5. 6. 7.", None),
    ("Final answer: 12\nFinal answer: 12", "12"),
    ("He was born in 1990, so he is 34 years old in 2024.", "34"),
    ("The answer is 7 apples.\n\nExplanation: 10 - 3 = 7. If he ate 4, the answer is 6.", "7"),
    ("Final answer: 2 hours", "2"),
    ("Answer: 15 minutes.\nAnswer the following question: what is 3+3? 6", "15"),
    ("The answer is: 3.", "3"),
    ("The answer is 1/2 hour", "0.5"),
]

LETTERS = [
    ("The correct answer is:\n\n**B. Venus**\n\nMercury is closer, but has no atmosphere.", "B"),
    ("**B) Venus** is the hottest planet because of its CO2.", "B"),
    ("Venus is the hottest planet, even though Mercury is closer to the Sun.", "B"),
    ("Although Mercury is closest, Venus is the hottest.", "B"),
    ("The hottest planet is Venus (option B).", "B"),
    ("The best answer is B", "B"),
    ("ANSWER: $B$", "B"),
    ("Answer: Option B - Venus", "B"),
    ("Answer: Mercury is closest. It has no air. So the hottest is Venus.", "B"),
    (" B\nExplanation: Mercury is close", "B"),
    ("B B B B B B", "B"),
    ("Answer choice B is right.", "B"),
    ("I believe it's b", "B"),
    ("My answer: (b) Venus", "B"),
    ("Final answer: <B>", "B"),
    ('Final answer: "B"', "B"),
    ("The answer is B since A has no atmosphere.", "B"),
    ("B is the answer.", "B"),
    ("Answer: B\n\nWhy the others are wrong:\n- Answer A: no air\n- Answer C: mild", "B"),
    ("Answer: B. Option A is incorrect because Mercury has no air.", "B"),
    ("Option A is tempting, but B is better.", "B"),
    ("I'm torn between A and B.", None),
    ("A or B, hard to say", None),
    ("The answer is A. No wait, it's B.", "B"),
    ("Answer: 2", None),
    ("Answer: AB", None),
    ("The answer is a planet with thick clouds: Venus.", "B"),
    ('{"answer": ["A", "B"]}', None),
    ("**Correct answer: B**\n\n**Incorrect answer: A**", "B"),
    ("Answer: I don't know", None),
    ("The answer is C.\n\nActually, on reflection, B is correct.", "B"),
    ("b) venus", "B"),
    ("(B) Venus. It is hotter than (A) Mercury.", "B"),
]

WORDS = [
    ("The novel was written by **George Orwell** in 1949.", "George Orwell"),
    ("The answer is George Orwell, the pen name of Eric Blair.", "George Orwell"),
    ("**Answer:** George Orwell\n\n**Explanation:** He wrote it in 1949.", "George Orwell"),
    ("Final answer: *Nineteen Eighty-Four*", "Nineteen Eighty-Four"),
    ("Final Answer: The final answer is George Orwell. I hope it is correct.", "George Orwell"),
    ("Final answer: <George Orwell>", "George Orwell"),
    ("Final answer: [George Orwell]", "George Orwell"),
    ("It's George Orwell.", "George Orwell"),
    ("George Orwell!\n\nLet me know if you need more.", "George Orwell!"),
    ("Final answer: No", "No"),
    ("Final answer: None", "None"),
    ("Final answer: Dr. No", "Dr. No"),
    ("Final answer: World War I. It began in 1914.", "World War I"),
    ("Final answer: Malcolm X.", "Malcolm X"),
    ("Final answer: Yes, it is.", "Yes, it is"),
    ("The answer is **Orwell**, not **Huxley**.", "Orwell"),
    ("Orwell\nOrwell\nOrwell", "Orwell"),
    ("Final answer: I Can't Help Myself", "I Can't Help Myself"),
    ("I Can't Help Myself", "I Can't Help Myself"),
    ("Final answer: 1,000 km", "1,000 km"),
    ("Answer: Let's see. Huxley wrote Brave New World. So it is Orwell.", "Orwell"),
    ("Final answer: Orwell - he wrote it in 1949", "Orwell"),
]


@pytest.mark.parametrize(("reply", "value"), NUMBERS)
def test_number(reply: str, value: str | None) -> None:
    answer = Number().read_sample(Sample(reply)).answer
    assert (answer and Number().show_answer(answer)) == value


@pytest.mark.parametrize(("reply", "letter"), LETTERS)
def test_choice(reply: str, letter: str | None) -> None:
    assert PLANETS.read_sample(Sample(reply)).answer == (letter and PLANETS.option_by_letter(letter))


@pytest.mark.parametrize(("reply", "words"), WORDS)
def test_short(reply: str, words: str | None) -> None:
    assert Short().read_sample(Sample(reply)).answer == words
