"""Faults planted in the kernels below the real torch_npu are caught, each in its own cell."""

import re

import pytest
from support.cann_folders import WITH_PLANTED_FAULTS
from support.commands import npucompat, ops, results

from npucompat.model.facts import BROKEN, Status

# A row has the kernel, the fault, the operator, a pattern of the cases that must show it, and the check that fails.
FAULTS = [
    ("Sin", "tail", "sin", "functional/float32/16411$", "values"),
    ("Log1p", "naive", "log1p", "functional/float32/127@tiny", "values"),
    ("LogSoftmax", "ignore-dim", "log_softmax", "functional/float32/2x3x4x5,dim=2", "values"),
    ("Hardshrink", "ignore-lambd", "hardshrink", "functional/float32/127,lambd=1.25$", "values"),
    ("HardshrinkBackward", "boundary", "hardshrink", "backward/float32/127@boundaries", "values"),
    ("Tan", "one-element", "tan", "functional/float32/16411$", "values"),
    ("Asin", "half-precision", "asin", "functional/float32/16411$", "values"),
    ("Acos", "bias", "acos", "functional/float32/63$", "values"),
    ("Atan", "nan-to-zero", "atan", "functional/float32/127@special", "values"),
    ("Sinh", "saturate", "sinh", "functional/float16/127@wide", "values"),
    ("Asinh", "early-overflow", "asinh", "functional/float32/127@huge", "values"),
    ("Acosh", "input-strides", "acosh", "functional/float32/4x5/transposed", "values"),
    ("Atanh", "input-offset", "atanh", "functional/float32/4x5/offset", "values"),
    ("Exp2", "output-strides", "exp2", "out/float32/4x5/strided", "values"),
    ("Expm1", "flush-tiny", "expm1", "functional/float32/127@tiny", "values"),
    ("Log", "clobber-input", "log", "functional/float32/4x5$", "input-changed"),
    ("Log2", "write-outside", "log2", "out/float32/4x5/offset", "wrote-outside"),
    ("Log10", "accumulate", "log10", "out/float32/4x5/prefilled", "values"),
    ("Sqrt", "skip-0d", "sqrt", "out/float32/0d/prefilled", "values"),
    ("Erf", "skip-remainder", "erf", "out/float32/4x5/prefilled", "values"),
    ("Erfc", "idle-inplace", "erfc", "inplace/float32/4x5$", "values"),
    ("Reciprocal", "drop-zero-sign", "reciprocal", "functional/float32/127@special", "values"),
    ("Sigmoid", "bfloat16-only", "sigmoid", "functional/bfloat16/4x5$", "values"),
    ("Cosh", "accept-overlap", "cosh", "inplace/float32/4x5/overlap", "missing-error"),
    ("Round", "ties-away", "round", "functional/float32/127@boundaries", "values"),
    ("Floor", "integers-as-floats", "floor", "functional/int64/127@extremes", "values"),
    ("Maximum", "no-broadcast", "maximum", "functional/float32/4x5,5$", "values"),
    ("Sub", "ignore-alpha", "sub", "functional/float32/4x5,4x5,alpha=0.75", "values"),
    ("Softplus", "ignore-threshold", "softplus", "functional/float32/127,beta=2.0,threshold=3.0$", "values"),
    ("Softmax", "no-shift", "softmax", "functional/float32/3x35,dim=-1@large-mean$", "values"),
    ("TanhBackward", "wrong-gradient", "tanh", "backward/float32/4x5$", "values"),
    ("ReduceSum", "narrow-accumulator", "sum", "functional/float16/70001x2,dim=0$", "values"),
    ("Copy", "truncate", "half", "functional/float32/4x5$", "values"),
]
UNTOUCHED = ("cos", "exp", "neg", "abs", "ceil", "rsqrt", "mul")
DTYPES = ("float32", "float16", "bfloat16", "int64")


def measured(folder, env):
    (folder / "matrix.toml").write_text(WITH_PLANTED_FAULTS)
    selection = [
        *ops(*{fault[2] for fault in FAULTS}, *UNTOUCHED),
        *(word for dtype in DTYPES for word in ("--dtype", dtype)),
    ]
    npucompat(
        "run",
        "--device",
        "npu",
        "--no-smoke-test",
        *selection,
        cwd=folder,
        env=env | {"ASCEND_RT_VISIBLE_DEVICES": "0,1"},
    )
    return {case.id: case for case in results(folder)[0].cases}


@pytest.fixture(scope="module")
def sound(tmp_path_factory, on_test_kernels):
    return measured(tmp_path_factory.mktemp("sound"), on_test_kernels)


@pytest.fixture(scope="module")
def caught(tmp_path_factory, on_test_kernels, sound):
    """Returns the cases that pass on sound kernels and break on the faulty ones."""
    planted = ",".join(f"{kernel}:{fault}" for kernel, fault, *_ in FAULTS)
    faulty = measured(tmp_path_factory.mktemp("faulty"), on_test_kernels | {"PLANTED_FAULTS": planted})
    return [case for case in faulty.values() if case.status in BROKEN and sound[case.id].status is Status.PASS]


def test_sound_kernels_give_no_wrong_value(sound):
    assert [case.id for case in sound.values() if case.check == "values"] == []
    assert sum(case.status is Status.PASS for case in sound.values()) > 4000


@pytest.mark.parametrize(("kernel", "fault", "op", "where", "check"), FAULTS, ids=[f"{f[0]}:{f[1]}" for f in FAULTS])
def test_the_fault_is_caught_in_its_cell(caught, kernel, fault, op, where, check):
    found = [case for case in caught if re.match(f"{op}/{where}", case.id)]
    assert found and {(case.status, case.check) for case in found} == {(Status.FAIL, check)}


def test_no_case_breaks_unless_it_calls_a_faulty_kernel(caught):
    faulty = {prefix + kernel for kernel, *_ in FAULTS for prefix in ("", "aclnn", "aclnnInplace")}
    assert [case.id for case in caught if not faulty & set(case.kernels)] == []


def test_a_fault_of_one_variant_or_dtype_stays_there(caught):
    # Forward mode computes the tangent with the backward kernel.
    assert {case.cell[1] for case in caught if case.op == "tanh"} == {"backward", "jvp"}
    assert {case.cell[2] for case in caught if case.op == "sigmoid"} == {"bfloat16"}
