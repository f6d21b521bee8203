"""Defines the variables that describe a call of a kernel, and CANN's names and numbers for their states."""

import re
from collections.abc import Sequence

from ..parsing.program import Variable
from .diagrams import Choice, Value, choice
from .memory import Memory
from .vague import POSITIVE, UNKNOWN
from .values import Argument, Shape

# Each family's SocVersion and NpuArch.
CHIPS = {
    "910b": ("ASCEND910B", 2201), "A3": ("ASCEND910_93", 2201), "310p": ("ASCEND310P", 2002),
    "910": ("ASCEND910", 1001), "310b": ("ASCEND310B", 3002), "950": ("ASCEND910_95", 3510),
}  # fmt: skip
# The data's name, then torch's and CANN's.
DTYPES = {
    "f32": ("float32", "FLOAT"), "f16": ("float16", "FLOAT16"), "bf16": ("bfloat16", "BF16"),
    "f64": ("float64", "DOUBLE"), "i8": ("int8", "INT8"), "i16": ("int16", "INT16"), "i32": ("int32", "INT32"),
    "i64": ("int64", "INT64"), "u8": ("uint8", "UINT8"), "u16": ("uint16", "UINT16"), "u32": ("uint32", "UINT32"),
    "u64": ("uint64", "UINT64"), "bool": ("bool", "BOOL"), "c32": ("complex32", "COMPLEX32"),
    "c64": ("complex64", "COMPLEX64"), "c128": ("complex128", "COMPLEX128"),
}  # fmt: skip
# ge::DataType and ge::Format are declared outside the operator libraries.
_DTYPE_ORDER = """FLOAT FLOAT16 INT8 INT32 UINT8 - INT16 UINT16 UINT32 INT64 UINT64 DOUBLE BOOL STRING DUAL_SUB_INT8
DUAL_SUB_UINT8 COMPLEX64 COMPLEX128 QINT8 QINT16 QINT32 QUINT8 QUINT16 RESOURCE STRING_REF DUAL VARIANT BF16 UNDEFINED
INT4 UINT1 INT2 UINT2 COMPLEX32 HIFLOAT8 FLOAT8_E5M2 FLOAT8_E4M3FN FLOAT8_E8M0 FLOAT6_E3M2 FLOAT6_E2M3 FLOAT4_E2M1
FLOAT4_E1M2 HIFLOAT4 MAX"""
_FORMATS = {
    "NCHW": 0, "NHWC": 1, "ND": 2, "NC1HWC0": 3, "FRACTAL_Z": 4, "NC1HWC0_C04": 12, "HWCN": 16, "NDHWC": 27,
    "FRACTAL_NZ": 29, "NCDHW": 30, "NDC1HWC0": 32, "FRACTAL_Z_3D": 33, "NC": 35, "NCL": 47,
}  # fmt: skip
_CONSTANTS = {
    **{f"DT_{name}": number for number, name in enumerate(_DTYPE_ORDER.split())},
    **{f"FORMAT_{name}": number for name, number in _FORMATS.items()},
    "ACLNN_SUCCESS": 0,
    "ACL_SUCCESS": 0,
}
PRIVATE_FORMATS = (3, 4, 29, 32, 33)
RANKS = range(10)
# The states of an argument's dtype. The last is a null pointer.
ABSENT = "none"
STATES = (*DTYPES, ABSENT)
_HAVE_DTYPES = ("aclTensor", "aclTensorList", "aclScalar", "aclDataType", "DataType")

# torch_npu passes these empty in ordinary calls.
PLACEHOLDERS = (
    "saveMean", "saveInvstd", "softmaxOutOut", "softmaxInOptional", "softmaxLse", "dpseOut", "dqRopeOut", "dkRopeOut",
    "dsinkOut",
)  # fmt: skip

# The variables, in the diagrams' order. The last three are followed by one for each argument.
# FILLED is 1 where no tensor is empty, placeholders aside, and 0 where that is not known.
CHIP, FILLED, WATCHED, DTYPE, RANK, FORMAT, END = 0, 1, 2, 100, 200, 300, 400


def constant(name: str) -> Value | None:
    if name.startswith("ACLNN_ERR_"):
        return POSITIVE
    if re.fullmatch(r"DAV_\d+", name):
        return int(name[4:])
    return _CONSTANTS.get(name)


def dtype_number(short: str) -> Value:
    return constant(f"DT_{DTYPES[short][1]}")


def are_layouts(*values: Value) -> bool:
    """Returns whether each value depends on a rank or a format alone."""
    return all(isinstance(value, Choice) and RANK <= value.variable < END for value in values)


class Call:
    """A Call stands for any call of one kernel whose dtypes are all among DTYPES."""

    # So many turns of a loop are evaluated one by one, before one turn stands for the rest.
    exact_turns = 1

    def __init__(self, parameters: Sequence[Variable]) -> None:
        self.names = [parameter.name for parameter in parameters]
        self.types = [p.type.rpartition("::")[2] if len(p.layers) <= 2 else "" for p in parameters]
        self.typed = [position for position, kind in enumerate(self.types) if kind in _HAVE_DTYPES]

    def argument(self, position: int) -> Value:
        if position not in self.typed:
            return UNKNOWN
        if self.types[position].endswith("DataType"):
            return self.dtype(position)
        given = Argument(position, self.types[position] == "aclTensorList")
        return choice(DTYPE + position, [0 if state == ABSENT else given for state in STATES])

    def float_literal(self, text: str) -> Value:
        return UNKNOWN

    def run_operator(self, name: str, arguments: Sequence[Value], memory: Memory) -> Value:
        """Returns the result of one of the operators that a kernel is made of, which are not followed."""
        return UNKNOWN

    def status(self, returned: Value, memory: Memory) -> Value:
        """Returns what counts as the status of a function that returns one."""
        return returned

    def dtype(self, position: int) -> Value:
        numbers = [dtype_number(s) if s in DTYPES else UNKNOWN for s in STATES]
        return choice(DTYPE + position, numbers)

    def ask(self, subject: Argument | Shape, method: str) -> Value:
        if isinstance(subject, Argument) and subject.is_list:
            return POSITIVE if method == "Size" else UNKNOWN
        if method in ("IsEmpty", "GetShapeSize", "Numel") and self.names[subject.position] in PLACEHOLDERS:
            return UNKNOWN
        match method:
            case "GetDataType":
                return self.dtype(subject.position)
            case "GetViewShape":
                return Shape(subject.position)
            case "GetDimNum":
                return choice(RANK + subject.position, RANKS)
            case "GetStorageFormat" | "GetViewFormat":
                return choice(FORMAT + subject.position, (*PRIVATE_FORMATS, UNKNOWN))
            case "IsEmpty":
                return choice(FILLED, (UNKNOWN, False))
            case "GetShapeSize" | "Numel":
                return choice(FILLED, (UNKNOWN, POSITIVE))
        return UNKNOWN
