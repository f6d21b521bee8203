"""The C functions that the emulator answers in Python, with their parameters."""

import functools
from pathlib import Path
from typing import NamedTuple

# A kernel X is two functions. XGetWorkspaceSize plans it, and X launches it.
PLANNER = "GetWorkspaceSize"
# The other kinds, pointers among them, are declared as `long`.
C_TYPES = {"double": "double", "float": "float", "bool": "_Bool", "int32": "int", "int8": "signed char", "dtype": "int"}
# bridge.py answers these, beside the kernels. Functions that have the same parameters share a line.
_RUNTIME = """
npucompat_copy target:address room:int64 source:address size:int64 kind:int32
aclrtMemcpyAsync,aclrtMemcpyAsyncWithCondition target:address room:int64 source:address size:int64 kind:int32 stream:address
aclrtMemset target:address room:int64 value:int32 size:int64
aclrtMemsetAsync target:address room:int64 value:int32 size:int64 stream:address
aclGetViewShape tensor:tensor shape:address rank:address
aclnnNpuFormatCastCalculateSizeAndFormat tensor:tensor format:int32 dtype:dtype shape:address rank:address chosen:address
aclopCreateAttr
aclopDestroyAttr attributes:address
aclopSetAttrBool attributes:attributes name:text value:bool
aclopSetAttrInt attributes:attributes name:text value:int64
aclopSetAttrFloat attributes:attributes name:text value:float
aclopSetAttrString attributes:attributes name:text value:text
aclopSetAttrDataType attributes:attributes name:text value:dtype
aclopSetAttrListBool,aclopSetAttrListInt,aclopSetAttrListFloat attributes:attributes name:text count:int32 values:address
aclopSetAttrListListInt attributes:attributes name:text count:int32 lengths:address lists:address
aclopCompileAndExecute,aclopCompileAndExecuteV2 name:text n:int32 inputs:address data:address m:int32 outputs:address to:address attributes:attributes engine:int32 flags:int32 path:address stream:address
npucompat_wait name:text stream:address event:int64
npucompat_query_stream stream:address is_unfinished:address
npucompat_call_host_function stream:address function:address argument:address
npucompat_record_event event:int64 stream:address is_captured:address
npucompat_wait_for_event stream:address event:int64 was_recorded:bool
npucompat_query_event event:int64 has_happened:address
aclrtValueWait,aclrtValueWrite address:address value:int64 flags:int32 stream:address
aclmdlRICaptureBegin stream:address mode:int32
aclmdlRICaptureEnd,aclmdlRICaptureTaskGrpEnd stream:address result:address
aclmdlRICaptureTaskGrpBegin,aclmdlRICaptureTaskUpdateEnd stream:address
aclmdlRICaptureTaskUpdateBegin stream:address group:address
aclmdlRICaptureThreadExchangeMode mode:address
aclmdlRIExecuteAsync graph:address stream:address
npucompat_capture_info stream:address status:address graph:address
npucompat_destroy_graph graph:address
"""  # noqa: E501
# hccl/calls.py answers these. Each collective also gets its communicator and its stream.
_COLLECTIVES = """
HcclAllReduce,HcclReduceScatter source:address target:address count:int64 dtype:int32 op:int32
HcclReduce source:address target:address count:int64 dtype:int32 op:int32 root:int32
HcclReduceScatterV source:address counts:address offsets:address target:address count:int64 dtype:int32 op:int32
HcclBroadcast,HcclSend,HcclRecv buffer:address count:int64 dtype:int32 rank:int32
HcclScatter source:address target:address count:int64 dtype:int32 root:int32
HcclAllGather source:address target:address count:int64 dtype:int32
HcclAllGatherV source:address count:int64 target:address counts:address offsets:address dtype:int32
HcclAlltoAll source:address count:int64 dtype:int32 target:address to_count:int64 to_dtype:int32
HcclAlltoAllV source:address counts:address offsets:address dtype:int32 target:address to_counts:address to_offsets:address to_dtype:int32
HcclBatchSendRecv items:address count:int32
"""  # noqa: E501
_COMMUNICATORS = """
HcclGroupStart,HcclGroupEnd,aclrtSetOpWaitTimeout
HcclGetRootInfo root_info:address
npucompat_join communicator:address root_info:address ranks:int32 rank:int32 card:int32
npucompat_join_part communicator:address parent:address id:int64 ranks:int32 rank:int32 card:int32
npucompat_leave communicator:address
npucompat_finish stream:address before:int64
"""


class Parameter(NamedTuple):
    name: str
    kind: str


Signatures = dict[str, tuple[Parameter, ...]]


def _parsed(text: str) -> Signatures:
    signatures: Signatures = {}
    for names, *words in map(str.split, text.strip().splitlines()):
        signatures |= dict.fromkeys(names.split(","), tuple(Parameter(*word.split(":")) for word in words))
    return signatures


_ON_STREAM = Parameter("communicator", "address"), Parameter("stream", "address")
RUNTIME = _parsed(_RUNTIME) | _parsed(_COMMUNICATORS)
RUNTIME |= {name: (*parameters, *_ON_STREAM) for name, parameters in _parsed(_COLLECTIVES).items()}


@functools.cache
def kernel_signatures() -> Signatures:
    """Returns the parameters of each kernel, from the file that tools/derive_signatures.py writes."""
    return _parsed(Path(__file__).with_name("signatures.txt").read_text())


def kinds_of(function: str) -> list[str]:
    """Returns the kinds of the arguments that the library hands to Python."""
    if function in RUNTIME:
        return [one.kind for one in RUNTIME[function]]
    if not function.endswith(PLANNER):
        # A launch gets its workspace, the size of that, its plan and its stream.
        return ["address"] * 4
    parameters = kernel_signatures().get(function.removesuffix(PLANNER))
    # A planner ends with the addresses for the workspace's size and for the plan.
    return [*(one.kind for one in parameters), "address", "address"] if parameters else []


def code_of(kind: str) -> str:
    """Each argument travels as a double or as a 64-bit integer. The codes are those of `struct`."""
    return "d" if kind in ("float", "double") else "q"
