"""The shipped table of CANN's constraints holds known facts, and the script that derives it is right."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
from support.commands import ROOT

from npucompat.emulator.constraints import constraints_of
from npucompat.emulator.constraints.masks import mask_refusal
from npucompat.emulator.library.interface import kernel_signatures

A2, P310 = "Ascend910B3", "Ascend310P3"
RELEASES = ("8.5.0", "9.0.0", "9.1.0", "9.2.0")
ND, FRACTAL_NZ = 2, 29


def tensor(dtype, shape=(2, 2), format=ND):
    return SimpleNamespace(dtype=dtype, shape=shape, format=format)


def scalar(value):
    return SimpleNamespace(dtype={int: "int64", float: "float64"}[type(value)], value=value)


def vector(dtype):
    return tensor(dtype, (2,))


# These are the arguments that torch_npu passes for inputs of one dtype.
CALLS = {
    "Addmv": lambda d: [vector(d), tensor(d), vector(d), scalar(1), scalar(1), vector(d), 0],
    "Add": lambda d: [tensor(d), tensor(d), scalar(1), tensor(d)],
    "Exp": lambda d: [tensor(d), tensor("float32" if d in ("bool", "int64") else d)],
    "Expm1": lambda d: [tensor(d), tensor(d if "float" in d else "float32")],
    "Gcd": lambda d: [tensor(d)] * 3,
    "Gelu": lambda d: [tensor(d)] * 2,
    "Ger": lambda d: [vector(d), vector(d), tensor(d)],
    "Hardshrink": lambda d: [tensor(d), scalar(0.5), tensor(d)],
    "LinalgVectorNorm": lambda d: [tensor(d), scalar(2), [0], False, d, vector(d)],
    "Logit": lambda d: [tensor(d), -1.0, tensor(d)],
    "Mm": lambda d: [tensor(d), tensor(d), tensor(d), 1],
    "Neg": lambda d: [tensor(d)] * 2,
    "Roll": lambda d: [tensor(d), [1], [0], tensor(d)],
    "Softplus": lambda d: [tensor(d), scalar(1), scalar(20), tensor(d)],
    "Std": lambda d: [tensor(d), [0], 1, False, vector(d)],
    "VarCorrection": lambda d: [tensor(d), [0], 1, False, vector(d)],
}


def refusal(kernel, dtype, cann="9.1.0", soc=A2):
    return constraints_of(cann, soc).refusal(f"aclnn{kernel}", CALLS[kernel](dtype))


@pytest.mark.parametrize("cann", RELEASES)
@pytest.mark.parametrize(
    ("kernel", "dtype"),
    [
        *[("Mm", "int32"), ("Mm", "float64"), ("Softplus", "float64"), ("Hardshrink", "float64"), ("Gelu", "float64")],
        *[("Expm1", "complex64"), ("Std", "complex64"), ("VarCorrection", "complex64")],
        *[(kernel, dtype) for kernel in ("Exp", "Logit") for dtype in ("int8", "uint8", "int16", "int32")],
    ],
)
def test_a_kernel_refuses_a_dtype_that_its_source_refuses(cann, kernel, dtype):
    assert dtype in refusal(kernel, dtype, cann)
    assert not refusal(kernel, "float32", cann)


@pytest.mark.parametrize("cann", RELEASES[:3])
def test_neg_refuses_int16(cann):
    assert refusal("Neg", "int16", cann)
    assert not refusal("Neg", "int32", cann)


@pytest.mark.parametrize(("kernel", "dtype"), [("Addmv", "bfloat16"), ("Roll", "int16")])
def test_a_later_release_takes_more(kernel, dtype):
    assert refusal(kernel, dtype, "8.5.0")
    assert not refusal(kernel, dtype, "9.1.0")


@pytest.mark.parametrize(("kernel", "dtype"), [("Ger", "bfloat16"), ("Gcd", "int8"), ("Gcd", "uint8")])
def test_some_gains_are_for_the_950_alone(kernel, dtype):
    assert refusal(kernel, dtype, "8.5.0")
    assert refusal(kernel, dtype, "9.1.0")
    assert not refusal(kernel, dtype, "9.1.0", "Ascend950")


@pytest.mark.parametrize("cann", RELEASES)
def test_a_check_in_a_shared_header_is_read_in_every_release(cann):
    assert "at most 8" in constraints_of(cann, A2).refusal("aclnnSin", [tensor("float32", (1,) * 9)] * 2)


@pytest.mark.parametrize("cann", RELEASES)
def test_batch_norm_is_checked_though_its_saved_statistics_are_empty(cann):
    def refused(dtype):
        arguments = [tensor(dtype), *[vector(dtype)] * 4, False, 0.1, 1e-5, tensor(dtype), *[tensor(dtype, (0,))] * 2]
        return constraints_of(cann, A2).refusal("aclnnBatchNorm", arguments)

    assert refused("float64") and not refused("float32")


def test_the_vector_norm_refuses_complex_inputs_except_in_9_0():
    # 9.0.0 lost the check, and casts such an input to float32.
    assert [cann for cann in RELEASES if not refusal("LinalgVectorNorm", "complex64", cann)] == ["9.0.0"]


@pytest.mark.parametrize("kernel", ["Add", "Exp", "Gelu", "Mm"])
def test_the_310p_has_no_bfloat16(kernel):
    assert refusal(kernel, "bfloat16", soc=P310)
    assert not refusal(kernel, "float16", soc=P310)
    assert not refusal(kernel, "bfloat16", soc=A2)


def test_a_refusal_names_the_argument_and_what_would_work():
    gelu = constraints_of("9.1.0", A2).refusal
    assert refusal("Mm", "int32") == "self is int32; it takes float32, float16, bfloat16"
    assert (
        gelu("aclnnGelu", [tensor("float32"), tensor("float16")])
        == "out is float16; it takes the dtype of self, float32"
    )
    assert gelu("aclnnGelu", [tensor("float32", (1,) * 9)] * 2) == "self has 9 dimensions; it takes at most 8"
    assert "FRACTAL_NZ" in gelu("aclnnGelu", [tensor("float32", format=FRACTAL_NZ)] * 2)


def test_an_output_must_hold_the_promoted_dtype():
    def add(out):
        return constraints_of("9.1.0", A2).refusal(
            "aclnnAdd", [tensor("int32"), tensor("float32"), scalar(1), tensor(out)]
        )

    assert add("int32").startswith("out is int32; with other in float32 it takes float32")
    assert not add("float16")


def test_what_the_constraints_do_not_know_is_accepted():
    constraints = constraints_of("9.1.0", A2)
    assert not constraints.refusal("aclnnNoSuchKernel", [tensor("int32")])
    assert not constraints.refusal("aclnnMm", [tensor("int32")])
    assert not refusal("Mm", "float8_e5m2")


def test_patch_releases_share_the_constraints_of_their_branch():
    assert [constraints_of(cann, A2).source for cann in ("8.5.2", "9.0.1", "9.2.0")] == [
        "8.5.0",
        "9.0.0",
        "9.2.0-beta.2",
    ]
    assert not any(constraints_of(cann, A2) for cann in ("8.3.RC1", "8.5.0.alpha002", "9.1.0-beta.1", "9.3.0", ""))
    assert constraints_of("8.5.0", "Ascend950") is None
    assert constraints_of("9.1.0", "Ascend9999") is None


def test_a_kernel_is_not_missing_just_for_being_closed():
    assert "aclnnLogSpace" in constraints_of("8.5.0", A2).missing - constraints_of("9.1.0", A2).missing
    assert not {"aclnnFlashAttentionScore", "aclnnRmsNorm", "aclnnForeachAbs"} & constraints_of("8.5.0", A2).missing


@pytest.mark.parametrize(
    ("mask", "refused"),
    [((5, 7), False), ((2, 1, 5, 7), False), ((2, 1, 1, 7), True), ((1, 4, 5, 7), True), ((2, 5, 7), True)],
)
def test_flash_attention_refuses_a_mask_that_it_would_have_to_broadcast(mask, refused):
    shapes = {"query": (2, 4, 5, 16), "key": (2, 2, 7, 16), "attenMaskOptional": mask}
    given = {name: SimpleNamespace(shape=shape) for name, shape in shapes.items()}
    given |= {"inputLayout": "BNSD", "headNum": 4, "sparseMode": 0}
    kernel = "aclnnFlashAttentionScore"
    assert bool(mask_refusal(kernel, [given.get(one.name) for one in kernel_signatures()[kernel]])) is refused


HEADER = """
enum class SocVersion { ASCEND910, ASCEND910B, ASCEND910_93, ASCEND910_95, ASCEND310P, ASCEND310B };
#define DEMAND(fact) if (!(fact)) { return ACLNN_ERR_PARAM_INVALID; }
inline bool Among(DataType wanted, const std::initializer_list<DataType>& all) {
    for (auto one : all) { if (one == wanted) return true; }
    return false;
}
"""
KERNELS = """
#include "opdev/platform.h"
static const std::initializer_list<DataType> OLD = {DT_FLOAT}, NEW = {DT_FLOAT, DT_BF16};
static aclnnStatus Look(const aclTensor* x) {
    bool modern = GetCurrentPlatformInfo().GetSocVersion() == SocVersion::ASCEND910B;
    DEMAND(Among(x->GetDataType(), modern ? NEW : OLD));
    DEMAND(x->GetViewShape().GetDimNum() <= 4 && x->GetStorageFormat() != FORMAT_FRACTAL_NZ);
    return Closed(x) ? ACLNN_SUCCESS : ACLNN_ERR_INNER;
}
#define TAIL uint64_t* size, aclOpExecutor** executor
aclnnStatus aclnnPlainGetWorkspaceSize(const aclTensor* x, aclTensor* y, TAIL) {
    auto status = Look(x);
    if (status != ACLNN_SUCCESS) return status;
    DEMAND(y == nullptr || y->GetDataType() == x->GetDataType());
    return ACLNN_SUCCESS;
}
aclnnStatus aclnnLateGetWorkspaceSize(const aclTensor* x, TAIL) {
    return x->IsEmpty() ? ACLNN_SUCCESS : Look(x);
}
aclnnStatus aclnnModeGetWorkspaceSize(const aclTensor* x, int64_t mode, TAIL) {
    if (mode == 3) return ACLNN_SUCCESS;
    return Look(x);
}
aclnnStatus aclnnUnheededGetWorkspaceSize(const aclTensor* x, TAIL) {
    Look(x);
    return ACLNN_SUCCESS;
}
aclnnStatus aclnnChangedGetWorkspaceSize(const aclTensor* x, TAIL) {
    DataType dtype = x->GetDataType();
    Closed(dtype);
    DEMAND(dtype == DT_FLOAT);
    return ACLNN_SUCCESS;
}
aclnnStatus aclnnMacroGetWorkspaceSize(const aclTensor* x, TAIL) {
    UNPUBLISHED_MACRO(x);
    return Look(x);
}
aclnnStatus aclnnLoopGetWorkspaceSize(const aclTensor* x, int64_t turns, TAIL) {
    DataType dtype = x->GetDataType();
    for (int64_t turn = 0; turn < turns; turn++) { if (turn == 5) dtype = DT_FLOAT; }
    DEMAND(dtype == DT_FLOAT);
    return ACLNN_SUCCESS;
}
"""
LATER = "aclnnStatus aclnn{}GetWorkspaceSize(const aclTensor* x, TAIL) {{ return ACLNN_SUCCESS; }}\n"


@pytest.fixture(scope="module")
def derived(tmp_path_factory):
    pytest.importorskip("tree_sitter_cpp")
    folder = tmp_path_factory.mktemp("vendor")
    files = {
        "base/opdev/platform.h": HEADER,
        "old/op_api/aclnn_all.cpp": KERNELS,
        "patched/op_api/aclnn_all.cpp": KERNELS.replace("OLD = {DT_FLOAT}", "OLD = {DT_FLOAT, DT_INT8}"),
        "new/op_api/aclnn_all.cpp": KERNELS + LATER.format("New") + LATER.format("Opened"),
        "headers/aclnn_opened.h": "aclnnStatus aclnnOpened();",
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True)
        (folder / name).write_text(content)
    script = ROOT / "tools/derive_constraints.py"
    arguments = "--release 1.0.0 old base --release 1.0.0 patched base --release 2.0.0 new base --witness 1.0.0 headers"
    (table := folder / "table.txt").write_text(
        subprocess.check_output([sys.executable, script, *arguments.split()], cwd=folder, text=True)
    )
    return table


def test_the_script_follows_checks_through_macros_and_calls(derived):
    def plain(x, y=None, soc=A2):
        return constraints_of("2.0.0", soc, derived).refusal("aclnnPlain", [x, y])

    assert plain(tensor("int8")) == "x is int8; it takes float32, bfloat16"
    assert plain(tensor("bfloat16"), soc=P310) == "x is bfloat16; it takes float32"
    assert plain(tensor("bfloat16"), tensor("float32"))
    assert plain(tensor("float32", (1,) * 5))
    assert plain(tensor("float32", format=FRACTAL_NZ))
    assert not plain(tensor("bfloat16", (1,) * 4, format=3))


def test_the_script_sees_that_empty_tensors_skip_a_check(derived):
    constraints = constraints_of("2.0.0", A2, derived)
    assert constraints.refusal("aclnnLate", [tensor("int8")])
    assert not constraints.refusal("aclnnLate", [tensor("int8", (0, 2))])
    assert constraints.refusal("aclnnPlain", [tensor("int8", (0, 2)), None])


@pytest.mark.parametrize(
    ("kernel", "more"), [("Mode", [0]), ("Unheeded", []), ("Changed", []), ("Macro", []), ("Loop", [0])]
)
def test_the_script_records_no_refusal_that_is_uncertain(derived, kernel, more):
    assert not constraints_of("2.0.0", A2, derived).refusal(f"aclnn{kernel}", [tensor("int8"), *more])


def test_the_script_keeps_what_all_patches_of_a_release_refuse(derived):
    constraints = constraints_of("1.0.0", P310, derived)
    assert not constraints.refusal("aclnnLate", [tensor("int8")])
    assert constraints.refusal("aclnnLate", [tensor("int16")])


def test_the_script_calls_a_kernel_missing_only_if_nothing_names_it(derived):
    assert constraints_of("1.0.0", A2, derived).missing == {"aclnnNew"}
    assert not constraints_of("2.0.0", A2, derived).missing
