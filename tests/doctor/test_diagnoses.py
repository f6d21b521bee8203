"""What `doctor --log` makes of the stack's messages."""

import json
import string

import pytest

from npucompat.doctor import table
from npucompat.doctor.diagnoses import diagnose, explain_text
from npucompat.doctor.remedies import fields_for
from npucompat.model.records import Asked

STACK = Asked(id="x", torch="2.8.0", torch_npu="2.8.0", cann="8.3.RC1", soc="Ascend910B3")
MISMATCHED = Asked(id="x", torch="2.9.0", torch_npu="2.8.0")


def failed(call, code, *report):
    head = f"RuntimeError: f:a.cpp:26 NPU function error: {call}, error code is {code}"
    return "\n".join([head, "[ERROR] 2025-01-01-10:00:00 (PID:7, Device:0) ERR00100 PTA call acl api failed.", *report])


def refused(kernel, reason):
    report = f"[PID: 7] 2025-01-01-10:00:00.100.200 AclNN_Parameter_Error(EZ1001): {reason}"
    return failed(f"call {kernel} failed", 161002, report)


NO_OPS = failed("call aclnnInplaceZero failed", 561103, "EZ9999: Inner Error!", "  Parse dynamic kernel config fail.")
NO_MEMORY = "torch.OutOfMemoryError: NPU out of memory. Tried to allocate 2.00 GiB"
ATB_SYMBOL = "OSError: /x/torch_npu/lib/libop_plugin_atb.so: undefined symbol: _ZN3atb15CreateOperationIN3c10"
CANN_SYMBOL = "ImportError: /x/libtorch_npu.so: undefined symbol: MsprofSysCycleTime"
QUEUED = "RuntimeError: The Inner error is reported as above. The current working operator name is Conv3D."
LOGS = [
    (NO_OPS, "Ascend-cann-kernels-CHIP_8.3.RC1"),
    (f"{NO_OPS}\nSocVersion = Ascend310P3", "Ascend-cann-kernels-310p_8.3.RC1"),
    (ATB_SYMBOL, "NNAL (ATB) does not match"),
    ("ImportError: libatb.so: cannot open shared object file: No such file", "nnal/atb/set_env.sh"),
    (failed("SetDevice(0)", 507033, "E30006: 2025-01-01 Failed to verify the OPP"), "driver refuses"),
    (failed("aclInit", 207004, "set ASCEND_RT_VISIBLE_DEVICES:[4] error, input data rang[0-2)"), "numbers below 2"),
    (
        "ImportError: /x/a.libs/libgomp-0a1b2c3d.so.1.0.0: cannot allocate memory in static TLS block",
        "LD_PRELOAD=/x/a.libs/libgomp-0a1b2c3d.so.1.0.0:",
    ),
    ("RuntimeError: operator torchvision::nms does not exist", "torchvision was built for another torch"),
    ("libtorch_npu.so: undefined symbol: _ZN3c105Error", "torch==2.8.0"),
    (CANN_SYMBOL, "CANN 8.3.RC1"),
    (failed("AclSetCompileopt(ACL_PRECISION_MODE, mode)", 500001), "'numpy<2'"),
    (failed("AclSetCompileopt(a, b)", 500001, "ModuleNotFoundError: No module named 'tbe'"), "not activated"),
    ("ModuleNotFoundError: No module named 'yaml'", "pip install pyyaml"),
    ("No matching distribution found for torch-npu==2.9.0.post55", "has no torch-npu==2.9.0.post55"),
    (refused("aclnnLogSoftmax", "Tensor self not implemented for DT_BFLOAT16, should be in"), "--op log_softmax"),
    (refused("aclnnSwiGlu", "x not implemented for DT_DOUBLE, should be in"), "--op npu_swiglu`"),
    (refused("aclnnAddmm", "The k-axis of the two inputs are different."), "arguments: The k-axis of the two"),
    (refused("aclnnSilu", "self must be contiguous"), "x.contiguous()"),
    ("aclnnSwiGlu or aclnnSwiGluGetWorkspaceSize not in libopapi.so", "has no aclnnSwiGlu"),
    ("module 'torch_npu' has no attribute 'npu_swiglu'", "bisect --op npu_swiglu"),
    ("Warning: CAUTION: The operator 'aten::gelu.out' is not currently supported on the NPU", "runs on the CPU"),
    (failed("AclmdlRICaptureBegin(s)", 207005, "EE9999: [SqCqManage]Alloc sq cq fail"), "no streams left"),
    (failed("sync", 507035, "errorStr: The DDR address of the MTE instruction is out of range."), "outside its"),
    (failed("sync", 507011, "rtMemcpy:ErrCode=107030", "Aicore kernel execute failed"), "kernel crashed"),
    (failed("call aclnnMatmul failed", 507018, "Communication_Error_Timeout(EI0002): A timeout"), "waited in vain"),
    ("ImportError: cannot import name 'LLM' from 'vllm' (unknown location)", "a folder of the package's name"),
    ("AttributeError: module 'torch' has no attribute 'npu'", "was not imported"),
    (failed("call aclnnAdd failed", 161002), "aclnnAdd refuses its arguments: the log gives no reason"),
    (failed("call aclnnAdd failed", 561003), "aclnnAdd has no binary"),
    (failed("sync", 507013, "rtSync execute failed, reason=[sdma copy error]"), "A copy on the card failed"),
    (failed("SetDevice", 107001, "EE1001: Set visible device failed, invalid device=6"), "asks for card 6"),
    (failed("AclmdlRICaptureEnd(s)", 107025), "capture was broken"),
    (failed("aclrtReserveMemAddress", 207000), "lacks a feature"),
    ("RuntimeError: Failed to find function aclrtStreamQuery", "CANN is too old for aclrtStreamQuery"),
    ("ValueError: Unsupported soc_version: AscendSocVersion.UNDEFINED", "The framework, or"),
    ("[E101 10:00:00.1 a.cpp:4] setup failed!", "set up an operation"),
    ("[E101 10:00:00.1 a.cpp:4] RopeOperation setup failed!", "set up RopeOperation"),
    ("RuntimeError: HCCL function error: hcclCommInitRootInfo(n), error code is 9", "could not connect"),
    ("RuntimeError: HCCL function error: hcclCommInitRootInfo(n), error code is 4", "does not say why"),
    (QUEUED, "Conv3D failed in torch_npu's queue"),
    (f"{QUEUED}\nE90003: Compile operator failed: bfloat16 of tbe.dsl.transdata is not supported.", "take bfloat16"),
    (
        "RuntimeError: EZ9999: Inner Error!\n"
        "EZ9999: [PID: 7] 2025-01-01-10:00:00.100.200 heads = 8, MLA only support 32.[FUNC:Check][FILE:a.cc]",
        "refuses this call: heads = 8, MLA only support 32. To fix",
    ),
    (
        "RuntimeError: Sparse tensors are refused.\n[ERROR] 2025-01-01 (PID:7) ERR00007 PTA feature",
        "support this call: Sparse tensors are refused. To fix",
    ),
]
FORMS = {
    "plain": lambda log: log,
    "ranks": lambda log: "\n".join(f"[rank{rank}]: {line}" for line in log.splitlines() for rank in (0, 1)),
    "vllm": lambda log: "\n".join(
        f"\x1b[36m(Worker pid=7)\x1b[0m ERROR 01-01 10:00:00 [core.py:5] {line}" for line in log.splitlines()
    ),
    "json": lambda log: json.dumps({"detail": json.dumps({"message": log})}),
    "pasted": lambda log: log.replace(" ", "\xa0").replace("\n", "\r\n"),
}


@pytest.mark.parametrize(("log", "told"), LOGS, ids=[told for _, told in LOGS])
def test_a_known_failure_has_one_cause_and_fix_in_every_form(log, told):
    for name, form in FORMS.items():
        (error,) = explain_text(form(log), STACK)
        assert told in str(error.diagnosis), name


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("indent", ["  ", ""])
def test_source_lines_and_handled_errors_are_no_signs(form, indent):
    log = (
        "WARNING 01-01 10:00:00 [ops.py:21] Failed with ModuleNotFoundError: No module named 'vllm._C'\n"
        f'Traceback (most recent call last):\n{indent}File "a.py", line 1, in f\n'
        f'{indent * 2}y = check(x.contiguous(), "NPU out of memory")\n{failed("call aclnnSilu failed", 361001)}'
    )
    (error,) = explain_text(form(log), STACK)
    assert error.diagnosis is None and "runtime failed" in error.codes["361001"]


def test_a_message_from_cpp_is_one_error_though_only_its_first_line_has_a_rank():
    log = ["[rank3]:[E101 10:00:00.1 a.cpp:57] call aclnnCast failed", "EZ9999: Op Cast does not has any binary."]
    (error,) = explain_text("\n".join(log), STACK)
    assert error.number == 1 and "ops package" in error.diagnosis.cause


def causes(*parts):
    return [error.diagnosis and error.diagnosis.cause for error in explain_text("\n".join(parts), STACK)]


def test_the_source_that_pytest_shows_is_no_sign():
    source = '    raise RuntimeError("Two accelerators cannot be used")\n>   import a'
    log = ["==== FAILURES ====", source, f"E   {NO_MEMORY}", "a.py:4: OutOfMemoryError", "==== 1 failed ====", NO_OPS]
    assert ["memory" in cause for cause in causes(*log)] == [True, False]


def test_the_first_error_outranks_its_consequences():
    timeout = failed("sync", 507048, "EI0002: The wait execution of the Notify register times out.")
    wrapper = "RuntimeError: Engine core initialization failed. See root cause above."
    assert causes(NO_MEMORY, timeout, wrapper) == causes(timeout, NO_MEMORY) == ["The card's memory is used up."]
    assert causes("KeyError: 'a'", NO_MEMORY) == [None, "The card's memory is used up."]
    assert "waited in vain" in causes(timeout)[0]


@pytest.mark.parametrize(
    "log",
    [
        "Segmentation fault (core dumped)",
        "ERROR: it broke",
        "aclrtGetDevice failed",
        "vllm.EngineDeadError: gone",
        "Bad.[FUNC:F][FILE:f.cc]",
    ],
)
def test_an_error_with_no_detail_is_still_shown(log):
    assert causes("step 1", log) == [None]


def test_a_failed_step_gives_way_to_its_cause():
    assert causes(NO_MEMORY, QUEUED) == causes(QUEUED, NO_MEMORY) == ["The card's memory is used up."]
    assert "do not match" in diagnose(QUEUED, MISMATCHED)[0].cause


def test_errors_that_differ_in_more_than_numbers_are_all_shown():
    parts = [refused("aclnnAdd", "dim 1 is odd"), refused("aclnnAdd", "dim 2 is odd"), refused("aclnnMul", "no dims")]
    assert [cause.split()[0] for cause in causes(*parts)] == ["aclnnAdd", "aclnnMul"]


@pytest.mark.parametrize(
    "report",
    [
        "EE1001: The argument is invalid.Reason: rtGetDevMsg execute failed, reason=[context pointer null]",
        "Check param failed, ctx should not be NULL![FUNC:Retain][FILE:runtime.cc]",
        "AclNN_Parameter_Error(EZ1001): FlashAttentionScore launch kernel failed.",
    ],
)
def test_what_cann_says_after_a_failure_is_not_its_cause(report):
    assert causes(failed("call aclnnAdd failed", 361001, report)) == [None]


@pytest.mark.parametrize(
    "log",
    [
        failed("sync", 507014, "there is an aivec error exception", "Aicore kernel execute failed"),
        "OSError: ACL error, the error code is : 507014",
        "CANN failure 507014: see acl.h",
        "ACL_ERROR_RT_AICORE_TIMEOUT (507014)",
        "wait for compute device to finish failed, runtime result = 507014.",
        "[ERROR] OP(7,python):2025-01-01 [a.cpp:1] errno[507014] OpName:[Add_0] launch",
        "Kernel task happen error, retCode=0x25, [aicore timeout].[FUNC:PreCheckTaskErr]",
    ],
)
def test_a_code_counts_however_it_is_printed(log):
    (cause,) = causes(log)
    assert cause.startswith("A kernel or other work on the card did not end in time")


def test_ordinary_lines_are_no_errors():
    assert (
        causes("step 207001 no overflow", "result = 123456", "0 failed, error rate 0.5", "introduce error bars") == []
    )


def test_a_warning_behind_a_progress_bar_is_no_cause():
    line = f"0%|{' ' * 200}| 0/465 [W a.cpp:181] Warning: Failed to find function aclrtCreateEventExWithFlag"
    assert causes(line, NO_MEMORY) == causes(NO_MEMORY)


def test_no_chip_or_operator_is_made_up():
    (diagnosis,) = diagnose(refused("aclnnNoSuchThing", "x not implemented for DT_DOUBLE"), STACK)
    assert "float64" in diagnosis.cause and "--op" not in diagnosis.fix and "910" not in str(diagnosis)


@pytest.mark.parametrize("stack", [STACK, MISMATCHED])
@pytest.mark.parametrize("log", [ATB_SYMBOL, CANN_SYMBOL])
def test_torch_is_not_blamed_for_a_symbol_of_cann_or_atb(log, stack):
    (diagnosis,) = diagnose(log, stack)
    assert "torch==" not in diagnosis.fix


@pytest.mark.parametrize("log", ["libtorch_npu.so: undefined symbol: _ZN3c105Error", "AttributeError: x", "killed by"])
def test_a_mismatch_explains_a_broken_import(log):
    assert "do not match" in diagnose(log, MISMATCHED)[0].cause


def test_every_sign_has_a_source_and_names_only_fields_that_exist():
    fields = {*fields_for(STACK, "", {}), "op"}
    for pattern, sign in table.signs():
        names = {name for _, name, _, _ in string.Formatter().parse(sign.cause + sign.fix + sign.command) if name}
        assert sign.source and (sign.codes or pattern) and not (pattern and pattern.search("")), sign
        assert all(name in (pattern.groupindex if pattern else ()) or name in fields for name in names), sign
        assert "{op}" not in sign.cause + sign.fix
