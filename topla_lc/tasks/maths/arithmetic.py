"""Arithmetic that is exact where it can be, and raises ArithmeticError before it gets slow or imprecise."""

import math
import operator
from collections.abc import Callable, Hashable
from fractions import Fraction
from functools import partial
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


def add(left: Value, right: Value) -> Value:
    if isinstance(left, Fraction) and isinstance(right, Fraction):
        return _bounded(left + right)
    left, right = _inexact(left), _inexact(right)
    smaller, larger = sorted([abs(left), abs(right)])
    if smaller and larger > smaller * _WIDEST_GAP:
        raise ArithmeticError("the smaller term would be rounded away")
    return _denoised(left + right, larger)


def _combine(operation: Callable[[Value, Value], Value], left: Value, right: Value) -> Value:
    if isinstance(left, Fraction) and isinstance(right, Fraction):
        return _bounded(operation(left, right))
    return _denoised(operation(_inexact(left), _inexact(right)))


multiply = partial(_combine, operator.mul)
divide = partial(_combine, operator.truediv)


def power(base: Value, exponent: Value) -> Value:
    if abs(exponent) > _MAX_ARGUMENT or (not base and not (isinstance(exponent, Fraction) and exponent > 0)):
        raise ArithmeticError("the power is too large or undefined")
    if isinstance(base, Fraction) and isinstance(exponent, Fraction):
        if exponent.denominator == 1:
            if _bits(base) * abs(exponent) > _MAX_EXACT_BITS:
                raise ArithmeticError("the power is too large")
            return base**exponent.numerator
        if base < 0 and exponent.denominator % 2:  # School maths takes the real cube root.
            return power(-base, exponent) * (-1 if exponent.numerator % 2 else 1)
    return _denoised(_mp.power(_inexact(base), _inexact(exponent)))


def factorial(value: Value) -> Value:
    return Fraction(math.factorial(_small_natural(value)))


def binomial(total: Value, chosen: Value) -> Value:
    return Fraction(math.comb(_small_natural(total), _small_natural(chosen)))


def apply(function: str, argument: Value) -> Value:
    """Applies a function such as `sin` or `ln`, given its LaTeX name."""
    argument = _inexact(argument)
    if function != "ln" and abs(argument) > _MAX_ARGUMENT:
        raise ArithmeticError("the argument is too large")
    result = getattr(_mp, function.replace("arc", "a"))(argument)
    if not _mp.isfinite(result) or abs(result) * _NOISE > 1 or (function == "exp" and abs(result) < _NOISE):
        raise ArithmeticError("the function has a pole here")
    return _denoised(result, min(abs(argument), 1))


def fingerprint(value: Value) -> Hashable:
    """A key that equal values share: a Fraction for a rational such as `\\sqrt{2}^2`, or else the first 80 digits."""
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


def _inexact(value: Value) -> Value:
    return _mp.mpf(value.numerator) / value.denominator if isinstance(value, Fraction) else value


def _denoised(value: Value, scale: Value = 0) -> Value:
    """Sets the real or imaginary part to zero if it is mere rounding error, relative to the value or to `scale`."""
    if value and abs(_mp.mag(value)) > _MAX_EXACT_BITS:
        raise ArithmeticError("the result is too large or too small")
    floor = max(abs(value), scale) * _NOISE
    real, imaginary = (part if abs(part) > floor else 0 for part in (value.real, value.imag))
    return _mp.mpc(real, imaginary) if imaginary else _mp.mpf(real)


def _bits(value: Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())


def _bounded(value: Fraction) -> Fraction:
    if _bits(value) > _MAX_EXACT_BITS:
        raise ArithmeticError("the result is too large")
    return value


def _small_natural(value: Value) -> int:
    if not isinstance(value, Fraction) or value.denominator != 1 or not 0 <= value <= _MAX_FACTORIAL:
        raise ArithmeticError("not a small whole number")
    return value.numerator
