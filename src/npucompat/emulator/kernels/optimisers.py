"""Kernels that make a whole step of an optimiser."""

from typing import Any

import torch
from torch import Tensor

from npucompat.emulator.declare import Kernel, Legacy


def _adamw(x: Any, mean: Any, square: Any, peak: Any, gradient: Any, steps_before: Any, *settings: Any) -> Any:
    rate, beta1, beta2, decay, eps, amsgrad, maximize = settings
    step, gradient = steps_before.item() + 1, -gradient if maximize else gradient
    mean = beta1 * mean + (1 - beta1) * gradient
    square = beta2 * square + (1 - beta2) * gradient**2
    peak = torch.maximum(peak, square) if amsgrad else None
    size = ((square if peak is None else peak) / (1 - beta2**step)).sqrt() + eps
    return x * (1 - rate * decay) - rate / (1 - beta1**step) * mean / size, mean, square, peak


def _sgd(parameters: Any, gradients: Any, velocities: Any, scale: Any, *settings: Any) -> Any:
    decay, momentum, rate, dampening, nesterov, maximize, is_first = settings

    def step(x: Any, unscaled: Any, velocity: Any) -> Any:
        gradient = (-unscaled if maximize else unscaled) + decay * x
        if velocity is not None:
            velocity = gradient if is_first else momentum * velocity + (1 - dampening) * gradient
            gradient = gradient + momentum * velocity if nesterov else velocity
        return x - rate * gradient, velocity

    gradients = [gradient if scale is None else gradient / scale.item() for gradient in gradients]
    moved, faster = zip(*map(step, parameters, gradients, velocities or [None] * len(parameters)), strict=True)
    return moved, gradients, faster if velocities else None


def _adam(x: Tensor, m: Tensor, v: Tensor, *others: Tensor, use_nesterov: bool = False) -> list[Tensor]:
    power1, power2, rate, beta1, beta2, epsilon, grad = others
    m, v = m.lerp(grad, 1 - beta1), v.lerp(grad * grad, 1 - beta2)
    step = m * beta1 + (1 - beta1) * grad if use_nesterov else m
    return [x - rate * (1 - power2).sqrt() / (1 - power1) * step / (epsilon + v.sqrt()), m, v]


KERNELS = [
    Kernel("ApplyAdamWV2", _adamw, outs=0, updates=(0, 1, 2, 3)),
    Kernel("FusedSgd", _sgd, outs=0, updates=(0, 1, 2)),
    Legacy("ApplyAdamD", _adam),
]
