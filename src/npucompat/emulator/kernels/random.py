"""Kernels that draw random numbers, and dropout."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from npucompat.emulator.declare import Formula, Kernel, Legacy
from npucompat.emulator.kernels.validation import ints_of
from npucompat.emulator.launches import KernelLaunch


def _generator(seed: int, offset: int) -> torch.Generator:
    """This has the distribution of CANN's generator, but not its numbers."""
    return torch.Generator().manual_seed((seed * 1_000_003 + offset) % 2**63)


def _uniform(shape: Sequence[int], seed: Any, offset: Any) -> Tensor:
    return torch.rand(shape, generator=_generator(int(seed), int(offset)), dtype=torch.float64)


def _between(x: Tensor, low: float, high: float, seed: int, offset: int) -> Tensor:
    """The numbers are drawn in the tensor's own dtype, so that rounding never reaches the upper bound."""
    if x.is_floating_point() or x.is_complex():
        return x.uniform_(low, high, generator=_generator(seed, offset))
    return low + (high - low) * _uniform(x.shape, seed, offset)


def _whole(x: Tensor, low: int, high: int, seed: int, offset: int) -> Tensor:
    if x.dtype is torch.bool:
        # The kernel rounds to the nearest for this dtype alone, so the upper bound is reached.
        return (low + (high - low) * _uniform(x.shape, seed, offset)).round()
    # CANN narrows the bounds as torch does, so that no value is rounded past them.
    dtype = x.dtype if x.is_floating_point() else torch.int64
    return torch.empty(x.shape, dtype=dtype).random_(low, high, generator=_generator(seed, offset))


def _normal(mean: Any, std: Any, seed: int, offset: int, launch: KernelLaunch) -> Any:
    dtype = torch.complex128 if launch.out.torch_dtype.is_complex else torch.float64
    return mean + std * torch.randn(launch.out.shape, generator=_generator(seed, offset), dtype=dtype)


def _multinomial(weights: Tensor, count: int, replacement: bool, seed: int, offset: int) -> Tensor:
    return torch.multinomial(weights, count, replacement, generator=_generator(seed, offset))


def _exponential(x: Tensor, count: int, rate: float, seed: int, offset: int) -> Tensor:
    return -torch.log1p(-_uniform(x.shape, seed, offset)) / rate


def _rrelu(x: Any, noise: Any, low: float, high: float, training: bool, seed: int, offset: int) -> tuple[Any, ...]:
    if not training:
        return torch.where(x > 0, x, x * (low + high) / 2), None
    slopes = torch.where(x <= 0, low + (high - low) * _uniform(x.shape, seed, offset), 1)
    return x * slopes, slopes


def _mask(size: int, dropped: float, seed: int, offset: int) -> Tensor:
    """Returns `size` bytes, with a bit for each element, the lowest first. A bit is set where the element is kept."""
    return torch.from_numpy(np.packbits((_uniform([8 * size], seed, offset) >= dropped).numpy(), bitorder="little"))


def _new_mask(shape: list[int], dropped: float, seed: int, offset: int, *dtype: Any, launch: KernelLaunch) -> Tensor:
    return _mask(math.prod(launch.out.shape), dropped, seed, offset)


def _masked(x: Tensor, mask: Tensor, scale: float) -> Tensor:
    if mask.dtype is not torch.uint8 or 8 * mask.numel() < x.numel():
        raise NotImplementedError("a mask that is not a bit for each element")
    kept = torch.from_numpy(np.unpackbits(mask.numpy(), count=x.numel(), bitorder="little"))
    return x * kept.reshape(x.shape) * scale


def _apply_mask(x: Tensor, mask: Tensor, dropped: float) -> Any:
    if dropped == 1:
        return 0
    return _masked(x, mask, 1 / (1 - dropped)) if dropped else x


def _dropout(
    x: Tensor, dropped: float, training: bool, seed: int, offset: int, launch: KernelLaunch
) -> tuple[Any, ...]:
    dropped = dropped if training else 0
    mask = _mask(math.prod(launch.outputs[1].shape), dropped, seed, offset)
    return _apply_mask(x, mask, dropped), mask


def _dropout_v3(x: Tensor, noise_shape: Any, dropped: float, seed: int, offset: int, launch: KernelLaunch) -> Any:
    if noise_shape is not None:
        raise NotImplementedError("a noise shape")
    return _dropout(x, dropped, True, seed, offset, launch)


def _drawing(draw: Formula) -> Formula:
    return lambda shape, key, counter, algorithm, launch: draw(
        ints_of(shape), generator=_generator(ints_of(key)[0], ints_of(counter)[-1]), dtype=launch.out.torch_dtype
    )


def _dropout_mask(
    shape: Tensor, keep: Tensor, seed: Tensor, _: Tensor, offset: Tensor, *, launch: KernelLaunch
) -> Tensor:
    return _mask(launch.out.shape[0], 1 - float(keep), int(seed), int(offset[-1]))


def _dropped(x: Tensor, kept: Tensor, keep: Tensor) -> Tensor:
    return torch.where(kept.reshape(-1)[: x.numel()].reshape(x.shape).bool(), x / keep, 0.0)


def _bits(mask: Tensor) -> Tensor:
    return torch.from_numpy(np.unpackbits(mask.numpy().view(np.uint8), bitorder="little"))


def _in_graph(formula: Formula) -> Formula:
    """In a graph, the seed and the offset of the whole replay are tensors, and the kernel's own offset follows them."""

    def draw(*arguments: Any, launch: KernelLaunch) -> Any:
        *others, seed, replay_offset, offset = arguments
        return formula(*others, int(seed), int(replay_offset) + offset, launch=launch)

    return draw


KERNELS = [
    Kernel("InplaceUniformTensor", _in_graph(lambda *given, launch: _between(*given)), exact=True),
    Kernel("InplaceRandomTensor", _in_graph(lambda *given, launch: _whole(*given)), exact=True),
    Kernel(
        "InplaceNormalTensor",
        _in_graph(lambda x, mean, std, seed, offset, launch: _normal(mean, std, seed, offset, launch)),
        exact=True,
    ),
    Kernel("MultinomialTensor", _in_graph(lambda *given, launch: _multinomial(*given))),
    Kernel(
        "DropoutGenMaskV2Tensor",
        lambda shape, p, seed, replay_offset, offset, dtype, launch: _new_mask(
            shape, p, int(seed), int(replay_offset) + offset, launch=launch
        ),
    ),
    Kernel("InplaceUniform", _between, exact=True),
    Kernel("InplaceRandom", _whole, exact=True),
    Kernel(
        "InplaceNormal", lambda x, mean, std, seed, offset, launch: _normal(mean, std, seed, offset, launch), exact=True
    ),
    *(Kernel(f"Normal{mean}{std}", _normal) for mean in ("Float", "Tensor") for std in ("Float", "Tensor")),
    *(
        Kernel(name, lambda x, chance, seed, offset: _uniform(x.shape, seed, offset) < chance if x.numel() else None)
        for name in ("Bernoulli", "BernoulliTensor")
    ),
    Kernel(
        "Randperm", lambda n, seed, offset: torch.randperm(n, generator=_generator(seed, offset), dtype=torch.int64)
    ),
    Kernel("Multinomial", _multinomial),
    Kernel("SimThreadExponential", _exponential, outs=0, updates=(0,)),
    Kernel("RReluWithNoise", _rrelu, updates=(1,)),
    Kernel("InplaceRReluWithNoise", _rrelu, outs=0, updates=(0, 1)),
    *(Kernel(name, _new_mask) for name in ("DropoutGenMask", "DropoutGenMaskV2")),
    Kernel("DropoutDoMask", _apply_mask),
    *(Kernel(name, _masked) for name in ("DropoutBackward", "DropoutV3Grad")),
    Kernel("Dropout", _dropout, outs=2),
    Kernel("DropoutV3", _dropout_v3, outs=2),
    Legacy("StatelessRandomUniformV2", _drawing(torch.rand)),
    Legacy("StatelessRandomNormalV2", _drawing(torch.randn)),
    Legacy("StatelessBernoulli", lambda shape, p, seed, offset: _uniform(ints_of(shape), seed, offset) < p),
    Legacy("StatelessRandperm", lambda n, seed, offset: _uniform([int(n)], seed, offset).argsort()),
    Legacy("StatelessDropOutGenMask", _dropout_mask),
    Legacy("DropOutDoMask", lambda x, mask, keep: _dropped(x, _bits(mask), keep)),
    Legacy(
        "DropOutGenMaskV3", lambda shape, keep, *, seed, seed2, launch: _uniform(launch.out.shape, seed, seed2) < keep
    ),
    Legacy("DropOutDoMaskV3", _dropped),
]
