"""What a new Ascend host meets: the smoke test, JIT, the compiler's start, and faults of the environment."""

import re

import pytest
from support.cann_folders import WITH_PLANTED_FAULTS
from support.commands import cases, npucompat, ops, results
from support.planted_faults import SLOW_START, UNLUCKY_SIZE

from npucompat.devices import messages
from npucompat.environment.launching.smoke_test import RouteOutcome, SmokeTest, route_result
from npucompat.model.facts import Route, Status
from npucompat.model.job import Measured, Timing
from npucompat.model.records import CaseResult

A_310P = {"NPUCOMPAT_EMULATOR_SOC": "Ascend310P3", "NPUCOMPAT_EMULATOR_JIT": "enable"}


def planted(folder, variables, faults, *words, expect=0, more=""):
    (folder / "matrix.toml").write_text(WITH_PLANTED_FAULTS + more)
    env = variables | {"PLANTED_FAULTS": faults, "PLANTED_CALLS": str(folder / "calls")}
    return npucompat(*words, cwd=folder, env=env, expect=expect).stderr


def processes_that_called(folder, call):
    return len({line.split()[0] for line in (folder / "calls").read_text().splitlines() if f" {call}" in line})


def test_the_smoke_test_takes_each_route_and_outlives_one_wrong_operator(tmp_path, on_test_kernels):
    told = planted(tmp_path, on_test_kernels | A_310P, "Abs:doubled", "smoke", *ops("sin", "cos"))
    assert "passed on Ascend310P3 with CANN 9.2.0, on the emulator" in told and "`jit_compile = true`" in told
    assert re.findall(r"^  (\S+) +OK +([^/]+)", told, re.MULTILINE) == [
        ("host", "transpose"),
        ("aclnn", "add"),
        ("aclop", "npu_slice"),
        ("cpu-fallback", "special.erfcx"),
    ]
    assert re.search(r"Rough estimate: .* for \d{3} cases on 1 card, from the pace of 12 of them", told)
    assert not (tmp_path / "npucompat-results").exists()


def test_a_long_run_does_not_begin_after_a_failed_smoke_test(tmp_path, on_test_kernels):
    words = ["run", "--device", "npu", *ops("sin", "cos", "tan", "exp", "log", "erf")]
    told = planted(tmp_path, on_test_kernels, "Slice:doubled,Transpose:doubled", *words, expect=1)
    (column,) = results(tmp_path)
    assert "No aclop case passed. npu_slice/" in column.not_run and not column.cases
    assert "npucompat doctor --bundle FILE" in told and "docs/doctor.md" in told and "measuring" not in told


def test_the_smoke_test_fails_without_an_npu(tmp_path):
    assert "no Ascend driver" in npucompat("smoke", *ops("sin"), cwd=tmp_path, expect=1).stderr


@pytest.mark.parametrize(
    ("route", "found", "outcome"),
    [
        (Route.ACLOP, [(Status.UNSUPPORTED, None), (Status.ABSENT, None)], RouteOutcome.NOT_TAKEN),
        (Route.ACLOP, [(Status.PASS, Route.ACLNN), (Status.ERROR, None)], RouteOutcome.NOT_TAKEN),
        (Route.ACLOP, [(Status.UNSUPPORTED, None), (Status.TIMEOUT, None)], RouteOutcome.FAILED),
        (Route.ACLNN, [(Status.UNSUPPORTED, None)], RouteOutcome.FAILED),
    ],
)
def test_a_route_is_proved_only_by_a_case_that_took_it(route, found, outcome):
    assert route_result(route, [CaseResult("a/b/c/d", *one) for one in found]).outcome is outcome


def test_the_estimate_counts_an_operators_first_case_once_and_shares_the_cards():
    timings = [Timing(first=3, others=0.5, other_cases=5), Timing(first=1, others=0.5, other_cases=5)]
    test = SmokeTest(Measured(timings=timings), [], operators=10, cases=1010, cards=2)
    assert test.expected_seconds == pytest.approx((10 * 2 + 1000 * 0.1) / 2)


@pytest.fixture(scope="module")
def troubled(tmp_path_factory, on_test_kernels):
    """gelu goes to the compiler, in a process that follows others."""
    folder = tmp_path_factory.mktemp("troubled")
    faults = "Compiler:slow,Sin:no-package,Cos:no-memory,Tan:no-dtype,Exp:bad-argument,Log:internal"
    words = ["run", "--device", "npu", "--dtype", "float16", *ops("sin", "cos", "tan", "exp", "log", "gelu")]
    told = planted(folder, on_test_kernels | A_310P, faults, *words, expect=1, more=f"timeout = {SLOW_START - 1}\n")
    return folder, results(folder)[0], told


def test_jit_is_turned_off_and_the_column_says_so(troubled):
    settings = troubled[1].loaded.settings
    assert (settings["jit_compile"], settings["vendor_jit_compile"]) == ("false", "true")


def test_the_compilers_start_is_no_timeout(troubled):
    assert cases(troubled[1])["gelu/functional/float16/4x5"].route is Route.ACLOP
    assert Status.TIMEOUT not in troubled[1].statuses()


def test_only_an_error_that_may_be_flaky_is_tried_again(troubled):
    folder, column, _ = troubled
    found = {op: cases(column)[f"{op}/functional/float16/{UNLUCKY_SIZE}"].status for op in ("tan", "exp", "log")}
    assert found == {"tan": Status.UNSUPPORTED, "exp": Status.ERROR, "log": Status.ERROR}
    assert [processes_that_called(folder, f"aclnn{name} {UNLUCKY_SIZE}") for name in ("Tan", "Exp", "Log")] == [1, 1, 2]


def test_an_environment_fault_of_one_operator_costs_one_process_and_is_told_once(troubled):
    folder, column, told = troubled
    assert {case.status for case in cases(column, "sin/").values()} == {Status.NOT_RUN}
    assert cases(column)["cos/functional/float16/4x5"].status is Status.NOT_RUN
    assert [processes_that_called(folder, name) for name in ("aclnnSin ", "aclnnCos ")] == [1, 1]
    assert "561112" in column.not_run and told.count("not-run: ") == 1


def test_an_environment_fault_of_every_kernel_ends_the_run(tmp_path, on_test_kernels):
    words = ["run", "--device", "npu", "--dtype", "float16", *ops("sin", "cos", "tan")]
    planted(tmp_path, on_test_kernels, "Everything:aclnnCos", *words, expect=1)
    (column,) = results(tmp_path)
    assert "561112" in column.not_run and processes_that_called(tmp_path, "") == 2
    assert cases(column)["sin/functional/float16/4x5"].status is Status.PASS
    assert {case.status for case in cases(column, "tan/").values()} == {Status.NOT_RUN}


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("EZ0007: OP[Add] x1 has incorrect dtype[: DT_DOUBLE], it should be DT_FLOAT.", "unsupported"),
        ("Input parameter x of Add has incorrect dtype double. It should be float.", "unsupported"),
        ("Invalid_Argument_Tensor_Dtype(EZ0020): Parameter x of Add has incorrect dtype int8.", "unsupported"),
        ("Parameters x and y of Add have incorrect dtypes int8 and bool.", "unsupported"),
        ("Invalid_Argument_Tensor_Format(EZ0017): Parameter x of Add has incorrect format NZ.", "unsupported"),
        ("E70003: In op[Add], the dtype of input[x] should be one of [float], but actually is [int8].", "unsupported"),
        ("EZ3003: No supported Ops kernel and engine are found for [Add1], optype [Add].", "unsupported"),
        ("Config_Error(EZ1013): In the dynamic shape scenario, the JSON file cannot be found.", "unsupported"),
        ("Execution_Error(EZ1009): Reason: 1.SoC version ascend310p verification failed. This SoC is", "unsupported"),
        ("Execution_Error(EZ1009): Failed to execute operator Add. Reason: Tiling failed.", "error"),
        ("lstm_cell input_gates must be float or half", "unsupported"),
        ("Invalid_Argument_Tensor_Shape(EZ0009): Parameter x of Add has incorrect shape [3].", "error"),
        ("Invalid_Argument(EZ0024): Parameter dim of Sum has incorrect value 9.", "error"),
        ("Execution_Error(EZ1008): Failed to execute operator Add.", "error"),
        ("Config_Error_Invalid_Environment_Variable(EZ1002): ASCEND_OPP_PATH is not configured.", "not-run"),
        ("call aclnnAdd failed, error code is 561107", "not-run"),
        ("error code is 500002 EC0010: Failed to import Python module", "not-run"),
    ],
)
def test_canns_error_codes(text, status):
    assert messages.status_of(RuntimeError(text)) == status
