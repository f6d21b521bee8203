"""The script that derives CANN's constraints is right about a small source of our own."""

import subprocess
import sys

import pytest
from support.arguments import A2, FRACTAL_NZ, P310, tensor
from support.commands import ROOT

from npucompat.emulator.constraints import constraints_of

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
aclnnStatus aclnnAxisGetWorkspaceSize(const aclTensor* x, int64_t dim, const aclIntArray* steps, aclTensor* y, TAIL) {
    int64_t rank = x->GetViewShape().GetDimNum();
    DEMAND(dim >= -rank && dim < rank);
    for (size_t at = 0; at < steps->Size(); at++) { DEMAND((*steps)[at] > 0); }
    if (x->IsEmpty()) return ACLNN_SUCCESS;
    DEMAND(y == nullptr || y->GetViewShape() == x->GetViewShape());
    return ACLNN_SUCCESS;
}
aclnnStatus aclnnWrappingGetWorkspaceSize(const aclTensor* x, int64_t dim, TAIL) {
    size_t last = x->GetViewShape().GetDimNum() - 1;
    DEMAND(dim <= last);
    return ACLNN_SUCCESS;
}
aclnnStatus aclnnSingleGetWorkspaceSize(const aclTensor* x, const aclTensor* y, bool isQuick, TAIL) {
    l0op::Cast(l0op::Contiguous(x, executor), DT_FLOAT, executor);
    if (isQuick) l0op::Cast(y, DT_FLOAT, executor);
    return ACLNN_SUCCESS;
}
"""
DECLARATION = """
class Fused : public OpDef { Fused() {
    this->Input("x").ParamType(REQUIRED).DataType({ge::DT_FLOAT16, ge::DT_BF16, ge::DT_BF16});
    this->Input("scale").ParamType(REQUIRED).DataType({ge::DT_FLOAT, ge::DT_FLOAT, ge::DT_BF16});
    this->AICore().AddConfig("ascend910b");
}};
OP_ADD(Fused);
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
        "new/fused/op_host/fused_def.cpp": DECLARATION,
        "new/fused/op_host/CMakeLists.txt": "add_modules_sources(OPTYPE fused ACLNNTYPE aclnn)",
        "new/fused/docs/aclnnFused.md": "| Atlas A2 | √ |\n| Atlas A3 | √ |",
        "installed/config/ascend910/aic-ascend910-ops-info.json": '{"Fused": {}}',
        "installed/include/aclnn_closed.h": "aclnnStatus aclnnClosed();",
        "plugin/op_plugin/calls.cpp": "DO_COMPATIBILITY(aclnnClosed, x); DO_COMPATIBILITY(aclnnMisspelt, x);",
        "headers/aclnn_opened.h": "aclnnStatus aclnnOpened();",
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content, "utf-8")
    script = ROOT / "tools/derive_constraints.py"
    arguments = "--release 1.0.0 old base --release 1.0.0 patched base --release 2.0.0 new base --witness 1.0.0 headers"
    for table in ("table", "sizes"):
        command = [sys.executable, script, table, *arguments.split(), "--installed", "installed", "plugin"]
        (folder / f"{table}.txt").write_text(subprocess.check_output(command, cwd=folder, text=True))
    return folder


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
    assert constraints_of("1.0.0", A2, derived).missing == {"aclnnNew", "aclnnMisspelt"}
    assert constraints_of("2.0.0", A2, derived).missing == {"aclnnMisspelt"}


@pytest.mark.parametrize(
    ("shape", "dim", "steps", "out", "reason"),
    [
        ((2, 3), -2, (1, 1), (2, 3), ""),
        ((2, 3), 2, (), (2, 3), "x.shape is [2, 3], dim is 2; it refuses a call with dim >= len(x.shape)"),
        ((2, 3), -3, (), (2, 3), "x.shape is [2, 3], dim is -3; it refuses a call with dim < -len(x.shape)"),
        ((2, 3), 0, (1, 0), (2, 3), "steps is [1, 0]; it refuses a call with steps[1] <= 0"),
        (
            (2,),
            0,
            (),
            (3,),
            "x.shape is [2], y.shape is [3]; it refuses a call with 0 not in x.shape and x.shape != y.shape",
        ),
        ((0, 3), 0, (), (3,), ""),
        ((2, 3), 0, (), None, ""),
    ],
)
def test_the_script_follows_shapes_and_scalars(derived, shape, dim, steps, out, reason):
    arguments = [tensor("float32", shape), dim, steps, out and tensor("float32", out)]
    assert constraints_of("2.0.0", A2, derived).refusal("aclnnAxis", arguments) == reason


def test_the_script_knows_that_an_unsigned_number_wraps_round(derived):
    constraints = constraints_of("2.0.0", A2, derived)
    assert constraints.refusal("aclnnWrapping", [tensor("float32", (2,)), 1])
    assert not constraints.refusal("aclnnWrapping", [tensor("float32", ()), 1])


def test_the_script_finds_a_cast_only_if_every_path_makes_it(derived):
    casts = constraints_of("2.0.0", A2, derived).casts("aclnnSingle", [tensor("float64"), tensor("float64"), True])
    assert casts == [(0, "x", "float64", "float32")]


def test_the_script_reads_the_tuples_of_a_declaration(derived):
    def fused(*dtypes):
        return constraints_of("2.0.0", A2, derived).refusal("aclnnFused", list(map(tensor, dtypes)))

    assert not fused("float16", "float32") and not fused("bfloat16", "bfloat16")
    assert fused("float16", "bfloat16") == "scale is bfloat16; with x in float16 it takes float32"


def test_a_chip_lacks_a_kernel_only_if_neither_the_manual_nor_an_installed_cann_has_it(derived):
    arguments = [tensor("float16"), tensor("float32")]
    chips = (A2, "Ascend910_9382", "Ascend910A", P310)
    assert [soc for soc in chips if constraints_of("2.0.0", soc, derived).refusal("aclnnFused", arguments)] == [P310]
