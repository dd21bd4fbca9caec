"""Arithmetic that is exact where it can be, and gives up before it gets slow or imprecise."""

import math
import operator
from collections.abc import Callable, Hashable
from fractions import Fraction
from typing import Any, TypeAlias

from mpmath import MPContext

Value: TypeAlias = Any
"""A Fraction while exact, otherwise one of mpmath's real or complex numbers."""

_MAX_EXACT_BITS = 20_000
_MAX_FACTORIAL = 1_000
_MAX_ARGUMENT = 10_000
_COMPARED_DIGITS = 80

# Our own context leaves the precision of other users of mpmath alone. It is not safe across threads.
_mp = MPContext()
_mp.dps = 120
_NOISE = _mp.mpf(10) ** -100
_WIDEST_GAP = _mp.mpf(10) ** 40

CONSTANTS = {"\\pi": +_mp.pi, "e": +_mp.e, "i": _mp.mpc(0, 1)}
DEGREE = _mp.pi / 180


class OutOfReachError(ArithmeticError):
    """The expression is not understood, is undefined, or is too large to work out."""


def add(left: Value, right: Value) -> Value:
    if isinstance(left, Fraction) and isinstance(right, Fraction):
        return _bounded(left + right)
    left, right = _inexact(left), _inexact(right)
    smaller, larger = sorted([abs(left), abs(right)])
    if smaller and larger > smaller * _WIDEST_GAP:
        raise OutOfReachError("the smaller term would be rounded away")
    return _denoised(left + right, larger)


def multiply(left: Value, right: Value) -> Value:
    return _combine(operator.mul, left, right)


def divide(left: Value, right: Value) -> Value:
    return _combine(operator.truediv, left, right)


def power(base: Value, exponent: Value) -> Value:
    if abs(exponent) > _MAX_ARGUMENT or (not base and not (isinstance(exponent, Fraction) and exponent > 0)):
        raise OutOfReachError("the power is too large or undefined")
    if isinstance(base, Fraction) and isinstance(exponent, Fraction):
        if exponent.denominator == 1:
            if _bits(base) * abs(exponent) > _MAX_EXACT_BITS:
                raise OutOfReachError("the power is too large")
            return base**exponent.numerator
        if base < 0 and exponent.denominator % 2:  # School maths takes the real cube root.
            return power(-base, exponent) * (-1 if exponent.numerator % 2 else 1)
    return _denoised(_mp.power(_inexact(base), _inexact(exponent)))


def factorial(value: Value) -> Value:
    return Fraction(math.factorial(_small_natural(value)))


def binomial(total: Value, chosen: Value) -> Value:
    return Fraction(math.comb(_small_natural(total), _small_natural(chosen)))


def apply(function: str, argument: Value) -> Value:
    """A function such as `sin` or `ln`, by its LaTeX name."""
    argument = _inexact(argument)
    if function != "ln" and abs(argument) > _MAX_ARGUMENT:
        raise OutOfReachError("the argument is too large")
    result = getattr(_mp, function.replace("arc", "a"))(argument)
    if not _mp.isfinite(result) or abs(result) * _NOISE > 1 or (function == "exp" and abs(result) < _NOISE):
        raise OutOfReachError("the function has a pole here")
    return _denoised(result, min(abs(argument), 1))


def fingerprint(value: Value) -> Hashable:
    """Equal for equal values: a Fraction for what is rational, like `\\sqrt{2}^2`, and otherwise many digits."""
    if isinstance(value, Fraction):
        return value
    if value.imag:
        return fingerprint(value.real), fingerprint(value.imag)
    digits: str = _mp.nstr(value.real, _COMPARED_DIGITS)
    if 1 / _WIDEST_GAP < abs(value) < _WIDEST_GAP:
        nearest = Fraction(digits).limit_denominator(10**15)
        if abs(_inexact(nearest) - value) < abs(value) * _NOISE:
            return nearest
    return digits if value else Fraction(0)


def _combine(operation: Callable[[Value, Value], Value], left: Value, right: Value) -> Value:
    if isinstance(left, Fraction) and isinstance(right, Fraction):
        return _bounded(operation(left, right))
    return _denoised(operation(_inexact(left), _inexact(right)))


def _inexact(value: Value) -> Value:
    return _mp.mpf(value.numerator) / value.denominator if isinstance(value, Fraction) else value


def _denoised(value: Value, scale: Value = 0) -> Value:
    """Zero for a part that is only the rounding error of numbers of this size, or of the other part."""
    if value and abs(_mp.mag(value)) > _MAX_EXACT_BITS:
        raise OutOfReachError("the result is too large or too small")
    floor = max(abs(value), scale) * _NOISE
    real, imaginary = (part if abs(part) > floor else 0 for part in (value.real, value.imag))
    return _mp.mpc(real, imaginary) if imaginary else _mp.mpf(real)


def _bits(value: Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())


def _bounded(value: Fraction) -> Fraction:
    if _bits(value) > _MAX_EXACT_BITS:
        raise OutOfReachError("the result is too large")
    return value


def _small_natural(value: Value) -> int:
    if not isinstance(value, Fraction) or value.denominator != 1 or not 0 <= value <= _MAX_FACTORIAL:
        raise OutOfReachError("not a small whole number")
    return value.numerator
