"""Which answers of the number task are one vote."""

import json
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tasks.reading import Number

NUMBER = Number()

EQUAL = [
    ["0.5", "1/2", r"\frac12", r"\dfrac{2}{4}", "2^{-1}", r"\sin\frac{\pi}{6}", r"\cos 60^\circ"],
    [r"2\sqrt{2}", r"\sqrt8", "2^{3/2}", r"\frac{4}{\sqrt{2}}", "2*sqrt(2)"],
    [r"\frac{14}{\sqrt{2}+1}", r"14(\sqrt{2}-1)", r"14\sqrt2-14"],
    ["2", r"\sqrt{2}^2", r"\log_24", r"\log_{10} 100", r"\sqrt[3]{8}", r"\ln e^2"],
    ["-2", r"\sqrt[3]{-8}", "2i^2"],
    ["0", r"\sin\pi", r"\sqrt{2}\sqrt{3}-\sqrt{6}", "x-x", r"e^{i\pi}+1"],
    ["120", "5!", r"\binom{10}{3}", r"1.2\times10^2"],
    [r"-\pi/6", r"-\frac{\pi}{6}", r"\frac{-\pi}{6}", r"-\frac16\pi"],
    ["6-5i", "-5i+6", r"6 - 5\mathrm{i}"],
    ["x^2+2x+1", "(x+1)^{2}", "(1+x)(x+1)"],
    [r"\cot x", r"\frac{\cos x}{\sin x}", "1/tan(x)"],
    ["x-2y+3=0", "2y-x=3", "2x-4y=-6"],
    ["x<3", "3>x"],
    ["(1,0.5)", r"\left(1,\ \frac12\right)", r"\begin{pmatrix}1\\1/2\end{pmatrix}"],
    [r"(-\infty,2)\cup(3,\infty)", r"(3,+\infty) \cup (-\infty, 2)"],
    ["1,-2", "-2, 1", r"\{1,-2\}"],
    [r"1\pm\sqrt{5}", r"1-\sqrt5,1+\sqrt5"],
    [r"\begin{pmatrix}1&0\\0&1/2\end{pmatrix}", r"\begin{bmatrix} 1 & 0 \\ 0 & 0.5 \end{bmatrix}"],
    ["52_8", "52_{8}"],
    ["Even", r"\text{even}"],
    ["10^{200}", "1e200", "100^{100}"],
]

UNEQUAL = [
    ["2/3", "0.67", "0.666667", "0.66666666666666666667"],
    [r"\pi", "3.14", "22/7", "3.14159265358979323846264338327950288"],
    ["(1,2)", "(2,1)", "[1,2)", "(1,2]", "[1,2]", r"\{1,2\}", "12"],
    ["(1,234)", "1,234", "1, 234"],
    ["10^{100}", "10^{100}+1", r"10^{100}+\sqrt{2}", r"10^{100}+\sqrt{3}"],
    ["0", "10^{-200}", "e^{-500}", r"\exp(-500)", "1e-999999999"],
    ["x", r"\sqrt{x^2}", "|x|", "X", "y", "-x"],
    ["xy", r"\sqrt{x^2y^2}", "x+y"],
    ["x_1-x_2", "x_2-x_1", "0"],
    ["1/2x", r"\frac{1}{2x}", r"\frac{x}{2}"],
    [r"2\frac{1}{2}", r"2\cdot\frac{1}{2}", "21/2"],
    ["2^{10}", "2^{1}0", "2"],
    ["x<3", r"x\le3", "x>3", "3"],
    ["x+y=1", "x+y=2", "x-y=1"],
    ["52_8", "52", "52_9"],
    ["east", "seat", "on", "no"],
    ["2", "2x", "2i", r"2\pi", "-2", r"\pm2"],
    [r"\log 2", r"\ln 2"],
    ["1/0", "2/0", r"\infty", r"-\infty"],
    ["3:4", "4:3", "3"],
]

TOO_LARGE = [
    "9^{9^{9^9}}",
    "9^{9^{9^8}}",
    "1e999999999",
    "100000!",
    "((9!)!)!",
    r"\binom{10^{9}}{10^{8}}",
    r"\exp(\exp(\exp(9)))",
    r"\sin(10^{999})",
    r"\pi^{\pi^{\pi^{\pi^\pi}}}",
    r"\sqrt[10^{-99}]{2}",
    "(9^{9^{9^9}}, 1)",
    "(" * 400 + "x+2" + ")" * 400,
    "7" * 5000,
]


@pytest.mark.parametrize("spellings", EQUAL, ids=lambda spellings: spellings[0])
def test_equal_values_are_one_vote(spellings: list[str]) -> None:
    assert NUMBER.group(spellings) == [0] * len(spellings)


@pytest.mark.parametrize("values", UNEQUAL, ids=lambda values: values[0])
def test_unequal_values_stay_apart(values: list[str]) -> None:
    assert NUMBER.group(values) == list(range(len(values)))


def test_values_too_large_to_work_out_equal_only_themselves() -> None:
    assert NUMBER.group(TOO_LARGE * 2) == list(range(len(TOO_LARGE))) * 2


ANSWERS = [spelling for spellings in EQUAL for spelling in spellings] + TOO_LARGE
IN_A_NEW_PROCESS = """
import json, sys
from concurrent.futures import ThreadPoolExecutor
from tests.tasks.reading import Number

Number().group(["1", "0.5", "1/3"])
libraries = sorted({"mpmath", "sympy", "math_verify"} & set(sys.modules))
with ThreadPoolExecutor(4) as pool:
    print(json.dumps({"libraries": libraries, "groups": list(pool.map(Number().group, [json.load(sys.stdin)] * 4))}))
"""


def test_plain_numbers_import_no_maths_library_and_threads_group_as_the_main_thread_does() -> None:
    """In a new process, where nothing is imported or remembered yet."""
    command, root = [sys.executable, "-c", IN_A_NEW_PROCESS], Path(__file__).parents[2]
    printed = subprocess.check_output(command, input=json.dumps(ANSWERS), text=True, cwd=root)
    assert json.loads(printed) == {"libraries": [], "groups": [NUMBER.group(ANSWERS)] * 4}


@given(st.fractions(max_denominator=10**6), st.fractions(max_denominator=10**6), st.integers(1, 50))
def test_fractions_join_exactly_when_equal(first: Fraction, second: Fraction, factor: int) -> None:
    unreduced = rf"\frac{{{first.numerator * factor}}}{{{first.denominator * factor}}}"
    assert NUMBER.group([str(first), unreduced, str(second)]) == [0, 0, 0 if first == second else 2]
    assert Fraction(NUMBER.normalise(unreduced) or "") == first


@given(st.integers(1, 40), st.integers(2, 99))
def test_a_square_leaves_its_root(outside: int, inside: int) -> None:
    square = outside**2 * inside
    assert NUMBER.group([rf"{outside}\sqrt{{{inside}}}", rf"\sqrt{{{square}}}", rf"\sqrt{{{square + 1}}}"]) == [0, 0, 2]


LATEX_PIECES = [*"0129xie+-*/^_!(){}[],.=<| ", r"\frac", r"\sqrt", r"\pi", r"\log", r"\tan", r"\pm", r"\cup", "^{99}"]


@given(st.lists(st.lists(st.sampled_from(LATEX_PIECES), max_size=12).map("".join), max_size=12))
def test_any_strings_fall_into_groups(answers: list[str]) -> None:
    groups = NUMBER.group(answers)
    assert all(first <= position and groups[first] == first for position, first in enumerate(groups))
    assert NUMBER.group(answers + answers) == groups + groups
