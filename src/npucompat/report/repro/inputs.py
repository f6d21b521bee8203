"""Writes a case's input tensors as short Python source that gives the very same bytes."""

import base64
import zlib
from collections.abc import Iterator, Sequence

import numpy as np

from npucompat.suite.cases import Case, Tensor
from npucompat.suite.dtypes import Array, decode, encode
from npucompat.suite.values import seed_number

_MOST_LITERALS = 300


def _literal(values: Array) -> str:
    return repr(values.reshape(-1).tolist()).replace("nanj", "nan * 1j").replace("infj", "inf * 1j")


def _recipes(case: Case, tensor: Tensor, earlier: Sequence[Tensor]) -> Iterator[str]:
    """Yields expressions that may give the values. The caller tries them."""
    low, high, size = tensor.domain.low, tensor.domain.high, int(np.prod(tensor.shape))
    skips = {0}
    for other in earlier[:6]:
        skips = {skip + times * int(np.prod(other.shape)) for skip in skips for times in (0, 1, 2)}
    for skip in sorted(skips):
        draws = f"np.random.Generator(np.random.PCG64({seed_number(case.seed)}).advance({skip})).random({size})"
        uniform = f"({low} + {draws} * {high - low})"
        yield from (
            uniform,
            f"{uniform} + 1000",
            f"{uniform} + 100",
            f"{uniform} * 200",
            f"np.floor{uniform}",
            f"np.trunc({uniform} * 4)",
            f"{draws} < 0.5",
        )


def values_source(case: Case, index: int, stored: Array, dtype: str) -> str:
    """Returns an expression for the values in row-major order, as a list or a numpy array."""
    values = decode(stored, dtype).reshape(-1)
    starts = values[1 : min(values.size // 2, _MOST_LITERALS) + 1]
    for period in np.flatnonzero((starts == values[:1]) | (starts != starts)) + 1:
        if values.size > 8 and np.resize(values[:period], values.size).tobytes() == values.tobytes():
            return f"np.resize({_literal(values[:period])}, {values.size})"
    if values.size > 8:
        tensors = case.sample.tensors()
        for recipe in _recipes(case, tensors[index], tensors[:index]):
            # The recipe is made of this module's own text and of numbers.
            if encode(eval(recipe, {"np": np}), dtype).tobytes() == stored.tobytes():
                return recipe
    if values.size <= _MOST_LITERALS:
        return _literal(values)
    narrow = values.astype(np.float32) if dtype == "bfloat16" else stored
    packed = base64.b64encode(zlib.compress(narrow.tobytes())).decode()
    return f"np.frombuffer(zlib.decompress(base64.b64decode({packed!r})), {narrow.dtype.name!r})"
