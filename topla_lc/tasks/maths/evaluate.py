"""The value of one LaTeX expression, in bounded time.

We do not use math-verify: only a signal can stop it, which threads cannot use, and it rounds before it compares.
"""

import re
import zlib
from collections.abc import Hashable
from fractions import Fraction

from topla_lc._util import ForkSafeLock
from topla_lc.tasks.maths import arithmetic
from topla_lc.tasks.maths.arithmetic import CONSTANTS, Value, add, divide, multiply, power
from topla_lc.tasks.maths.numerals import FUNCTIONS

_MAX_DEPTH = 25
_POINTS = 8
_GREEK = "alpha|beta|gamma|delta|theta|lambda|mu|rho|sigma|tau|phi|omega"
_TOKEN = re.compile(
    rf"\d+\\frac\{{\d+\}}\{{\d+\}}|\d+(?:\.\d+)?|\.\d+|\\(?:{FUNCTIONS}|{_GREEK}|frac|binom|cdot(?!s)|times|circ)"
    r"|[a-zA-Z](?:_(?:\w|\{\w+\}))?|\S"
)
_VARIABLE = re.compile(rf"[a-zA-Z](?:_.+)?|\\(?:{_GREEK})")
_FUNCTIONS = {f"\\{name}" for name in FUNCTIONS.split("|")} - {"\\pi", "\\sqrt"}
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_ENDS_A_PRODUCT = {"", "+", "-", "*", "/", "\\cdot", "\\times", *_CLOSERS.values()}
_lock = ForkSafeLock()


def value_key(latex: str, *, up_to_scale: bool = False) -> Hashable | None:
    """A key that equal expressions share, or None if the expression is not understood, undefined or too large.

    Expressions with variables are evaluated at fixed points. `up_to_scale` ignores a constant factor, as in `... = 0`.
    """
    tokens = _TOKEN.findall(latex)
    letters = [len(token) == 1 and token.isalpha() for token in tokens]
    if any(all(letters[start : start + 4]) for start in range(len(letters) - 3)):
        return None  # A word is not a product of letters, or "east" would equal "seat".
    has_variables = any(_VARIABLE.fullmatch(token) and token not in CONSTANTS for token in tokens)
    try:
        with _lock:
            values = [_Evaluator(tokens, point).sum_until("") for point in range(_POINTS if has_variables else 1)]
            if up_to_scale:
                values = [divide(value, values[0]) for value in values]
            keys = tuple(arithmetic.fingerprint(value) for value in values)
    except ArithmeticError:
        return None
    if len(set(keys)) > 1:
        return keys
    return None if up_to_scale else keys[0]


def _variable_value(name: str, point: int) -> Fraction:
    name = re.sub("[{}]", "", name)
    size = Fraction(zlib.crc32(f"{point}{name}{point}".encode()) + 2**29, 2**30 + 3)
    # Point 0 is all positive and point 1 all negative. Any two letters differ in sign at one of the later points.
    negative = point == 1 or (point > 1 and ord(name[-1]) >> (point - 2) & 1)
    return -size if negative else size


class _Evaluator:
    """A recursive descent parser that computes the value as it reads the tokens."""

    def __init__(self, tokens: list[str], point: int) -> None:
        self._rest = tokens[::-1]
        self._point = point
        self._depth = 0

    def _peek(self) -> str:
        return self._rest[-1] if self._rest else ""

    def _next(self) -> str:
        return self._rest.pop() if self._rest else ""

    def _take(self, *wanted: str) -> str:
        return self._next() if self._peek() in wanted else ""

    def sum_until(self, closer: str) -> Value:
        total = self._term()
        while self._peek() in ("+", "-"):
            total = add(total, self._term())
        if self._next() != closer:
            raise ArithmeticError("unbalanced brackets")
        return total

    def _term(self) -> Value:
        value = self._signed_factor()
        while True:
            if self._take("*", "\\cdot", "\\times"):
                value = multiply(value, self._signed_factor())
            elif self._take("/"):
                value = divide(value, self._signed_factor())
                if self._peek() not in _ENDS_A_PRODUCT:
                    raise ArithmeticError("1/2x is read both ways")
            elif self._peek() in _ENDS_A_PRODUCT:
                return value
            elif self._peek()[0] in ".0123456789":
                raise ArithmeticError("a number with no operator before it")
            else:
                value = multiply(value, self._factor())

    def _signed_factor(self) -> Value:
        sign = 1
        while token := self._take("+", "-"):
            sign = -sign if token == "-" else sign
        return sign * self._factor()

    def _factor(self) -> Value:
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise ArithmeticError("nested too deeply")
        value = self._atom()
        if self._take("!"):
            value = arithmetic.factorial(value)
        if self._take("^"):
            value = multiply(value, arithmetic.DEGREE) if self._take("\\circ") else power(value, self._exponent())
        self._depth -= 1
        return value

    def _exponent(self) -> Value:
        if "\\frac{" in self._peek():
            raise ArithmeticError("a mixed number as an exponent")
        return self._signed_factor()

    def _atom(self) -> Value:
        token = self._next()
        if token in _CLOSERS:
            return self.sum_until(_CLOSERS[token])
        if token in CONSTANTS:
            return CONSTANTS[token]
        if token in _FUNCTIONS:
            return self._call(token[1:])
        if token in ("\\frac", "\\binom"):
            return (divide if token == "\\frac" else arithmetic.binomial)(self._group(), self._group())
        if token == "\\sqrt":
            degree = self.sum_until("]") if self._take("[") else Fraction(2)
            return power(self._group(), divide(Fraction(1), degree))
        if _VARIABLE.fullmatch(token):
            if token in "fghFGP" and self._peek() == "(":
                raise ArithmeticError("an unknown function")
            return _variable_value(token, self._point)
        if mixed := re.fullmatch(r"(\d+)\\frac\{(\d+)\}\{(\d+)\}", token):
            return int(mixed[1]) + Fraction(int(mixed[2]), int(mixed[3]))
        if re.fullmatch(r"\d*\.?\d+", token):
            return Fraction(token)
        raise ArithmeticError(f"unknown token {token}")

    def _group(self) -> Value:
        if token := self._take("{", "("):
            return self.sum_until(_CLOSERS[token])
        if self._peek() == "\\pi" or (len(self._peek()) == 1 and self._peek().isalnum()):
            return self._atom()
        raise ArithmeticError("an argument is missing")

    def _call(self, function: str) -> Value:
        base = None
        if function == "log":  # A bare \log has base 10 for some and e for others, so it equals neither.
            base = self._script() if self._take("_") else abs(_variable_value("log", 0)) + 1
        exponent = self._script() if self._take("^") else None
        if exponent == -1:
            if function not in ("sin", "cos", "tan"):
                raise ArithmeticError("an unknown inverse")
            function, exponent = f"arc{function}", None
        if self._peek() in ("(", "{"):
            argument = self._group()
        else:  # \sin 2x\cos x
            argument = self._factor()
            while self._peek() not in _ENDS_A_PRODUCT | _FUNCTIONS:
                if not (_VARIABLE.fullmatch(self._peek()) or self._peek() == "\\pi"):
                    raise ArithmeticError("the argument's end is unclear")
                argument = multiply(argument, self._factor())
        if base is None:
            value = arithmetic.apply(function, argument)
        else:
            value = divide(arithmetic.apply("ln", argument), arithmetic.apply("ln", base))
        return value if exponent is None else power(value, exponent)

    def _script(self) -> Value:
        """A subscript or superscript, which is a group or one character: TeX gives `\\log_23` the base 2."""
        if self._peek().isdecimal():
            digits = self._next()
            if digits == "10":
                return Fraction(10)
            self._rest.extend([digits[1:]] if digits[1:] else [])
            return Fraction(digits[0])
        return self._group()
