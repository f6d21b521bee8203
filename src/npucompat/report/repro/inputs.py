"""Writes a case's input tensors as short Python source that gives the very same bytes."""

import base64
import functools
import math
import zlib
from types import CodeType

import numpy as np
from msgspec.structs import replace

from npucompat.model.traits import DTYPE_GAP, Argument
from npucompat.plan.traits import arguments_of
from npucompat.suite.cases import Case, Sample
from npucompat.suite.dtypes import Array, decode, encode
from npucompat.suite.values import seed_number

_MOST_LITERALS = 300


def _literal(values: Array) -> str:
    return repr(values.reshape(-1).tolist()).replace("nanj", "nan * 1j").replace("infj", "inf * 1j")


@functools.cache
def _usual_ways(uniform: str) -> dict[str, CodeType]:
    texts = uniform, f"{uniform} + 1000", f"{uniform} + 100", f"{uniform} * 200", f"np.floor{uniform}"
    return {way: compile(way, "", "eval") for way in (*texts, f"np.trunc({uniform} * 4)", "draws < 0.5")}


def _recipe(case: Case, index: int, stored: Array, dtype: str) -> str:
    """Returns an expression that draws the very values again, if one of the usual ways does."""
    tensors, seed = case.sample.tensors(), seed_number(case.seed)
    low, high = tensors[index].domain.low, tensors[index].domain.high
    ways = _usual_ways(f"({low} + draws * {high - low})")
    # The earlier tensors have used up some of the generator's numbers.
    skips = {0}
    for other in tensors[:index][:6]:
        skips = {skip + times * math.prod(other.shape) for skip in skips for times in (0, 1, 2)}
    for skip in sorted(skips):
        names = {"np": np, "draws": np.random.Generator(np.random.PCG64(seed).advance(skip)).random(stored.size)}
        for way, code in ways.items():
            # The code is made of this module's own text and of numbers.
            if encode(eval(code, names), dtype).tobytes() == stored.tobytes():
                advance = f".advance({skip})" if skip else ""
                draws = f"np.random.Generator(np.random.PCG64({seed}){advance}).random({stored.size})"
                return way.replace("draws", draws)
    return ""


def values_source(case: Case, index: int, stored: Array, dtype: str) -> str:
    """Returns an expression for the values in row-major order, as a list or a numpy array."""
    values = decode(stored, dtype).reshape(-1)
    starts = values[1 : min(values.size // 2, _MOST_LITERALS) + 1]
    for period in np.flatnonzero((starts == values[:1]) | (starts != starts)) + 1:
        if values.size > 8 and np.resize(values[:period], values.size).tobytes() == values.tobytes():
            return f"np.resize({_literal(values[:period])}, {values.size})"
    if values.size > 8 and (recipe := _recipe(case, index, stored, dtype)):
        return recipe
    if values.size <= _MOST_LITERALS:
        return _literal(values)
    narrow = values.astype(np.float32) if dtype == "bfloat16" else stored
    packed = base64.b64encode(zlib.compress(narrow.tobytes())).decode()
    return f"np.frombuffer(zlib.decompress(base64.b64decode({packed!r})), {narrow.dtype.name!r})"


def script_arguments(case: Case, sample: Sample, prefix: str = "x") -> tuple[Argument, ...]:
    """The script has each input on the device, on the CPU and as an array, each under its own prefix."""
    names = [f"{prefix}{index}" for index in range(len(sample.tensors()))]
    arguments = arguments_of(sample, names, "device" if prefix == "x" else '"cpu"')
    return tuple(replace(one, source=one.source.replace(DTYPE_GAP, case.dtype)) for one in arguments)
