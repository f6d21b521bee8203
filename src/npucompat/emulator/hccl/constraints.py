"""Tells which dtypes and reductions HCCL refuses on a chip. The facts are from the API reference in hicann/hccl."""

from npucompat.model.chips import package_family

SOURCE = "CANN 9.1.0's reference of HCCL"
_COMMON = frozenset(("int8", "int16", "int32", "float16", "float32"))
_REDUCED = {
    "910": _COMMON - {"int16"} | {"int64"},
    "310p": _COMMON,
    "910b": _COMMON | {"int64", "bfloat16"},
    "A3": _COMMON | {"int64", "bfloat16"},
    "950": _COMMON | {"int64", "bfloat16", "uint64", "float64"},
}
_REDUCED_UNEVENLY = _REDUCED | {"310p": _COMMON - {"int8", "int32"}, "910b": _REDUCED["910b"] - {"int64"}}
_REDUCED_UNEVENLY["950"] = _REDUCED["A3"]
_ONLY_MOVED = frozenset(("int64", "uint8", "uint16", "uint32", "uint64", "float64"))
_MOVED = {family: dtypes | _COMMON | _ONLY_MOVED for family, dtypes in _REDUCED.items()}
_MOVED["950"] |= {"hifloat8", "float8_e4m3fn", "float8_e5m2", "float8_e8m0"}
_MISSING = {
    "910": ("HcclAllGatherV", "HcclReduceScatterV"),
    "310p": ("HcclBroadcast", "HcclReduce", "HcclScatter", "HcclSend", "HcclRecv", "HcclBatchSendRecv"),
}


def _reductions(function: str, dtype: str, family: str) -> tuple[str, ...]:
    is_uneven = function == "HcclReduceScatterV"
    if family == "310p" and (is_uneven or dtype == "int16"):
        return ("sum",)
    if dtype in ("int16", "bfloat16") or (is_uneven and family != "950"):
        return ("sum", "max", "min")
    return ("sum", "prod", "max", "min")


def refusal(function: str, dtype: str, reduction: str, ranks: int, soc: str) -> str:
    """Returns what HCCL has against the call, if anything."""
    family = package_family(soc)
    if family not in _MOVED:
        raise NotImplementedError(f"HCCL's reference does not name the {soc}")
    # The reference does not say that a group of one rank is refused too.
    if ranks > 1 and function in _MISSING.get(family, ()):
        return "this chip does not support it"
    dtypes = (_REDUCED_UNEVENLY if function == "HcclReduceScatterV" else _REDUCED) if reduction else _MOVED
    if dtype not in dtypes[family]:
        return f"{dtype} is not supported, only {', '.join(sorted(dtypes[family]))}"
    if reduction and reduction not in (allowed := _reductions(function, dtype, family)):
        return f"{reduction} of {dtype} is not supported, only {', '.join(allowed)}"
    return ""
