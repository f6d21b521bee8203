"""What models call: modules, optimisers and autocast."""

import sys

import pytest
from msgspec.structs import replace
from support.commands import npucompat, results, run

from npucompat.analysis.changes import Cause, Kind, changes
from npucompat.model.facts import DeviceName, Route, Status
from npucompat.report.repro.script import script
from npucompat.suite import catalogue

OPERATORS = ("nn.transformer_encoder_layer", "optim.adamw.fused", "autocast.linear", "autocast.softmax")


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    chosen = [f"--op={name}" for name in OPERATORS]
    npucompat("run", "--device", "dry", "--workers", "1", "--dtype", "bfloat16", *chosen, cwd=folder)
    cases = [case for case in results(folder)[0].cases if not case.edge]
    return {name: [case for case in cases if case.op == name] for name in OPERATORS}


def test_the_encoder_layer_falls_back_to_the_cpu(measured):
    assert {case.route for case in measured["nn.transformer_encoder_layer"]} == {Route.CPU_FALLBACK}


def test_a_fused_optimiser_steps_with_its_kernel(measured):
    found = {(case.status, "aclnnApplyAdamWV2" in case.kernels) for case in measured["optim.adamw.fused"]}
    assert found == {(Status.EMULATED, True)}


def test_the_dtype_that_autocast_chose_is_recorded_and_compared(measured):
    assert {case.autocast_dtype for case in measured["autocast.linear"] if case.cell[1] == "functional"} == {"bfloat16"}
    old = measured["autocast.softmax"][0]
    assert old.status is Status.EMULATED and old.autocast_dtype == "float32"
    found = changes(old, replace(old, autocast_dtype="bfloat16"))
    assert [(change.kind, change.cause) for change in found] == [(Kind.BEHAVIOUR, Cause.OTHER_DTYPE)]


@pytest.mark.parametrize("name", ["nn.transformer_encoder_layer", "autocast.linear"])
def test_a_repro_script_holds_the_program(tmp_path, name):
    operator = catalogue.operators()[name]
    text = script(catalogue.cases_of(operator)[0], None, None, DeviceName.CPU)
    assert "npucompat" not in text and "no fault seen" in run([sys.executable, "-c", text], tmp_path).stdout
