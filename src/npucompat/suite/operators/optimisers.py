"""Two steps of an optimiser, in each of its implementations, and what a training loop does to gradients before."""

from functools import partial
from typing import Any

import numpy as np

from npucompat.suite import programs
from npucompat.suite.declare import INPLACE, NONZERO, Array, Operator, Sample, call, literal, t

_DTYPES = ("float32", "float16", "bfloat16")
_PARAMETERS = (t(4, 5), t(67))
# Away from zero, where Adam divides one rounding error by another, and the square leaves float16's range.
_GRADIENTS = (t(4, 5, of=NONZERO, fixed=True), t(67, of=NONZERO, fixed=True))
_IMPLEMENTATIONS = {"": {"foreach": False}, ".foreach": {"foreach": True}, ".fused": {"fused": True}}


def _sgd(
    x: Array,
    *gradients: Array,
    lr: float,
    momentum: float = 0,
    dampening: float = 0,
    weight_decay: float = 0,
    nesterov: bool = False,
) -> Array:
    velocity: Any = None
    for gradient in gradients:
        gradient = gradient + weight_decay * x
        velocity = gradient if velocity is None else momentum * velocity + (1 - dampening) * gradient
        x = x - lr * (gradient + momentum * velocity if nesterov else velocity)
    return x


def _adam(
    x: Array,
    *gradients: Array,
    lr: float,
    decoupled: bool,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 0,
    amsgrad: bool = False,
) -> Array:
    mean = square = peak = np.zeros_like(x)
    for step, gradient in enumerate(gradients, 1):
        x, gradient = (x * (1 - lr * weight_decay), gradient) if decoupled else (x, gradient + weight_decay * x)
        mean = betas[0] * mean + (1 - betas[0]) * gradient
        square = betas[1] * square + (1 - betas[1]) * gradient**2
        peak = np.maximum(peak, square) if amsgrad else square
        x = x - lr * mean / (1 - betas[0] ** step) / (np.sqrt(peak / (1 - betas[1] ** step)) + eps)
    return x


def _steps(**settings: Any) -> Sample:
    # A usual learning rate would hide a wrong step within the bound of a half-precision parameter.
    return call(_PARAMETERS, _GRADIENTS, _GRADIENTS, lr=0.5, **settings)


def _optimiser(name: str, samples: list[Sample], formula: Any) -> list[Operator]:
    def each(*lists: Any, maximize: bool = False, **settings: Any) -> list[Array]:
        sign = -1 if maximize else 1
        return [formula(x, *(sign * one for one in rest), **settings) for x, *rest in zip(*lists, strict=True)]

    return [
        Operator(
            f"optim.{name.lower()}{ending}",
            samples,
            each,
            _DTYPES,
            program=partial(programs.steps, optimiser=name, **switch),
            stand_in=partial(programs.steps, optimiser=name, foreach=False) if "fused" in switch else None,
            edges=("zeros", "nan"),
            slack=1.0,
        )
        for ending, switch in _IMPLEMENTATIONS.items()
    ]


def _clipped(gradients: Any, limit: float, foreach: bool | None = None) -> Any:
    norm = np.sqrt(sum(np.sum(gradient**2) for gradient in gradients))
    return norm, [gradient * np.minimum(limit / (norm + 1e-6), 1) for gradient in gradients]


def _unscaled(gradients: Any, found: Array, inverse: Array) -> Any:
    finite = all(np.isfinite(gradient).all() for gradient in gradients)
    return [gradient * inverse for gradient in gradients], found if finite else np.ones_like(found)


def _next_scale(scale: Array, steps: Array, found: Array, growth: float, backoff: float, interval: int) -> Any:
    if found or steps + 1 == interval:
        return scale * (backoff if found else growth), steps * 0
    return scale, steps + 1


def _one(value: float, dtype: str = "float32", **options: Any) -> Any:
    return literal(value, dtype=dtype, shape=(), **options)


_ADAM = [
    _steps(weight_decay=0.125),
    _steps(weight_decay=0.0, betas=(0.5, 0.25), eps=0.25, amsgrad=True, maximize=True),
]

OPERATORS = [
    *_optimiser(
        "SGD",
        [
            _steps(momentum=0.75, weight_decay=0.125),
            _steps(),
            _steps(momentum=0.75, nesterov=True),
            _steps(momentum=0.75, dampening=0.5, maximize=True),
        ],
        _sgd,
    ),
    *_optimiser("Adam", _ADAM, partial(_adam, decoupled=False)),
    *_optimiser("AdamW", _ADAM, partial(_adam, decoupled=True)),
    Operator(
        "nn.utils.clip_grad_norm",
        [call(_PARAMETERS, 1.0), call(_PARAMETERS, 100.0), call(_PARAMETERS, 1.0, foreach=False)],
        _clipped,
        _DTYPES,
        program=programs.clipped,
        edges=("large", "zeros", "nan"),
    ),
    # The two halves of GradScaler.
    Operator(
        "_amp_foreach_non_finite_check_and_unscale",
        [call((t(4, 5), t(67, fixed=True)), _one(0, updated=True), _one(0.125))],
        _unscaled,
        ("float32", "float16"),
        INPLACE,
        edges=("nan", "inf"),
        inplace_only=True,
    ),
    Operator(
        "_amp_update_scale",
        [
            call(_one(1024, ""), _one(steps, "int32", updated=True), _one(found), 2.0, 0.25, 3)
            for steps, found in ((0, 0), (2, 0), (1, 1))
        ],
        _next_scale,
        ("float32",),
        INPLACE,
        inplace_only=True,
    ),
]
