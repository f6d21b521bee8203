"""`--device npu` on the real torch_npu, on the emulator's kernels, in folders laid out as CANN's are."""

import importlib.metadata
import os
import sys

import pytest
from support import cann_folders
from support.commands import cases, npucompat, ops, results, run

from npucompat.model.facts import BROKEN, Evidence, Route, Status

VENDOR_STYLE_TESTS = """
import os, unittest
import numpy as np, torch, torch_npu
from torch_npu.testing.testcase import TestCase, run_tests
from torch_npu.testing.common_utils import create_common_tensor

class TestMine(TestCase):
    def test_a_right(self):
        on_cpu, on_npu = create_common_tensor([np.float32, 29, (16, 32)], -1, 1)
        self.assertRtolEqual(on_cpu.cos().numpy(), on_npu.cos().cpu().numpy())
    def test_b_crash(self):
        os.abort()
    def test_c_wrong(self):
        self.assertRtolEqual(np.zeros(3, np.float32), torch.ones(3).npu().cos().cpu().numpy())
    @unittest.skip("not today")
    def test_d_skipped(self):
        self.fail()
    def test_e_missing(self):
        torch_npu.no_such_function()

if __name__ == "__main__":
    run_tests()
"""
PLAIN = ("sin", "log1p", "hardshrink", "softplus")


@pytest.fixture(scope="module")
def host(tmp_path_factory, kernel_libraries):
    """Both pointers lead to a third version, and the shell has that one active."""
    folder = tmp_path_factory.mktemp("host")
    prefix = folder / "我的 Ascend"
    cann_folders.old_layout(prefix, "8.3.RC1", kernel_libraries)
    cann_folders.new_layout(prefix, "9.1.0", kernel_libraries, ops_version="9.0.0")
    cann_folders.old_layout(prefix, "8.2.RC1", kernel_libraries)
    third = cann_folders.new_layout(prefix, "8.5.0", kernel_libraries)
    for version in ("9.1.0", "8.5.0"):
        cann_folders.nnal(prefix, version)
    (folder / "test_mine.py").write_text(VENDOR_STYLE_TESTS)
    (folder / "test_broken.py").write_text("import no_such_module\n")
    (folder / "matrix.toml").write_text(f"""
        [[combination]]
        id = "old"
        torch_npu = "2.13.0"
        cann = "8.3.rc1"
        [[combination]]
        id = "new"
        torch_npu = "2.13.0"
        cann = "9.1.0"
        allow_internal_format = true
        matmul_hf32 = true
        env = {{ COMBINED_ENABLE = 1 }}
        [cann."8.3.RC1"]
        path = "{prefix}"
        [suite]
        tests = ["test_*.py"]
    """)
    return folder, cann_folders.variables_of(third)


@pytest.fixture(scope="module")
def columns(host):
    if not importlib.metadata.version("torch").endswith("+cpu") and not os.environ.get("CI"):
        pytest.skip("installing for an NPU needs the CPU build of torch; docs/dev/development.md says how to get it")
    folder, variables = host
    npucompat("init", cwd=folder)
    selection = ops(*PLAIN, "special.i0e", "*.py")
    run(
        [sys.executable, "-m", "nox", "-s", "matrix", "--", "--device", "npu", "--no-smoke-test", *selection],
        folder,
        variables | {"TORCH_NPU_DISABLED_WARNING": "1"},
    )
    return {column.asked.id: column for column in results(folder)}


def test_each_combination_loads_its_own_cann(columns):
    assert columns["old"].loaded.components == {"toolkit": "8.3.RC1", "ops": "8.3.RC1"}
    assert columns["new"].loaded.components == {"toolkit": "9.1.0", "ops": "9.0.0", "nnal": "9.1.0"}
    assert [column.loaded.evidence for column in columns.values()] == [Evidence.TEST_KERNELS] * 2
    assert columns["old"].loaded.numpy.startswith("1.") and columns["old"].loaded.torch.endswith("+cpu")


def test_settings_are_applied_and_recorded(columns):
    wanted = ("allow_internal_format", "matmul_hf32", "COMBINED_ENABLE")
    assert [columns["old"].loaded.settings.get(name) for name in wanted] == ["false", "false", None]
    assert [columns["new"].loaded.settings[name] for name in wanted] == ["true", "true", "1"]
    blocked = "log1p/functional/float32/vendor:10x128.format29"
    assert cases(columns["new"])[blocked].formats == (29,) == cases(columns["old"])[blocked].formats


def test_correct_kernels_pass(columns):
    measured = [case for case in columns["old"].cases if case.op in PLAIN and case.check != "missing-error"]
    assert {case.status for case in measured} == {Status.PASS, Status.ABSENT}
    assert cases(columns["old"])["sin/functional/float32/4x5"].kernels == ("aclnnSin",)


def test_every_fallback_is_seen_though_the_warning_is_silenced(columns):
    found = cases(columns["old"], ("special.i0e/functional/", "special.i0e/out/"))
    ordinary = [case for case in found.values() if not case.edge]
    assert len(ordinary) > 20 and {case.route for case in ordinary} == {Route.CPU_FALLBACK}


def statuses(column):
    return [case.status for case in sorted(cases(column, "test_").values(), key=lambda case: case.id)]


def test_users_tests_become_rows(columns):
    assert statuses(columns["old"]) == ["error", "pass", "crash", "fail", "absent", "error"]


def test_a_dry_run_knows_the_cann_and_judges_users_tests(host, tmp_path):
    folder, variables = host
    selection = ops("sin", "gelu", "npu_swiglu", "test_mine.py", "test_broken.py")
    npucompat(
        "run",
        "--device",
        "dry",
        "--cann",
        "8.2.RC1",
        "--out",
        tmp_path / "npucompat-results",
        *selection,
        cwd=folder,
        env=variables,
    )
    (column,) = results(tmp_path)
    found = cases(column)
    assert column.loaded.evidence is Evidence.DRY and column.loaded.kernels_from_cann
    assert found["sin/functional/float32/4x5"].route is Route.ACLNN
    assert found["gelu/functional/float32/4x5"].route is Route.ACLOP
    assert found["npu_swiglu/functional/float32/3x64"].status is Status.UNSUPPORTED
    assert statuses(column) == ["error", "emulated", "crash", "fail", "absent", "error"]


@pytest.mark.parametrize("queue", ["0", "1"])
def test_each_fault_below_torch_npu_gets_its_status_and_costs_one_case(tmp_path, on_test_kernels, queue):
    limit = "timeout = 6" if queue == "0" else ""
    (tmp_path / "matrix.toml").write_text(
        f"{cann_folders.WITH_PLANTED_FAULTS}{limit}\n[defaults]\nenv = {{ TASK_QUEUE_ENABLE = {queue} }}\n"
    )
    planted = {"PLANTED_FAULTS": "Sin:tail,Hardshrink:refuse-float16,Log1p:device-error,Softplus:segfault,Log:hang"}
    hang = ops("log") if queue == "0" else []
    selection = [*ops(*PLAIN, "npu_swiglu"), *hang, "--dtype", "float16"]
    npucompat("run", "--device", "npu", *selection, cwd=tmp_path, env=on_test_kernels | planted)
    (column,) = results(tmp_path)
    refused = {case.op for case in column.cases if case.status is Status.UNSUPPORTED}
    broken = {
        case.id: case.status
        for case in column.cases
        if case.status in BROKEN and case.op not in refused and "vendor" not in case.id
    }
    assert refused == {"hardshrink", "npu_swiglu"}
    assert broken == {
        "sin/functional/float16/16411": Status.FAIL,
        "log1p/functional/float16/17": Status.ERROR,
        "softplus/functional/float16/17": Status.CRASH,
        **({"log/functional/float16/17": Status.TIMEOUT} if hang else {}),
    }
    assert cases(column)["log1p/functional/float16/63"].status is Status.PASS
    assert not any(case.flaky for case in column.cases)


def test_a_program_on_an_npu_gets_the_combinations_switches_and_claims_only_measured_costs(tmp_path, on_test_kernels):
    (tmp_path / "matrix.toml").write_text("[defaults]\nmatmul_hf32 = true\n")
    program = "import torch, torch_npu; print(torch.npu.matmul.allow_hf32, torch.npu.is_initialized())"
    program += "; torch.empty(2**20, device='npu')"
    words = ("exec", "current", "--device", "npu", "--", "python", "-c", program)
    done = npucompat(*words, cwd=tmp_path, env=on_test_kernels)
    assert done.stdout == "True False\n"
    assert "card 0: 4.00 MiB allocated, 20.00 MiB reserved\n" in done.stderr and "  Time: " in done.stderr
    assert "launches" not in done.stderr and "Waits" not in done.stderr


def test_libraries_from_another_cann_make_the_column_not_run(tmp_path, on_test_kernels, kernel_libraries):
    intruder = {"LD_LIBRARY_PATH": f"{kernel_libraries}:{on_test_kernels['LD_LIBRARY_PATH']}"}
    for _ in range(2):
        done = npucompat("run", "--device", "npu", *ops("sin"), cwd=tmp_path, env=on_test_kernels | intruder, expect=1)
        assert "measuring (npu)" in done.stderr, "a run that failed is not one that was interrupted"
    (column,) = results(tmp_path)
    assert "but the process loaded" in column.not_run and not column.cases


@pytest.mark.parametrize("command", ["run", "matrix"])
def test_a_host_without_an_npu_measures_nothing(tmp_path, command):
    npucompat("init", cwd=tmp_path)
    done = npucompat(command, "--device", "npu", cwd=tmp_path, env={"HOME": str(tmp_path)}, expect=1)
    assert "no Ascend driver" in done.stderr and "installing" not in done.stderr
    assert not any(column.cases for column in results(tmp_path))
