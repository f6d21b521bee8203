"""The shipped tables of CANN's constraints hold known facts."""

import pytest
from support.arguments import A2, FRACTAL_NZ, P310, RELEASES, scalar, tensor, vector
from support.commands import ROOT

from npucompat.emulator.constraints import constraints_of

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
    "LinalgVectorNorm": lambda d: [tensor(d), scalar(2), (0,), False, d, vector(d)],
    "Logit": lambda d: [tensor(d), -1.0, tensor(d)],
    "Mm": lambda d: [tensor(d), tensor(d), tensor(d), 1],
    "Neg": lambda d: [tensor(d)] * 2,
    "Roll": lambda d: [tensor(d), (1,), (0,), tensor(d)],
    "Softplus": lambda d: [tensor(d), scalar(1), scalar(20), tensor(d)],
    "Std": lambda d: [tensor(d), (0,), 1, False, vector(d)],
    "VarCorrection": lambda d: [tensor(d), (0,), 1, False, vector(d)],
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


def test_a_kernel_that_no_cann_names_is_missing_in_every_release():
    assert all("aclnnLessScalar" in constraints_of(cann, A2).missing for cann in RELEASES)


@pytest.mark.parametrize("cann", RELEASES)
@pytest.mark.parametrize(
    ("kernel", "arguments", "reason"),
    [
        ("Add", [tensor("float32", (3,)), tensor("float32"), scalar(1), tensor("float32")], "broadcast("),
        ("Add", [tensor("float32", (0,)), tensor("float32", (3, 1)), scalar(1), tensor("float32", (3, 0))], ""),
        ("Mm", [tensor("float32", (2, 3)), tensor("float32"), tensor("float32"), 1], "mat2.shape is [2, 2]"),
        ("Softmax", [tensor("float32"), 2, tensor("float32")], "dim is 2"),
        ("Softmax", [tensor("float32"), -2, tensor("float32")], ""),
        ("Softmax", [tensor("float32", ()), -1, tensor("float32", ())], ""),
        ("Topk", [vector("float32"), 3, -1, True, True, vector("float32"), vector("int64")], "k is 3"),
    ],
)
def test_shapes_and_scalars_are_checked(cann, kernel, arguments, reason):
    found = constraints_of(cann, A2).refusal(f"aclnn{kernel}", arguments)
    assert reason in found and bool(found) is bool(reason)


def test_each_derived_condition_is_an_expression_of_its_kernels_parameters():
    """The emulator evaluates them, so they may name nothing else."""
    _, *blocks = (ROOT / "src/npucompat/emulator/constraints/sizes.txt").read_text().split("\n\n")
    known = {"len", "max", "min", "prod", "broadcast", "shape", "value"}
    for heading, *lines in map(str.splitlines, blocks):
        code = compile(" or ".join(line.split(maxsplit=2)[2] for line in lines), heading, "eval")
        assert set(code.co_names) <= known | set(heading.split()[1:]), heading
