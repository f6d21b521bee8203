"""Pieces of numpy that the formulas of several families share."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from npucompat.suite.dtypes import Array

# The value classes of sums and products of many elements, and of norms, whose squares overflow before their result.
SUM_EDGES = ("tiny", "large", "large-mean", "zeros", "nan", "inf")
NORM_EDGES = ("tiny", "large", "large-mean", "zeros", "nan", "squares-overflow")


def per_element(function: Callable[[float], float]) -> Callable[[Array], Array]:
    return lambda x: np.fromiter(map(function, x.reshape(-1).tolist()), np.float64, x.size).reshape(x.shape)


erf, erfc = per_element(math.erf), per_element(math.erfc)


def sigmoid(x: Array) -> Any:
    return np.where(x.real < 0, np.exp(x) / (1 + np.exp(x)), 1 / (1 + np.exp(-x)))


def softplus(x: Array) -> Any:
    return np.logaddexp(x, 0)


def axes(x: Array, dim: Any) -> Any:
    """Turns `dim` into numpy's axis. torch lets a 0-d tensor have dimension 0, and numpy does not."""
    return dim if x.ndim else None


def shifted(x: Array, dim: Any) -> Any:
    return x - np.max(x, axes(x, dim), keepdims=True, initial=-np.inf)


def softmax(x: Array, dim: Any) -> Any:
    powers = np.exp(shifted(x, dim))
    return powers / np.sum(powers, axes(x, dim), keepdims=True)


def log_softmax(x: Array, dim: Any) -> Any:
    low = shifted(x, dim)
    return low - np.log(np.sum(np.exp(low), axes(x, dim), keepdims=True))


def size_of_operands(*arguments: Any, **keywords: Any) -> Any:
    """Serves as the `slack` of sums and differences that are rounded on the way."""
    return sum(np.abs(argument) for argument in arguments if isinstance(argument, np.ndarray))


def attention_slack(query: Array, key: Array, value: Array, scale: float, head_size: int) -> list[float]:
    """Returns the size of the terms that cancel in the gradients of the query and the key.

    The gradient of a score is a difference. A fused kernel takes one of its terms from the saved result, which is
    rounded.
    """
    of_query, of_key, of_value = (float(np.sqrt(np.mean(one**2))) for one in (query, key, value))
    term = abs(scale) * of_value * math.sqrt(head_size)
    return [term * of_key, term * of_query]
