"""Input values. They come from uniform draws and exact arithmetic, so every machine makes the same bytes."""

import math
import zlib
from collections.abc import Callable, Sequence

import numpy as np

from npucompat.suite.cases import Case, Domain, Layout, Scalar, Tensor, leaves
from npucompat.suite.dtypes import FORMATS, Array, encode

Shape = tuple[int, ...]
Random = np.random.Generator
# A case's seed with this ending is the seed of its grad_output.
GRAD_OUTPUT_SEED = "/cotangent"


def seed_number(seed: str) -> int:
    return zlib.crc32(seed.encode())


def generator(seed: str) -> Random:
    return np.random.Generator(np.random.PCG64(seed_number(seed)))


def _uniform(random: Random, shape: Shape, domain: Domain) -> Array:
    values = np.asarray(random.random(shape))
    values *= domain.high - domain.low
    values += domain.low
    return values


def _signs(random: Random, shape: Shape) -> Array:
    return np.where(random.random(shape) < 0.5, -1.0, 1.0)


def _whole(random: Random, shape: Shape, domain: Domain) -> Array:
    return np.asarray(np.floor(_uniform(random, shape, domain)))


def _permutation(random: Random, shape: Shape, domain: Domain) -> Array:
    """Draws indices that do not repeat along the last dimension."""
    return np.argsort(random.random((*shape[:-1], int(domain.high))), kind="stable")[..., : shape[-1]]


def _distinct(random: Random, shape: Shape, domain: Domain) -> Array:
    """Draws up to 2,048 values that differ even in bfloat16."""
    rank = np.argsort(random.random(math.prod(shape)), kind="stable").reshape(shape) % 2048
    exponent = (rank // 2 % 8 - 5).astype(np.int32)
    return np.asarray(np.ldexp((1 - 2 * (rank % 2)) * (1 + rank // 16 / 128), exponent))


def _dominant(random: Random, shape: Shape, domain: Domain) -> Array:
    """Draws well-conditioned matrices, whose eigenvalues lie apart."""
    rows, columns = shape[-2:]
    diagonal = np.eye(rows, columns) * (2 + np.arange(columns) / 2)
    return np.asarray((random.random(shape) - 0.5) / max(rows, 1) + diagonal)


def _positive_definite(random: Random, shape: Shape, domain: Domain) -> Array:
    matrix = _dominant(random, shape, domain)
    return np.asarray((matrix + np.swapaxes(matrix, -1, -2)) / 2)


def _imaginary_part(random: Random, shape: Shape, domain: Domain) -> Array:
    """Keeps a matrix's structure. Without this part, a lost conjugation would not show."""
    matrix = np.tril(_dominant(random, shape, domain), -1)
    is_hermitian = domain.kind == "positive-definite"
    return np.asarray(matrix - np.swapaxes(matrix, -1, -2) if is_hermitian else matrix)


_ORDINARY: dict[str, Callable[[Random, Shape, Domain], Array]] = {
    "uniform": _uniform,
    "whole": _whole,
    "nonzero": lambda random, shape, domain: _uniform(random, shape, domain) * _signs(random, shape),
    # Quotients of quarters are never within rounding of a whole number, unless they are one.
    "quarters": lambda random, shape, domain: np.ceil(_uniform(random, shape, domain) * 4) / 4 * _signs(random, shape),
    "sorted": lambda random, shape, domain: np.sort(_uniform(random, shape, domain)),
    "literal": lambda random, shape, domain: np.resize(np.array(domain.items), shape),
    "permutation": _permutation,
    # The mask of causal attention: true above the diagonal.
    "future": lambda random, shape, domain: np.broadcast_to(~np.tri(*shape[-2:], dtype=np.bool_), shape),
    "distinct": _distinct,
    "dominant": _dominant,
    "positive-definite": _positive_definite,
    "lower": lambda random, shape, domain: np.tril(_dominant(random, shape, domain)),
}
_NEVER_ZERO = ("nonzero", "quarters")


def _domain_of(tensor: Tensor) -> Domain:
    """An altered call may give a tensor a shape that the structure of its values cannot have."""
    domain, shape = tensor.domain, tensor.shape
    match domain.kind:
        case "permutation" if not shape or shape[-1] > domain.high:
            return Domain("whole", 0, domain.high)
        case "sorted" if not shape:
            return Domain()
        case "dominant" | "lower" | "future" | "positive-definite" if len(shape) < 2:
            return Domain()
        case "positive-definite" if shape[-1] != shape[-2]:
            return Domain("dominant")
    return domain


def ordinary(random: Random, tensor: Tensor, dtype: str) -> Array:
    domain = _domain_of(tensor)
    values = np.asarray(_ORDINARY[domain.kind](random, tensor.shape, domain))
    if dtype.startswith("complex") and domain.kind in ("uniform", "nonzero", "distinct"):
        return np.asarray(values + 1j * _ORDINARY[domain.kind](random, tensor.shape, domain))
    if dtype.startswith("complex") and domain.kind in ("dominant", "positive-definite", "lower"):
        return np.asarray(values + 1j * _imaginary_part(random, tensor.shape, domain))
    if dtype in FORMATS or domain.kind in ("whole", "literal", "permutation", "future"):
        return values
    if dtype == "bool":
        return np.asarray(random.random(tensor.shape) < (1 if domain.kind in _NEVER_ZERO else 0.5))
    whole = np.trunc(values * 4)
    return np.asarray(np.abs(whole) if dtype == "uint8" else whole)


def _powers(random: Random, shape: Shape, low: int, high: int) -> Array:
    """Draws numbers of either sign, with an exponent from low to high."""
    exponent = np.floor(low + random.random(shape) * (high + 1 - low)).astype(np.int32)
    return np.asarray(np.ldexp((1 + random.random(shape) * 0.99) * _signs(random, shape), exponent))


def _crossed(landmarks: Array, shape: Shape, position: int, operands: int) -> Array:
    """Takes the landmarks in turn, so that the operands of one call meet in every pairing that their size allows."""
    count = len(landmarks)
    index = np.arange(math.prod(shape))
    turn = index + (index // count * position if operands > 1 else 0) + index // count**2 * (position // 2)
    return np.asarray(landmarks[turn % count]).reshape(shape)


def _sprinkled(values: Array, first: float, last: float) -> Array:
    """Puts one value near the start and one in the tail. What lies between stays ordinary."""
    flat = values.reshape(-1).copy()
    if flat.size:
        flat[min(2, flat.size - 1)], flat[-1] = first, last
    return flat.reshape(values.shape)


def _integer_extremes(dtype: str, tensor: Tensor) -> Array:
    limits = np.iinfo(dtype)
    # The last three are the first integers that float16, float32 and float64 cannot hold.
    wanted = (limits.min, limits.max, -1, 0, 1, limits.min + 1, limits.max - 1, 2, -7, 2049, 2**24 + 1, 2**53 + 1)
    kept = [value for value in wanted if limits.min <= value <= limits.max]
    return np.array([value for value in kept if value or tensor.domain.kind not in _NEVER_ZERO], dtype=dtype)


def _boundaries(scalars: Sequence[float], operands: int) -> Array:
    """Returns the points at which operators change branch: halves, small integers, and the call's own scalars."""
    own = [sign * value for value in scalars if math.isfinite(value) for sign in (1, -1)]
    usual = [0.5, 1, 2, 3] if operands > 1 else [0.25, 0.5, 1, 1.5, 2, 2.5, 3, 3.5, 4, 5, 6, 8, 20]
    return np.array(list(dict.fromkeys([*own, 0.0, *usual, *(-value for value in usual)])), dtype=np.float64)


def _edge(case: Case, random: Random, tensor: Tensor, position: int, operands: int) -> Array:
    shape, dtype = tensor.shape, case.dtype
    if case.sample.values == "extremes":
        return _crossed(_integer_extremes(dtype, tensor), shape, position, operands)
    if case.sample.values == "ties":
        return np.asarray(np.floor(random.random(shape) * 3))
    bits, lowest, highest = FORMATS[dtype]
    match case.sample.values:
        case "tiny":
            return _powers(random, shape, *((-14, -8) if dtype == "float16" else (-bits - 10, -bits + 4)))
        case "near-underflow":
            return _powers(random, shape, lowest, lowest * 2 // 3)
        case "wide":
            return _powers(random, shape, 1, 6)
        case "real-axis":
            return _powers(random, shape, 1, 9).astype(np.complex128)
        case "huge":
            return _powers(random, shape, 8, highest - 2)
        case "near-overflow":
            # Also either side of where exp overflows.
            limit = math.floor(math.log(FORMATS[dtype].largest) * 8) / 8
            turning = _crossed(np.array([limit - 0.5, limit + 0.5, 0.5 - limit, -0.5 - limit]), shape, position, 1)
            return np.where(random.random(shape) < 0.25, turning, _powers(random, shape, highest - 1, highest))
        case "special":
            landmarks = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 1.0, -1.0, 0.5, -2.5])
            return _crossed(landmarks, shape, position, operands)
        case "boundaries":
            given = (case.sample.args, case.sample.kwargs)
            arguments = [leaf.value if type(leaf) is Scalar else leaf for leaf in leaves(given)]
            scalars = [float(value) for value in arguments if type(value) in (int, float)]
            return _crossed(_boundaries(scalars, operands), shape, position, operands)
        case "halfway":
            # Exactly between two neighbours in float16 or in bfloat16.
            steps = np.floor(random.random(shape) * 128) + 0.5
            return np.asarray(1 + steps * np.where(random.random(shape) < 0.5, 2.0**-10, 2.0**-7))
        case "zeros":
            return np.zeros(shape)
    values = ordinary(random, tensor, dtype)
    match case.sample.values:
        case "large":
            return values * 200
        case "sum-overflows":
            return np.asarray((1.5 + values / 8) * 2.0 ** (highest - 1))
        case "squares-overflow":
            return np.asarray(values * 2.0 ** (highest * 5 // 8))
        case "large-mean":
            return values + (1000 if bits > 10 else 100)
        case "nan":
            return _sprinkled(values, np.nan, np.nan)
        case "inf":
            return _sprinkled(values, np.inf, -np.inf)
        case "masked":
            return _sprinkled(values, -np.inf, -np.inf)
    raise ValueError(f"{case.operator.name}: there are no edge values named {case.sample.values!r}")


def _off_the_real_axis(values: Array) -> Array:
    """Makes complex numbers that are in turn real, off both axes, and imaginary."""
    parts, turn = values.reshape(-1), np.arange(values.size) % 3
    numbers = np.where(turn == 2, 0, parts).astype(np.complex128)
    numbers.imag = np.where(turn == 0, 0, parts[::-1])
    return numbers.reshape(values.shape)


def expanded_position(tensors: Sequence[Tensor]) -> int | None:
    """Returns the index of the tensor that the `expanded` layout applies to."""
    able = [index for index, tensor in enumerate(tensors) if tensor.varies and tensor.shape and tensor.shape[0] > 1]
    return able[-1] if able else None


def inputs(case: Case) -> list[Array]:
    """Returns the stored form of each tensor argument."""
    random = generator(case.seed)
    tensors = case.sample.tensors()
    varied = [index for index, tensor in enumerate(tensors) if tensor.varies] if case.sample.values else []
    if not case.operator.elementwise:
        varied = varied[:1]
    expanded = expanded_position(tensors) if case.layout is Layout.EXPANDED else None
    stored: list[Array] = []
    for index, tensor in enumerate(tensors):
        dtype = tensor.dtype or case.dtype
        if index in varied:
            values = _edge(case, random, tensor, varied.index(index), len(varied))
            if dtype.startswith("complex") and not np.iscomplexobj(values):
                values = _off_the_real_axis(values)
        else:
            values = ordinary(random, tensor, dtype)
        if index == expanded:
            values = np.broadcast_to(values[:1], values.shape)
        elif tensor.strides and 0 in tensor.strides:
            kept = tuple(slice(None if stride else 1) for stride in tensor.strides)
            values = np.broadcast_to(values[kept], values.shape)
        stored.append(encode(values, dtype))
        if tensor.alias_of is not None:
            stored[-1] = stored[tensor.alias_of].reshape(-1)[: values.size].reshape(values.shape).copy()
    return stored


def grad_outputs(case: Case, outputs: Sequence[tuple[Shape, str]]) -> list[Array]:
    """Returns the stored form of each output's grad_output, or of each input's tangent."""
    random = generator(case.seed + GRAD_OUTPUT_SEED)
    return [encode(ordinary(random, Tensor(shape), dtype), dtype) for shape, dtype in outputs]
