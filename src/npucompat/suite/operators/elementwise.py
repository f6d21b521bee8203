"""Mathematical functions of one tensor."""

import math
from typing import Any

import numpy as np

from npucompat.suite.declare import (
    ALL,
    BACKWARD,
    BOOL,
    COMPLEX,
    EVERY_VARIANT,
    EXACT,
    FLOATS,
    INTEGERS,
    NONZERO,
    NUMBERS,
    OUT,
    POSITIVE,
    PROBABILITY,
    REAL,
    Array,
    Domain,
    Operator,
    Sample,
    between,
    call,
    only,
    t,
    unary,
)
from npucompat.suite.operators.formulas import erf, erfc, per_element, sigmoid

# Integers and bools are promoted before the kernel runs, so one of each kind shows that it happens.
PROMOTING = (*FLOATS, "int32", "bool")
ANALYTIC = PROMOTING + COMPLEX
_QUARTERS = t(127, of=Domain("quarters", 0, 30), fixed=True)
UNIT = between(-0.95, 0.95)


def _lgamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):
        return math.inf


def _sinc(x: Array) -> Any:
    # The whole multiples of 2 are taken out exactly, so that large arguments keep their phase.
    turn = np.fmod(x, 2)
    return np.where(x == 0, 1, np.where(turn == np.round(turn), 0, np.sin(np.pi * turn) / np.pi / x))


def _logit(x: Array, eps: float | None = None) -> Any:
    x = x if eps is None else np.clip(x, eps, 1 - eps)
    return np.log(x / (1 - x))


def _whole_stays(function: Any) -> Any:
    return lambda x, **options: function(x, **options) if x.dtype.kind == "f" else x


def _rounding(name: str, function: Any, *more: Sample) -> Operator:
    return unary(name, _whole_stays(function), *more, of=between(-6, 6), dtypes=NUMBERS, accuracy=EXACT)


def _log1p(x: Array) -> Any:
    if x.dtype.kind != "c":
        return np.log1p(x)
    # numpy's loses the real part of a small number.
    return np.where(np.abs(x) < 2.0**-20, x - x * x / 2, np.log(1 + x))


OPERATORS = [
    unary("sin", np.sin, dtypes=ALL),
    unary("cos", np.cos, dtypes=ANALYTIC),
    unary("tan", np.tan, of=between(-1.4, 1.4), dtypes=ANALYTIC),
    unary("asin", np.arcsin, of=UNIT, dtypes=ANALYTIC),
    unary("acos", np.arccos, of=UNIT, dtypes=ANALYTIC),
    unary("atan", np.arctan, dtypes=ANALYTIC),
    unary("sinh", np.sinh, dtypes=ANALYTIC),
    unary("cosh", np.cosh, dtypes=ANALYTIC),
    unary("tanh", np.tanh, dtypes=ANALYTIC, module="Tanh"),
    unary("asinh", np.arcsinh, dtypes=ANALYTIC),
    unary("acosh", np.arccosh, of=between(1.125, 8), dtypes=ANALYTIC),
    unary("atanh", np.arctanh, of=UNIT, dtypes=ANALYTIC),
    unary("exp", np.exp, dtypes=ALL),
    # The phase of a huge power depends on how log(2) is rounded.
    unary("exp2", np.exp2, dtypes=ANALYTIC, complex_edges=("tiny", "wide", "real-axis", "boundaries", "nan")),
    unary("expm1", np.expm1, dtypes=ANALYTIC),
    unary("log", np.log, of=POSITIVE, dtypes=ALL),
    unary("log2", np.log2, of=POSITIVE, dtypes=ANALYTIC),
    unary("log10", np.log10, of=POSITIVE, dtypes=ANALYTIC),
    unary("log1p", _log1p, of=between(-0.9, 4), dtypes=ANALYTIC),
    unary("sqrt", np.sqrt, of=POSITIVE, dtypes=ALL),
    unary("rsqrt", lambda x: 1 / np.sqrt(x), of=POSITIVE, dtypes=ANALYTIC),
    unary("reciprocal", lambda x: 1 / x, of=NONZERO, dtypes=ANALYTIC),
    unary("square", np.square, dtypes=NUMBERS + COMPLEX),
    unary("sigmoid", sigmoid, dtypes=ANALYTIC, module="Sigmoid"),
    unary("logit", _logit, call(t(127, of=between(0, 1)), eps=0.125), of=PROBABILITY, dtypes=PROMOTING, slack=1.0),
    unary("erf", erf, dtypes=PROMOTING),
    unary("erfc", erfc, dtypes=PROMOTING),
    unary("erfinv", None, of=UNIT, dtypes=PROMOTING),
    unary("lgamma", per_element(_lgamma), of=POSITIVE, dtypes=PROMOTING, slack=1.0),
    unary("digamma", None, of=POSITIVE, dtypes=PROMOTING, slack=1.0),
    unary("sinc", _sinc, dtypes=PROMOTING, slack=1.0),
    unary("deg2rad", np.deg2rad, dtypes=PROMOTING),
    unary("rad2deg", np.rad2deg, dtypes=PROMOTING),
    unary("angle", lambda x: np.angle(x + 0.0), dtypes=FLOATS + COMPLEX, variants=OUT | BACKWARD),
    unary("abs", np.abs, dtypes=NUMBERS + COMPLEX),
    unary("neg", np.negative, dtypes=NUMBERS + COMPLEX, accuracy=EXACT),
    unary("sign", lambda x: (x > 0) * 1 - (x < 0), dtypes=REAL, accuracy=EXACT),
    unary("sgn", lambda x: x / (np.abs(x) + (x == 0)) if x.dtype.kind == "c" else (x > 0) * 1 - (x < 0), dtypes=ALL),
    unary("frac", lambda x: x - np.trunc(x), of=between(-6, 6), accuracy=EXACT),
    _rounding("ceil", np.ceil),
    _rounding("floor", np.floor),
    _rounding("trunc", np.trunc),
    _rounding("round", np.round, *(only(call(_QUARTERS, decimals=digits), FLOATS) for digits in (1, -1))),
    unary("bitwise_not", np.invert, dtypes=INTEGERS + BOOL, accuracy=EXACT),
    unary("conj_physical", np.conj, dtypes=("float32", "complex64"), accuracy=EXACT),
    Operator(
        "nan_to_num",
        # The default bounds depend on the dtype, so only float64 shares them with its reference.
        [call(t(...), nan=0.5, posinf=7.0, neginf=-3.0), only(call(t(127)), ("float64", "int32"))],
        np.nan_to_num,
        (*FLOATS, "int32"),
        EVERY_VARIANT,
        EXACT,
        elementwise=True,
    ),
]
