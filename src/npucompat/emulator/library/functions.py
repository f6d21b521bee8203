"""Sorts the C functions that are neither kernels nor implemented. A function that is not listed here raises."""

import re

# These do nothing and return 0. Each group follows the reason why that is the right answer.
_HARMLESS_BECAUSE = {
    "The emulator has nothing to start or to release.": """
        aclFinalize aclrtResetDevice aclrtDestroyStream aclrtDestroyStreamForce
        aclDestroyAclOpExecutor aclmdlFinalizeDump aclopStopDumpArgs aclshmem_finalize shmem_finalize""",
    "Each error is returned by its own call, so none is reported later.": """
        aclrtGetLastError aclrtPeekAtLastError aclrtSetStreamFailureMode aclrtSetStreamAttribute""",
    "They change how fast the device works, or how long it may take, and no value.": """
        aclrtSetOpExecuteTimeOut aclrtSetOpExecuteTimeOutV2 aclrtCmoAsync
        aclrtUseStreamResInCurrentThread aclrtUnuseStreamResInCurrentThread""",
    "They choose among CANN's own numerics and random numbers, which a dry run does not claim to show.": """
        aclrtSetDeviceSatMode aclrtSetStreamOverflowSwitch aclnnSetPytorchRandom HcclSetConfig""",
    "Device memory is host memory, so a kernel reads a tensor wherever it lies.": """
        aclSetTensorPlaceMent""",
    "Some releases try them as they start. The addresses stay unused, because aclrtMallocPhysical raises.": """
        aclrtReserveMemAddress aclrtReleaseMemAddress""",
    "They only label things for CANN's log, or for a profiler, which cannot be started.": """
        aclAppLog aclSetTensorDescName aclprofMarkEx MsprofRegisterCallback""",
    "They leave the size of a workspace at 0, as every planner here does.": """
        aclnnAttentionPioneerGetMaxWorkspaceSize aclnnFlashAttentionUnpaddingScoreGradV5GetMaxWorkspaceSize
        aclnnFlashAttentionVarLenScoreV5GetMaxWorkspaceSize aclnnFusedInferAttentionScoreV3GetMaxWorkspaceSize
        aclnnFusedInferAttentionScoreV4GetMaxWorkspaceSize aclnnFusedInferAttentionScoreV5GetMaxWorkspaceSize""",
    "Older releases declare graph operators as they load. No graph is ever built from them.": """
        _ZN2ge8OperatorC2EPKcS2_ _ZN2ge8OperatorC2ERKNS_12AscendStringES3_
        _ZN2ge23OperatorCreatorRegisterC1EPKcRKSt8functionIFNS_8OperatorERKNS_12AscendStringEEE
        _ZN2ge8Operator12AttrRegisterEPKcb _ZN2ge8Operator12AttrRegisterEPKcl
        _ZN2ge8Operator20RequiredAttrRegisterEPKc _ZN2ge8Operator13InputRegisterEPKc
        _ZN2ge8Operator14OutputRegisterEPKc _ZN2ge8Operator20DynamicInputRegisterEPKcjb
        _ZN2ge8Operator27DynamicInputRegisterByIndexEPKcjm""",
}
HARMLESS = frozenset(" ".join(_HARMLESS_BECAUSE.values()).split())
# The emulator leaves these out. torch_npu looks them up first, and then takes the path that it has for an older CANN.
WITHHELD = re.compile(
    r"aclGetCannAttribute|aclrtPointerGetAttributes|aclrtMemcpyBatch(Async)?|aclrtDeviceGetUuid|aclsysGetVersionNum"
    r"|aclrtGetErrorVerbose|aclnnCalculate\w+"
)
# The error of a function that raises also says what the program was trying to do.
_FEATURES = {
    r"aclmdlRIDebug": "dumps of a graph",
    r"aclmdlRI": "control flow in a graph",
    r"aclsk": "super kernels",
    r"aclrt\w+Report|aclrtLaunchCallback": "callbacks of a stream",
    r"aclprof|Msprof|hal": "the profiler",
    r"Atb|_ZNK?3atb": "ATB operators",
    r"_ZNK?2ge|acltdt|\w+_s$": "torchair's graph engine",
    r"aclrtIpc|aclrt\w+ShareableHandle": "sharing with another process",
    r"aclrtMallocPhysical": "expandable_segments",
    r"HcclCommInitClusterInfo": "a rank table file",
    r"Lc[ac]l": "the LCCL back end",
    r"(acl)?shmem": "symmetric memory",
    r"aclrtBinary|aclrtLaunchKernel|rt[A-Z]": "compiled kernels",
}


def _readable(function: str) -> str:
    """A mangled C++ name has each of its parts after that part's length."""
    parts, rest = [], re.sub(r"^_ZNK?", "", function)
    while length := re.match(r"\d+", rest):
        end = length.end() + int(length[0])
        parts.append(rest[length.end() : end])
        rest = rest[end:]
    return "::".join(parts) or function


def why_it_raises(function: str) -> str:
    features = [f" ({feature})" for start, feature in _FEATURES.items() if re.match(start, function)]
    return f"{_readable(function)} is not emulated{''.join(features[:1])}"
