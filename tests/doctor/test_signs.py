"""A message for each sign of the table, given as the bare fragment that a report's title would be."""

import pytest

from npucompat.doctor import codes, table
from npucompat.doctor.diagnoses import explain_text
from npucompat.model.records import Asked

STACK = Asked(id="x", torch="2.8.0", torch_npu="2.8.0", cann="8.3.RC1")
# Each line has a message, then => and words of its cause.
MESSAGES = r"""
Torch not compiled with CUDA enabled => asks for a CUDA device
Cannot find option named 'Ascend910B4-1' => does not support this chip
'_OpNamespace' '_C_ascend' object has no attribute 'rope' => extension has no rope
unsupported model type: qwen9, see atb_llm.models => no model of the type qwen9
Available KV cache memory: -0.87 GiB => too little for the model
No module named 'tbe.common.utils' => package tbe, but not all of it
Could not compute stream ID for 0xffff8a on device -1 => has not opened
Failed to infer device type => Ascend plugin
the socversion Ascend910B1 of bin package does not match the current device => built for another chip
camem allocator is not available => without being built
Expandable segments are not compatible with memory pool. => sleep mode
Invalid vllm version 0.1.dev1 found. => development build
fp8 quantization is currently not supported in npu. => for fp8 quantization
There is no available ascend quantizer. => no quantizer
No package metadata was found for flash_attn => only works with CUDA
nms_impl: implementation for device npu:0 not found. => no NPU kernel for nms_impl
Transfer slice failed with status: 103902 => transfer engine
Failed to import vllm_ascend_C:No module named 'vllm_ascend.vllm_ascend_C' => custom kernels are off
It is possible that dataloader's workers are out of shared memory. => /dev/shm
/模型/a.libs/libgomp.so.1: cannot allocate memory in static TLS block => /模型/a.libs/libgomp.so.1 is loaded
cannot allocate memory in static TLS block => LIBRARY is loaded too late
undefined symbol: _ZN3atb15Create => NNAL (ATB) does not match
libatb.so: cannot open shared => not installed, or not activated
undefined symbol: drvGetDevNum => too old for drvGetDevNum
undefined symbol: aclrtStreamQuery => CANN lacks aclrtStreamQuery
torchvision::nms does not exist => torchvision was built
libtorch_npu.so: undefined symbol: _ZN3c105Error => another build of torch
_C.so: undefined symbol: _ZN5torch7LibraryC1 => _C.so was built for another torch
undefined symbol: _ZN5torch7LibraryC1 => A library was built for another torch
libtorch_npu.so: undefined symbol => or else for another CANN
libascend_hal.so: cannot open shared object file => driver's libraries
libhccl.so not found => not activated
EZ1001: Get path and read binary_info_config.json failed, please check if the opp_kernel package is => ops package
libcudart.so.12: cannot open shared object file => built for CUDA
Failed to find function aclrtStreamQuery => CANN is too old for aclrtStreamQuery
maybe your hdk version is too low => driver is too old
Current CANN version do not support this api. => CANN is too old
PY_SSIZE_T_CLEAN macro must be defined => this version of Python
version `GLIBCXX_3.4.29' not found => needs GLIBCXX_3.4.29
Two accelerators cannot be used at the same time => CPU build of torch
Unsupported SOC version: Ascend310B4 => older than the chip
AclSetCompileopt(aclCompileOpt::ACL_PRECISION_MODE, precision_mode), error co => compiler cannot start
libGL.so.1: cannot open shared object file => libGL.so.1 is not found
npu-smi: command not found => npu-smi is not where
numpy.dtype size changed => major version of numpy
`np.float_` was removed in the NumPy 2.0 release => needs numpy 1
cannot import name 'LLM' from 'vllm' (unknown location) => a folder of the package's name
module 'torch' has no attribute 'npu' => does not know the NPU
torch_npu-2.8.0-cp39-linux_aarch64.whl is not a supported wheel on this platform => another Python or processor
no module named torch_npu._C => source folder
No module named 'decorator' => package decorator is missing
Could not find a version that satisfies the requirement torch-npu==2.8.0.dev1 => no torch-npu==2.8.0.dev1
No matching distribution found for triton-ascend => no triton-ascend for
module 'torch_npu' has no attribute '_autoload' => itself being imported
module ‘torch_npu’ has no attribute ‘npu_rope’ => has no npu_rope
0 active drivers ([]). There should only be one. => not the triton-ascend
No module named 'vllm.v1.attention' => installed vllm lacks
cannot import name 'FusedMoE' from 'vllm_ascend.ops.fus => installed vllm_ascend lacks
No module named 'mindspeed' => the module mindspeed
Only a single TORCH_LIBRARY can be used to register the namespace npu => registered twice
these package versions have conflicting dependencies => different versions
npu::npu_swiglu() expected at most 2 argument(s) but received 3 => npu_swiglu takes other arguments
module 'torch.library' has no attribute 'register_fake' => torch.library has no register_fake
Compatibility with CMake < 3.5 has been removed => CMake is too new
fatal error: 'filesystem' file not found => compiler is too old
fatal error: acl/acl.h: No such file or directory => the header acl/acl.h
No CMAKE_CXX_COMPILER could be found. => no C++ compiler
Could not determine chip type automatically via 'npu-smi'. => cannot ask npu-smi
No rule to make target '/tmp/pip-build-env-a/libc10.so' => earlier build
The path does not exist: /x/third_party/op-plugin/op_plugin_functions.yaml => submodules
CUDA_HOME is not set => build is for CUDA
ASCEND_RT_VISIBLE_DEVICES:[1,0] error, it must be configured in ascending order => ascending order
set ASCEND_RT_VISIBLE_DEVICES:[4] error, input data rang[0-2) => =4 names a card
set ASCEND_RT_VISIBLE_DEVICES:[4] error, inp => is malformed, or names
Set visible device failed, invalid device=6 => asks for card 6
Failed to verify the OPP => driver refuses
Tried to allocate more than 1EB memory => size is absurd
Alloc sq cq fail => no streams left
aclrtMallocHost(&p, size), error code is 207001 => host's memory
NPU out of memory => card's memory is used up
EnableP2P failed => cannot copy to each other
dcmi module initialize failed. ret is -8005 => container cannot use the card
Cannot re-initialize NPU in forked subprocess => was forked
drv devId is invalid, drv devId=4 => cannot see
rtMemGetInfoEx execute failed, reason=[context pointer null] => no context
TsdOpen failed. devId=0 => could not start the card
No NPUs are available => No NPU can be opened
Failed to apply for memory. => most often the card's
failed to get device health:ret code: -8010 => DCMI
Not allow to synchronize captured-stream => synchronous copy or wait
Cannot run aclop operators during NPU graph capture => legacy (aclop)
error: ub overflow => chip's ub buffer
Failed to run BiShengHIR pipeline => could not compile a kernel
Do not support TASK_QUEUE_ENABLE = 2 during NPU graph capture => TASK_QUEUE_ENABLE=2
torch.ops.aten.roll.default ge_converter is not implemented! => TorchAir cannot put
UnsupportedOperatorException: npu.foo.default => no fake (meta) kernel
coreDim=131072 can't be greater than UINT16_MAX => 65535 blocks
Couldn't find executable bishengir-compile or TRITON_NPU_COMPILER_PATH. => BiSheng compiler
ACL graph is incompatible with ASCEND_LAUNCH_BLOCKING=1. => ASCEND_LAUNCH_BLOCKING=1
NPU graphs must be captured on a non-default stream. => the default stream
torch._dynamo.exc.Unsupported: Data-dependent branching => cannot trace this code: Data-dependent
listen on ip[10.0.0.1] and specific port[60000] fail. => HCCL's port
The server socket has failed to listen on any local network address => on which the ranks meet
Tensors must be contiguous => non-contiguous tensor
set ifname to [abc] by HCCL_SOCKET_IFNAME, but not found in the environment => names a network interface
EI0016: Value Disable for config "tls" is invalid. => TLS is on for some
HCCL_BUFFSIZE is too SMALL => buffer is too small
No backend type associated with device type npu => no backend for the NPU
rtGetDeviceIndexByPhyId execute failed => map a physical card
Unsupported data type for HCCL process group => does not take this dtype
Unable to find address for: eth9 => Gloo finds no
rank[0] device ip family[2] is not same as others[10]. => IP address
ProcessGroupHCCL does not support gather => has no gather
wait socket establish timeout, role[1] => could not connect
HCCL function error: HcclAllreduce, error code is 9 => waited in vain
Connection closed by peer => Another rank has gone
The client socket has timed out after 600s => did not all meet
HCCL function error: hcclCommInitRootInfo(n), error code is 1 => refuses an argument or a setting
OPS function error: HcclAlltoAll, error code is 5 => does not support this collective
HCCL function error: HcclGetRootInfo(&id), error code is 7 => is taken
HCCL function error: hcclCommInitRootInfo(n), error code is 19 => the network
hcclCommInitRootInfo(n), error code is 4 => does not say why
self not implemented for DT_DOUBLE => take float64
SoC version ascend910_93 verification failed. => chip (ascend910_93) lacks the kernel
cannot be larger than 8 dimensions => more than 8 dimensions
aclnnSilu: self must be contiguous => non-contiguous input
aclnnFoo or aclnnFooGetWorkspaceSize not in libopapi.s => has no aclnnFoo
Expected all tensors to be on the same device => different devices
Could not run 'vllm::all_reduce' with arguments from the 'CPU' backend. => no kernel for the backend CPU
Cannot find bin of op Range => dtypes and formats on this chip: Cannot find bin of op Range
Current device only support aclnn operator => only a legacy kernel
_copy_from_and_resize now only support copy with same size! => cannot copy back
bfloat16 of tbe.dsl.transdata is not supported => take bfloat16
socVersion [ascend910] does not support opType [SwiGlu] => no SwiGlu kernel for this chip
Op Dispatch not support soc version ascend910b. => This chip does not support
Current settings do not support Complex dtype => Complex dtypes
get unsupported atten_mask shape, => does not broadcast this mask
Only c10::MemoryFormat::Contiguous is supported for creating a npu tensor => memory format
self scalar_type:UInt64is not surpported. => take UInt64
Float8_e4m3fn has not been supported => no float8
can't convert npu:0 device type tensor to numpy => numpy cannot read
The copy_ operator with internal format tensors is not supported on Ascend950 => This chip does not support
npu_foo does not take tensors with internal format => internal formats
Io input dtype or format is not supported, get io input info is x(DT_INT8) => these dtypes or formats
EZ1007: Shape [2] of the tensor of operator Foo has incorrect dimension 1. => arguments: Shape [2]
aclnnCausalConv1d tiling failed => its tiling failed
PagedAttentionOperation setup failed! => set up PagedAttentionOperation
OpName:[BroadcastTo] [5, 8] can not broadcast to [6, 8] => these inputs: [5, 8] can not broadcast
OpName:[aclnnIndex_1] Infer Shape failed. => output's shape
The binary bin not found => has no binary
should be in dtype support list [DT_FLOAT] => does not take this dtype
OPS function error: Conv3D, error code is 500002 => could not build a legacy
call aclnnInplaceZero failed, error code is 561103 => Most often CANN's ops package
The operator 'aten::isin.Tensor_Tensor_out' is not currently supported on the NPU backend => runs on the CPU
Device do not support double dtype now => gave float32
The DDR address of the MTE instruction is out of range. => outside its tensors
The UB address accessed by the VEC instruction is not aligned. => not aligned
there is an aivec error exception => A kernel crashed
TBE Subprocess[task_distribute] raise error[], main process disappeared! => main process has ended
aicore task timeout dfx => did not end in time
EZ9999: cos shape is invalid.[FUNC:GetShapeAttrsInfo] => refuses this call: cos shape is invalid
EE1001: The argument is invalid.Reason: kind=1 is invalid! => refuses an argument: The argument
NPU function error: aclrtMemcpy, error code is 107000 => an argument of aclrtMemcpy
EE1016: rtFoo failed. Reason: not in this mode. => does not allow this call
RuntimeError: dim is odd [ERROR] 2025-01-01 (PID:7) ERR01001 OPS invalid parameter => an argument: dim is odd
RuntimeError: no sparse [ERROR] 2025-01-01 (PID:7) ERR01007 OPS feature not supported => this call: no sparse
RuntimeError: MLA is not supported on 310P currently. => on the NPU: MLA is not supported
ERR00007 PTA feature not supported => does not support this call
ERR01002 OPS invalid type => torch_npu refuses an argument
the current working operator name is RopeOperation => ATB's RopeOperation failed
the current working operator name is Conv3D => Conv3D failed in
Could not load this library: /x/libop_plugin_atb.so => ATB operators cannot be loaded
torch-npu 2.5.1 requires torch==2.5.1, but you have torch 2.7.0 => torch-npu needs torch==2.5.1
Failed to load the backend extension: torch_npu => could not import torch_npu
NPUCommunicator.__init__() got an unexpected keyword argument 'a' => of different releases
NPU function error: at_npu::native::AclSetCompileopt => operator compiler cannot start
Current operator _foreach_norm do not support internal format. => NPU's internal formats
"""
PAIRS = [line.split(" => ") for line in MESSAGES.strip().splitlines()]
SURROUNDINGS = ["{}", "[Bug]: 在910B上运行报错{}，请问如何解决？", "> - `{}`", "**Error:** {} when serving"]


@pytest.mark.parametrize(("message", "told"), PAIRS, ids=[told for _, told in PAIRS])
def test_a_sign_is_known_wherever_it_stands(message, told):
    for surrounding in SURROUNDINGS:
        (error,) = explain_text(surrounding.format(message), STACK)
        assert error.diagnosis and told in error.diagnosis.cause, surrounding


def test_every_pattern_has_a_message():
    hit = {error.sign for message, _ in PAIRS for error in explain_text(message, STACK)}
    assert [sign.cause for pattern, sign in table.signs() if pattern and sign not in hit] == []


def test_every_code_of_a_sign_gives_that_sign():
    for _, sign in table.signs():
        for code in sign.codes.split():
            (error,) = explain_text(f"error code is {code}", STACK)
            assert error.sign == sign, code


def test_a_code_has_a_meaning_of_its_own_where_one_can_be_shown():
    for _, sign in table.signs():
        can_be_shown = bool(sign.unless) or sign.rank is table.Rank.STEP
        for code in filter(str.isdigit, sign.codes.split()):
            assert (dict(codes.meanings(f"error {code}"))[code] != sign.cause) == can_be_shown, code
