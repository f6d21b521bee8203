"""The C functions that the emulator answers in Python, with their parameters."""

import functools
from pathlib import Path
from typing import NamedTuple

PLANNER = "GetWorkspaceSize"
# The other kinds, pointers among them, travel as 64-bit integers.
C_TYPES = {"double": "double", "float": "float", "bool": "_Bool", "int32": "int", "int8": "signed char", "dtype": "int"}
# The functions that describe a kernel's arguments, and those that run a legacy operator.
_RUNTIME = """
npucompat_forget handles:address count:int64
aclCreateTensor shape:address rank:int64 dtype:int32 strides:address offset:int64 format:int32 stored:address n:int64 data:address
aclCreateScalar value:address dtype:int32
aclCreateIntArray values:address count:int64
aclCreateFloatArray values:address count:int64
aclCreateBoolArray values:address count:int64
aclCreateTensorList handles:address count:int64
aclCreateScalarList handles:address count:int64
aclGetViewShape tensor:tensor shape:address rank:address
aclnnNpuFormatCastCalculateSizeAndFormat tensor:tensor format:int32 dtype:dtype shape:address rank:address chosen:address
aclCreateTensorDesc dtype:int32 rank:int32 shape:address format:int32
aclSetTensorFormat tensor:tensor format:int32
aclSetTensorShape tensor:tensor rank:int32 shape:address
aclGetTensorDescNumDims tensor:tensor
aclGetTensorDescType tensor:tensor
aclGetTensorDescFormat tensor:tensor
aclGetTensorDescDimV2 tensor:tensor dim:int64 size:address
aclCreateDataBuffer data:address size:int64
aclopCreateAttr
aclopSetAttrBool attributes:attributes name:text value:bool
aclopSetAttrInt attributes:attributes name:text value:int64
aclopSetAttrFloat attributes:attributes name:text value:float
aclopSetAttrString attributes:attributes name:text value:text
aclopSetAttrDataType attributes:attributes name:text value:dtype
aclopSetAttrListBool attributes:attributes name:text count:int32 values:address
aclopSetAttrListInt attributes:attributes name:text count:int32 values:address
aclopSetAttrListFloat attributes:attributes name:text count:int32 values:address
aclopSetAttrListListInt attributes:attributes name:text count:int32 lengths:address lists:address
aclopCompileAndExecute name:text n:int32 inputs:address data:address m:int32 outputs:address to:address attributes:attributes
aclopCompileAndExecuteV2 name:text n:int32 inputs:address data:address m:int32 outputs:address to:address attributes:attributes
"""  # noqa: E501


class Parameter(NamedTuple):
    name: str
    kind: str


Signatures = dict[str, tuple[Parameter, ...]]


def _parsed(text: str) -> Signatures:
    lines = (line.split() for line in text.strip().splitlines())
    return {name: tuple(Parameter(*word.split(":")) for word in words) for name, *words in lines}


RUNTIME = _parsed(_RUNTIME)


@functools.cache
def kernel_signatures() -> Signatures:
    """Of each kernel's planner, without its last two parameters. tools/derive_signatures.py writes the file."""
    return _parsed(Path(__file__).with_name("signatures.txt").read_text())
