"""Takes the program's data out of its calls: text, indices, exact ranges, and the numbers that it computes with.

Sizes and options stay. The numbers that one source line passes in one place are treated like the contents of one
tensor: all its calls get the same rounded number, so neither a single value nor their order can be read.
"""

import decimal
import functools
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from npucompat.suite import catalogue
from npucompat.suite.arguments.choices import STRINGS
from npucompat.suite.cases import leaves
from npucompat.workload.allowed import UNKNOWN, operator_of
from npucompat.workload.format import RecordedCall, tensors_in

# These words choose an operator's behaviour, a device or an attention layout. Other text may be a path or a name.
_OPTION = re.compile(
    r"none|mean|elementwise_mean|batchmean|sum|prod|max|amax|amin|add|multiply|trunc|floor|tanh|same|valid"
    r"|constant|reflect|replicate|circular|zeros|border|reflection|nearest(-exact)?|(bi|tri)?linear|bicubic|lanczos|area"
    r"|lower|higher|midpoint|left|right|ij|xy|forward|backward|ortho|fro|nuc|-?inf|reduced|complete|r|[LUlu]"
    r"|gesvd[ja]?|gels[dsy]?|half|interleave|(cpu|cuda|npu)(:\d+)?|[BDHNST_]*"
    r"|fan_in|fan_out|sigmoid|(leaky_)?relu|selu|conv(_transpose)?[123]d"
)
_EQUATION = re.compile(r"[A-Za-z,.> -]*")
# The numbers that these operators take are sizes and options, unless _PARAMETERS names the operator.
_FAMILIES_WITH_OPTIONS = frozenset({
    "activations", "attention", "casts", "convolution", "elementwise", "factories", "fft", "indexing", "internals",
    "interpolation", "linalg", "losses", "matmul", "normalisation", "optimisers", "pooling", "random", "recurrent",
    "reductions", "scans", "shapes", "softmax", "sorting", "vendor",
})  # fmt: skip
_OTHERS_WITH_OPTIONS = frozenset({"interpolate", "_fused_adam", "_fused_adamw", "_fused_sgd", "_foreach_norm"})
# For every other operator, a number is data unless its parameter has one of these names.
_OPTION_NAMES = frozenset({
    "alpha", "atol", "axis", "base", "bins", "device", "dim", "dims", "length", "pad", "rtol", "size", "step", "steps",
})  # fmt: skip
# These are the names of the first positional parameters, as far as they matter here.
_PARAMETERS = {
    **dict.fromkeys(("scatter", "scatter_add", "scatter_reduce", "index_add", "index_copy", "index_fill"), "input dim"),
    **dict.fromkeys(("full_like", "nan_to_num", "threshold", "searchsorted", "bucketize"), "input"),
    **dict.fromkeys(("ilshift", "irshift", "ior", "tril", "triu"), "input"),
    **dict.fromkeys(("trapezoid", "trapz", "cumulative_trapezoid", "gradient", "nonzero_static"), "input"),
    **dict.fromkeys(("as_strided", "as_strided_copy", "as_strided_scatter", "_masked_scale"), "input"),
    **dict.fromkeys(("histogram", "histogramdd"), "input bins"),
    **dict.fromkeys(("index", "setitem"), "input indices"),
    **dict.fromkeys(("arange", "range"), "start end step"),
    **dict.fromkeys(("linspace", "logspace"), "from to steps base"),
    "full": "size", "new_full": "input size", "pad": "input pad", "roll": "input shifts dims", "histc": "input bins",
    "isclose": "input other rtol atol", "select": "input dim index", "narrow": "input dim start length",
    "narrow_copy": "input dim start length", "constant_pad_nd": "input pad", "allclose": "input other rtol atol",
    "index_reduce": "input dim", "segment_reduce": "input", "scalar_tensor": "s",
    "select_scatter": "input src dim index", "slice_scatter": "input src dim start end step",
}  # fmt: skip
# The range of a tensor with no more elements than this says much about each of them.
_FEW_ELEMENTS = 8
# A slot is a list or a dictionary, and a key of it.
_Slot = tuple[Any, Any]


def _slots(holder: Any, key: Any) -> Iterator[_Slot]:
    """Yields where each number and each text of an argument stands."""
    value = holder[key]
    if isinstance(value, dict):
        for inner in value.keys() & {"list", "slice"}:
            yield from _slots(value, inner)
    elif isinstance(value, list):
        for index in range(len(value)):
            yield from _slots(value, index)
    elif value is not None:
        yield holder, key


def _rounded(number: float, digits: int, direction: str) -> Any:
    return type(number)(decimal.Context(prec=digits, rounding=direction).create_decimal(repr(number + 0)))


def _coarse(dtype: str, low: float, high: float, digits: int) -> list[float]:
    """Rounds a range. Integers go inwards to a power of two, so that an index that was valid stays valid."""
    if "int" in dtype or dtype == "bool":
        low, high = ((1 << abs(int(end)).bit_length() >> 1) * (1 if end > 0 else -1) for end in (low, high))
        return [min(low, 1), high]
    low, high = (float(min(max(end, -1e300), 1e300)) for end in (low, high))
    return [_rounded(low, digits, decimal.ROUND_FLOOR), _rounded(high, digits, decimal.ROUND_CEILING)]


@functools.cache
def _declared_options() -> frozenset[str]:
    samples = (sample for operator in catalogue.operators().values() for sample in operator.samples)
    arguments = [(sample.args, sample.kwargs) for sample in samples]
    return frozenset(leaf for leaf in leaves((arguments, STRINGS)) if type(leaf) is str)


def why_not_kept(call: RecordedCall) -> str:
    """Tells why a call cannot stand in a workload without its data. The answer is empty if it can."""
    text = _EQUATION if call.op.endswith(".einsum") else _OPTION
    for holder, key in _slots([[*call.args, *call.kwargs.values()]], 0):
        value = holder[key]
        # Nothing says which arguments of an unknown operator are options.
        if type(value) in (int, float) and not operator_of(call.op):
            return UNKNOWN
        if isinstance(value, str) and not text.fullmatch(value) and value not in _declared_options():
            return "free text, which is not kept"
    return ""


def _at_the_end(part: dict[str, Any], size: int) -> dict[str, Any]:
    """Moves a slice to the end of its dimension. Its length stays, since that is a size."""
    start, stop, step = part["slice"]
    taken = range(size)[start:stop:step]
    if not taken:
        return {"slice": [0, 0, step]}
    span = taken[-1] - taken[0] + 1
    if start is None:
        return {"slice": [None, None if stop is None else span, step]}
    return {"slice": [-span, None, step]}


def _dimensions_taken(part: Any) -> int:
    if isinstance(part, dict) and "tensor" in part:
        return len(part["tensor"]["shape"]) if part["tensor"]["dtype"] in ("bool", "uint8") else 1
    return int(type(part) is int or (isinstance(part, dict) and "slice" in part))


def _hidden_indices(indices: Any, shape: list[int]) -> Any:
    parts = indices if isinstance(indices, list) else [indices]
    hidden: list[Any] = []
    dimension = 0
    for part in parts:
        if part == {"ellipsis": True}:
            dimension += len(shape) - sum(map(_dimensions_taken, parts))
        if isinstance(part, dict) and "slice" in part:
            hidden.append(_at_the_end(part, shape[dimension]))
        else:
            hidden.append(-1 if type(part) is int else part)
        dimension += _dimensions_taken(part)
    return hidden if isinstance(indices, list) else hidden[0]


def _hidden_positions(op: str, given: dict[Any, Any]) -> dict[str, Any]:
    """Returns new values for the arguments that name a position. They depend on sizes alone, and are always valid."""
    match op, given:
        case "index" | "setitem", {"input": {"tensor": {"shape": shape}}, "indices": indices}:
            return {"indices": _hidden_indices(indices, shape)}
        case "select" | "select_scatter", {"index": int()}:
            return {"index": -1}
        case "narrow" | "narrow_copy", {"start": int(), "length": int(length)}:
            return {"start": -length}
        case "slice_scatter", {"input": {"tensor": {"shape": shape}}}:
            part = {"slice": [given.get("start"), given.get("end"), given.get("step", 1)]}
            start, end, _ = _at_the_end(part, shape[given.get("dim", 0)])["slice"]
            return {"start": start, "end": end}
        case "arange" | "range", {"start": int() | float() as start, "end": int() | float() as end}:
            return {"start": type(start)(0), "end": end - start}
        case "arange", _ if not ("start" in given and "end" in given):
            # A single number is the length.
            return {name: given[name] for name in ("start", "end") if name in given}
    return {}


def _parameters(call: RecordedCall, op: str) -> dict[Any, _Slot]:
    """Returns the arguments that may be data, by their names or else by their positions."""
    known = catalogue.operators().get(op)
    if op not in _PARAMETERS and (op in _OTHERS_WITH_OPTIONS or (known and known.family in _FAMILIES_WITH_OPTIONS)):
        return {}
    names = dict(enumerate(_PARAMETERS.get("new_full" if call.op.endswith(".new_full") else op, "").split()))
    positional = {names.get(position, position): (call.args, position) for position in range(len(call.args))}
    return positional | {name: (call.kwargs, name) for name in call.kwargs}


def hide_numbers(calls: list[RecordedCall]) -> None:
    """Changes the calls of one source line in place."""
    groups: dict[Any, list[_Slot]] = defaultdict(list)
    for call in calls:
        op, _ = operator_of(call.op) or ("", False)
        parameters = _parameters(call, op)
        positions = _hidden_positions(op, {name: holder[key] for name, (holder, key) in parameters.items()})
        dtypes = (str(call.kwargs.get("dtype")), *sorted({tensor["dtype"] for tensor in call.tensors()}))
        for name, (holder, key) in parameters.items():
            if name in positions:
                holder[key] = positions[name]
            elif name not in _OPTION_NAMES:
                for inner, index in _slots(holder, key):
                    if not isinstance(inner[index], str):
                        groups[call.op, name, dtypes, type(inner[index])].append((inner, index))
    for slots in groups.values():
        largest = max((holder[key] for holder, key in slots), key=lambda number: (abs(number), number))
        for holder, key in slots:
            # A number that is rounded towards zero still fits its dtype.
            holder[key] = _rounded(largest, 1, decimal.ROUND_DOWN)


def round_ranges(calls: list[RecordedCall]) -> None:
    """Rounds the ranges in the calls of one source line. Its small tensors in one argument share one range."""
    small: dict[Any, list[dict[str, Any]]] = defaultdict(list)
    for call in calls:
        for name, argument in (*enumerate(call.args), *call.kwargs.items()):
            for tensor in tensors_in(argument):
                tensor["range"] = _coarse(tensor["dtype"], *tensor["range"], digits=2)  # type: ignore[misc]
                if 0 < math.prod(tensor["shape"]) <= _FEW_ELEMENTS:
                    small[call.op, name, tensor["dtype"]].append(tensor)
    for (_, _, dtype), tensors in small.items():
        ranges = [tensor["range"] for tensor in tensors]
        if "int" in dtype:
            # Only the narrowest range is a valid index for each of the calls.
            shared = min(ranges, key=lambda ends: (max(-ends[0] - 1, ends[1]), ends))
        else:
            shared = _coarse(dtype, min(low for low, _ in ranges), max(high for _, high in ranges), digits=1)
        for tensor in tensors:
            tensor["range"] = shared
