"""Gives the arguments of a recorded fused call the structure that its operator needs, which a range does not keep."""

import inspect
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from msgspec.structs import replace

from npucompat.suite.cases import Domain, Operator, Sample, Tensor
from npucompat.suite.operators.fused_shared import PACKED_SCALES


def _listed(numbers: Iterable[Any]) -> Domain:
    return Domain("literal", items=tuple(map(int, numbers)))


def _groups(count: int, rows: int, as_ends: bool) -> Domain:
    """Splits the rows into groups whose sizes differ."""
    ends = rows * np.arange(count + 1) ** 2 // max(count, 1) ** 2
    return _listed(ends[1:] if as_ends else np.diff(ends))


def _domain(name: str, tensor: Tensor, given: dict[str, Any]) -> Domain:
    count, high = math.prod(tensor.shape), int(tensor.domain.high)
    match name, given:
        case "atten_mask", _:
            # Some operators are causal by default, and a square mask usually is.
            causal = given.get("sparse_mode", 0) > 1 or tensor.shape[-2:-1] == tensor.shape[-1:]
            if causal or 0 in (given.get("next_tokens"), given.get("next_tockens")):
                return Domain("future")
            # Every query sees the first key.
            return _listed(key % period == 1 for period in (2, 3) for key in range(tensor.shape[-1]))
        case "group_list", {"x": [Tensor() as x]}:
            return _groups(count, x.shape[1 if given.get("group_type") == 2 else 0], not given.get("group_list_type"))
        case "group_list", {"x": [*xs]}:
            counts = [x.shape[0] for x in xs]
            return _listed(counts if given.get("group_list_type") else np.cumsum(counts))
        case "offs", {"mat_a": Tensor() as left, "mat_b": Tensor() as right}:
            # These groups may also split columns, which must start at multiples of 16 bytes.
            length = right.shape[-1] if len(left.shape) == 3 else left.shape[len(right.shape) == 2]
            ends = _groups(count, length, True).items
            return _listed(ends if len(right.shape) == 3 else (end - end % 8 for end in ends))
        case "group_index", {"x": Tensor() as x} | {"input": Tensor() as x}:
            return _groups(count, math.prod(x.shape[:-1]), True)
        case "seq_lens", {"key": Tensor() as key}:
            return _listed(np.diff(key.shape[0] * np.arange(count + 1) // count))
        case "sorted_indices" | "expanded_src_to_dst_row", _:
            return Domain("permutation", 0, count)
        case "block_table" | "block_tables", _:
            # A negative id only pads a row.
            return replace(tensor.domain, low=max(tensor.domain.low, 0), high=max(high, 1))
        case "slot_mapping" | "index", _:
            return Domain("permutation", 0, max(high, tensor.shape[-1]))
        case "scale", _ if tensor.dtype == "int64":
            return PACKED_SCALES
        case "offset", {"x1": _}:
            # This is the zero point of a quantised result.
            return replace(tensor.domain, kind="whole")
        case "row_idx", _:
            return _listed(np.arange(count).reshape(tensor.shape[::-1]).T.flat)
        case "sorted_expert_for_source_row", _:
            return _listed(np.arange(count) * high // count)
        case "indices", {"input": Tensor() as target, "updates": _}:
            sizes, rows = target.shape[: tensor.shape[-1]], math.prod(tensor.shape[:-1])
            return _listed(np.stack(np.unravel_index(np.arange(rows) * math.prod(sizes) // rows, sizes), -1).flat)
    return tensor.domain


def _by_name(operator: Operator, sample: Sample) -> dict[str, Any]:
    assert operator.reference
    return dict(zip(inspect.signature(operator.reference).parameters, sample.args, strict=False)) | sample.kwargs


def with_structure(operator: Operator, sample: Sample) -> Sample | None:
    """Returns None if the inputs must agree with each other in their values, or are not those of this operator."""
    given, declared = _by_name(operator, sample), _by_name(operator, operator.samples[0])
    if "softmax_max" in given:
        return None

    def changed(name: str, argument: Any) -> Any:
        if name == "out":
            # The second is written only if it is asked for, and is otherwise a stub.
            result, logarithms = argument
            asked = given.get("softmax_lse_flag") or given.get("return_softmax_lse")
            return [replace(result, updated=True), replace(logarithms, updated=True) if asked else Tensor((0,))]
        if name == "scale" and type(argument) in (list, tuple):
            return [changed(name, one) for one in argument]
        if type(argument) is not Tensor or 0 in argument.shape:
            return argument
        like = declared[name] if type(declared.get(name)) is Tensor else argument
        domain = like.domain if like.domain.kind == "distinct" else _domain(name, argument, given)
        return replace(argument, domain=domain, updated=like.updated)

    try:
        args = tuple(map(changed, given, sample.args))
        kwargs = {name: changed(name, argument) for name, argument in sample.kwargs.items()}
    except (AttributeError, IndexError, OverflowError, TypeError, ValueError):
        return None
    return replace(sample, args=args + sample.args[len(args) :], kwargs=kwargs)
