"""The oldest torch_npu for Python 3.11, on torch 2.1 and numpy 1. It links CANN's graph engine, as no new one does."""

import re

import pytest
from support.commands import cases, npucompat, ops, results

from npucompat.devices.messages import why_not_loaded
from npucompat.model.facts import BROKEN, Check, Route, Status

MATRIX = '[[combination]]\ntorch_npu = "2.1.0.post8"\n'
TRAINING = """
import torch, torch_npu
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2)).npu()
model(torch.randn(3, 4).npu()).square().mean().backward()
torch.optim.SGD(model.parameters(), lr=0.1).step()
"""


@pytest.fixture(scope="module")
def column(tmp_path_factory):
    folder = tmp_path_factory.mktemp("old")
    (folder / "matrix.toml").write_text(MATRIX)
    selection = [*ops("elu", "argsort", "linalg.vector_norm"), "--dtype", "float32", "--dtype", "complex64"]
    npucompat("matrix", "--device", "dry", "--workers", 1, *selection, cwd=folder)
    (column,) = results(folder)
    return column


def test_it_starts_with_the_numpy_that_its_torch_needs(column):
    assert column.complete
    assert column.loaded.torch.startswith("2.1.0") and column.loaded.numpy.startswith("1.")


def test_old_torchs_own_inaccuracy_does_not_reach_a_kernel(column):
    found = cases(column, "elu/")
    assert found["elu/functional/float32/127@near-underflow"].status is Status.EMULATED
    assert found["elu/backward/float32/4x5"].status is Status.EMULATED
    assert not [case.id for case in found.values() if case.status in BROKEN]


def test_a_legacy_operator_takes_the_largest_int32_for_infinity(column):
    case = cases(column)["linalg.vector_norm/functional/float32/3x35,ord=inf,dim=1"]
    assert (case.status, case.route) == (Status.EMULATED, Route.ACLOP)


def test_a_call_that_this_torch_does_not_have_is_absent(column):
    assert {case.status for case in cases(column, "argsort/out/").values()} == {Status.ABSENT}


def test_it_has_forward_mode_and_altered_calls_but_no_graphs(column):
    assert cases(column)["elu/jvp/float32/4x5/tangent"].status is Status.EMULATED
    assert {case.status for case in cases(column, "elu/graph/").values()} == {Status.ABSENT}
    assert any(case.invalid for case in column.cases)
    assert [case.id for case in column.cases if case.status is Status.NOT_RUN] == []


def test_a_dtype_that_the_host_gets_wrong_is_a_fault_whatever_cann_would_do(column):
    case = cases(column)["linalg.vector_norm/functional/complex64/3x35,dim=-1"]
    assert (case.status, case.check) == (Status.FAIL, Check.DTYPE)


def test_a_fault_of_its_own_is_found(column):
    case = cases(column)["argsort/functional/float32/3x19.format29,stable=True"]
    assert (case.status, case.check) == (Status.FAIL, Check.VALUES)


def test_it_finds_canns_version_and_so_takes_the_foreach_optimisers(tmp_path):
    (tmp_path / "matrix.toml").write_text(MATRIX)
    program = "import torch, torch_npu, sys; print(sys.modules['torch.optim.optimizer']._get_foreach_kernels_supported_devices())"  # noqa: E501
    assert "'npu'" in npucompat("exec", "2.1.0.post8", "--", "python", "-c", program, cwd=tmp_path).stdout


def test_a_programs_calls_are_judged_forward_and_backward(tmp_path):
    (tmp_path / "matrix.toml").write_text(MATRIX)
    (tmp_path / "train.py").write_text(TRAINING)
    done = npucompat("check", "2.1.0.post8", "2.1.0.post8", "--device", "dry", "--", "python", "train.py", cwd=tmp_path)
    assert re.search(r"calls that are right: [1-9]\d* forward, [1-9]\d* backward", done.stdout)


def test_a_release_that_does_not_load_is_not_blamed_on_the_users_set_up():
    of_cann, of_torch = (
        f"ImportError: /x/torch_npu/lib/libtorch_npu.so: undefined symbol: {symbol}"
        for symbol in ("_ZN2ge8Operator12AttrRegisterEPKcl", "_ZN2at6native11exp_sparse_ERNS_6TensorE")
    )
    assert "emulator lacks _ZN2ge8Operator" in why_not_loaded(of_cann, "2.5.1", "2.5.1+cu124", on_emulator=True)
    assert "The preview torch_npu 2.10.0rc1" in why_not_loaded(of_torch, "2.10.0rc1", "2.10.0+cpu", on_emulator=False)
    assert not why_not_loaded(of_cann, "2.5.1", "2.5.1+cpu", on_emulator=False)
    assert not why_not_loaded(of_torch, "2.10.0rc1", "2.9.0+cpu", on_emulator=True)
    assert not why_not_loaded(of_torch, "2.10.0", "2.10.0+cpu", on_emulator=True)
