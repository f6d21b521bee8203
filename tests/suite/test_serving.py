"""What stock mixtures of experts and servers call."""

from collections import Counter

import msgspec
import pytest
from support.commands import npucompat, ops, results

from npucompat.model.facts import Status
from npucompat.workload.collect import workload_of
from npucompat.workload.format import RecordedCall
from npucompat.workload.replay import replay_of


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serving")
    chosen = ops("_grouped_mm", "histc.integer", "argsort", "linear")
    dtypes = [f"--dtype={dtype}" for dtype in ("bfloat16", "int32", "bool")]
    npucompat("run", "--device", "dry", "--workers", "1", *chosen, *dtypes, cwd=folder)
    return [case for case in results(folder)[0].cases if not case.edge]


@pytest.mark.parametrize(
    "cell",
    [
        ("_grouped_mm", "functional", "bfloat16"),
        ("_grouped_mm", "backward", "bfloat16"),
        ("histc.integer", "functional", "int32"),
        ("argsort", "functional", "bool"),
    ],
)
def test_the_values_of_a_mixtures_calls_are_judged(measured, cell):
    assert {case.status for case in measured if case.cell == cell} == {Status.EMULATED}


def test_linear_reads_the_transpose_of_a_weight_in_fractal_nz(measured):
    blocked = [case for case in measured if case.op == "linear" and case.formats == (29,)]
    assert {case.status for case in blocked} == {Status.EMULATED}
    assert {"aclnnMatmulWeightNz", "aclnnAddmmWeightNz"} <= {kernel for case in blocked for kernel in case.kernels}


def test_a_mixtures_recorded_calls_get_a_reference_and_valid_groups(tmp_path):
    def tensor(dtype, *shape):
        return {"tensor": {"shape": list(shape), "dtype": dtype, "range": [0, 20]}}

    calls = [
        RecordedCall("torch.histc", [tensor("int32", 40)], {"bins": 4, "min": 0, "max": 3}),
        RecordedCall(
            "torch.nn.functional.grouped_mm",
            [tensor("bfloat16", 40, 16), tensor("bfloat16", 4, 16, 8)],
            {"offs": tensor("int32", 4)},
        ),
    ]
    (path := tmp_path / "workload.json").write_bytes(msgspec.json.encode(workload_of([calls], Counter())))
    cases = replay_of(path).cases
    assert cases["histc.integer"][0].operator.reference
    ends = list(cases["_grouped_mm"][0].sample.kwargs["offs"].domain.items)
    assert ends == sorted(ends) and ends[-1] == 40
