"""The one-line calls that reports show as examples."""

import ast
import subprocess
import sys

import pytest
from support.records import case

from npucompat.plan.traits import new_result
from npucompat.report.repro.calls import call_text
from npucompat.suite import catalogue


@pytest.mark.parametrize(
    ("case_id", "call"),
    {
        "layer_norm/functional/float16/3x35,35,35,35": (
            "layer_norm(x, (35,), y, z)  # x: float16[3, 35], y, z: float16[35]"
        ),
        "eq/functional/float32/127,2": "eq(x, 2)  # x: float32[127]",
        "clamp/functional/float32/767,min=767,max=767": "clamp(x, min=y, max=z)  # x, y, z: float32[767]",
        "transpose/functional/float32/3x5,0,1/transposed": "transpose(x, 0, 1)  # x: float32[3, 5]; x transposed",
        "retired/inplace/int32/2x2,1.5,mode=a b": "retired_(x, 1.5, mode='a b')  # x: int32[2, 2]",
    }.items(),
)
def test_a_case_of_an_old_file_is_shown_as_its_call(case_id, call):
    assert call_text(case(case_id)) == call


def calls_of(op):
    operator = catalogue.operators()[op]
    return [call_text(new_result(one)) for one in catalogue.cases_of(operator, operator.dtypes[:1])]


@pytest.mark.parametrize(
    ("op", "start"),
    {
        "and": "x & y  # x, y: int32[4, 5]",
        "ilshift": "x <<= y",
        "index": "x[y]",
        "slice": "x[:, 1::2]",
        "setitem": "x[1::2] = y",
        "tensor.unfold": "x.unfold(",
        "pad.reflect": "F.pad(x, ",
        "mm.out_dtype": "mm(x, y, ",
        "autocast.linear": "linear(x, y, z)  # x: float32[4, 16], y: float32[5, 16], z: float32[5]; under autocast to",
        "optim.adamw.fused": "torch.optim.AdamW((x0, x1), ",
        "_foreach_add": "_foreach_add(",
    }.items(),
)
def test_a_call_is_short_and_is_python_as_people_write_it(op, start):
    calls = calls_of(op)
    assert calls[0].startswith(start)
    assert all(ast.parse(call) and len(call) < 330 for call in calls)


def test_a_long_list_of_tensors_is_cut():
    (call, *_) = (call for call in calls_of("_foreach_abs") if "x104" in call)
    assert call.startswith("_foreach_abs((x0, x1, ..., x104))  # x0: float32[4, 5], ") and call.endswith("and 102 more")


def test_writing_a_call_loads_no_catalogue():
    code = "import sys, npucompat.report.repro.calls; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
