"""What the declarations of torch_npu's fused operators share.

A reference takes the operator's own keywords, since recorded calls use them. It refuses what it does not compute.
"""

import math
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from npucompat.suite.declare import NONE, Domain, Operator, Sample, Tensor, between, index, t
from npucompat.suite.outputs import unpacked
from npucompat.suite.samples import rewritten

HALVES = ("float16", "bfloat16")
DTYPES = ("float32", *HALVES)
FRACTAL_NZ = 29
# torch_npu.float8_e8m0fnu and torch_npu.float4_e2m1fn_x2 are these numbers.
E8M0, FLOAT4 = 293, 296
# As npu_trans_quant_param gives them: the bits of a float32 near 0.001, and a flag.
PACKED_SCALES = Domain("literal", items=tuple(1 << 46 | 0x3A800000 + step * 0x12000 for step in range(7)))
_DTYPE_NAMES = {
    "None": "int8", "1": "int8", "qint8": "int8", "quint8": "uint8", "qint32": "int32", "quint4x2": "int4",
    "23": "float8_e5m2", "24": "float8_e4m3fn", "291": "float8_e5m2", "292": "float8_e4m3fn", "296": "float4_e2m1",
}  # fmt: skip
_QUANTISED = {*_DTYPE_NAMES.values()}


def fused(name: str, samples: list[Sample], reference: Any, any_layout: bool = True, **options: Any) -> Operator:
    """Declares a fused operator. Without `any_layout`, it is documented only for the layouts of its samples."""
    usual: dict[str, Any] = {"dtypes": HALVES, "variants": NONE, "edges": ("large", "zeros"), "needs_elements": True}
    return Operator(
        name, samples if any_layout else list(map(_as_declared, samples)), reference=reference, **(usual | options)
    )


def on_950(*samples: Sample) -> list[Sample]:
    return [replace(sample, chips="950") for sample in samples]


def _stored(tensor: Tensor, order: Sequence[int]) -> Tensor:
    """Gives a tensor its strides. `order` has the dimensions from the outermost in memory to the innermost."""
    strides = (math.prod(tensor.shape[inner] for inner in order[order.index(dim) + 1 :]) for dim in range(len(order)))
    return replace(tensor, strides=tuple(strides))


def transposed(tensor: Tensor, dim: int = -2) -> Tensor:
    """Describes a tensor that is stored with `dim` and the next dimension swapped."""
    order = list(range(len(tensor.shape)))
    order[dim], order[dim + 1] = order[dim + 1], order[dim]
    return _stored(tensor, order)


def _as_declared(sample: Sample) -> Sample:
    """Gives the first tensor its strides, so that no other layout or format is derived from the call."""
    first = sample.tensors()[0]
    fixed = iter([first if first.strides else _stored(first, range(len(first.shape)))])
    return rewritten(sample, lambda leaf: next(fixed, leaf) if type(leaf) is Tensor else leaf)


def int8(*shape: Any, **options: Any) -> Tensor:
    return replace(index(*shape, low=-128, below=128, dtype="int8"), **options)


def int4(*shape: Any) -> Tensor:
    """Describes int4 values, of which each int32 element holds eight."""
    return index(*shape, low=-(2**31), below=2**31, dtype="int32")


def scales(*shape: Any, dtype: str = "float32") -> Tensor:
    """Describes scales that bring products of int8 values back to a few units."""
    return t(*shape, of=between(0.004, 0.02), dtype=dtype, fixed=True)


def slots(*shape: Any, below: int, dtype: str = "int32") -> Tensor:
    """Describes indices that do not repeat along the last dimension."""
    return t(*shape, of=Domain("permutation", 0, below), dtype=dtype)


def unused(**options: Any) -> None:
    """Refuses options that are set."""
    if names := [name for name, value in options.items() if hasattr(value, "shape") or value]:
        raise NotImplementedError(f"it does not compute {', '.join(names)}")


def quantised_name(dtype: Any) -> str:
    name = str(dtype).removeprefix("torch.")
    unused(**{f"dtype {name}": _DTYPE_NAMES.get(name, name) not in _QUANTISED})
    return _DTYPE_NAMES.get(name, name)


def single(result: Any, like: Any) -> Any:
    """Converts a result to float32, unless the reference was given float64."""
    return result.double() if like.element_size() == 8 else result.float()


def counting(like: Any, count: int) -> Any:
    return like.new_ones(count).long().cumsum(0) - 1


def joined(parts: Sequence[Any], dim: int = 0) -> Any:
    """Does what torch.cat does, since this module cannot import torch."""
    sizes = [part.shape[dim] for part in parts]
    shape = list(parts[0].shape)
    shape[dim] = sum(sizes)
    result = parts[0].new_zeros(shape)
    for number, part in enumerate(parts):
        result.narrow(dim, sum(sizes[:number]), sizes[number]).copy_(part)
    return result


def spans(ends: Sequence[int]) -> list[slice]:
    return [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]


def four_bit_values(packed: Any, dtype: str, dim: int = -1) -> Any:
    values = unpacked(packed.transpose(dim, -1).numpy(), dtype)
    return packed.double().new_tensor(values).transpose(dim, -1)


def rms_norm(input: Any, gamma: Any, epsilon: float = 1e-6) -> Any:
    return input * (input.square().mean(list(range(-gamma.dim(), 0)), keepdim=True) + epsilon).rsqrt() * gamma


def rotated(x: Any, cos: Any, sin: Any, mode: str = "half") -> Any:
    """Applies a rotary embedding. Each element is paired with the one `distance` away."""
    size = x.shape[-1]
    distance = {"half": size // 2, "quarter": size // 4, "interleave": 1}[mode]
    sides = 1 - 2 * (counting(x, size) // distance % 2)
    return x * cos - x[..., counting(x, size) + distance * sides] * sides * sin


def deinterleaved(x: Any) -> Any:
    return x.unflatten(-1, (-1, 2)).transpose(-1, -2).flatten(-2)
