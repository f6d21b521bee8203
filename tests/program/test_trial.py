"""One program runs on the real torch_npu: sound, with planted faults, and on an older release."""

import shutil
import sys
from pathlib import Path

import pytest
from support.commands import ROOT

from npucompat.analysis.changes import BLOCKING, Kind
from npucompat.analysis.program.compare import compare
from npucompat.analysis.program.numbers import distinct_calls
from npucompat.cli.setup import combination_named
from npucompat.matrix.model import Matrix
from npucompat.model.costs import by_line
from npucompat.model.facts import Status
from npucompat.pipeline import Options
from npucompat.program_pipeline import ProgramPipeline
from npucompat.report.check import program, program_content

TRIAL = Path(__file__).with_name("trial.py")
MARKS = {
    f"trial.py:{number}": line.rpartition("  # ")[2] for number, line in enumerate(TRIAL.read_text().split("\n"), 1)
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trial")
    shutil.copy(TRIAL, folder)
    shutil.copy(ROOT / "tests/support/planted_faults.py", folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(sys, "stderr", sys.__stderr__)
        yield folder


def pipeline():
    return ProgramPipeline(Matrix(cpu_index=""), Options(out=Path(), device="dry"))


def side(release, *arguments):
    found = pipeline().check_command(combination_named(release, Matrix()), ["python", "trial.py", *arguments])
    assert (found.not_run, found.ran.code) == ("", 0)
    return found


@pytest.fixture(scope="module")
def sound(folder):
    return side("current", "judged")


@pytest.fixture(scope="module")
def planted(sound):
    return compare(sound, side("current", "planted", "planted"), dry_suffices=True)


@pytest.fixture(scope="module")
def older(folder):
    return side("2.9.0", "older")


def told(found, *kinds):
    """Returns the operator, the variant, the line's mark and the failure of each finding."""
    parts = ((finding.id.split("/", 3), finding.failure) for finding in found.of_kind(*kinds))
    return [(op, variant, MARKS[line], str(failure)) for (op, variant, _, line), failure in parts]


def test_a_sound_run_has_every_call_right_forward_and_backward(sound):
    calls = distinct_calls(sound).values()
    assert [call.result.op for call in calls if call.result.status is not Status.EMULATED] == [
        "trial.same",
        "trial.other",
    ]
    backward = {call.result.op for call in calls if call.result.cell.variant == "backward"}
    assert backward >= {"conv2d", "batch_norm", "relu", "dropout", "linear", "setitem", "mul", "tanh", "topk"}
    assert compare(sound, sound, dry_suffices=True).exit_code == 0
    assert compare(sound, sound).exit_code == 3


def test_judging_changes_no_result_no_random_state_and_no_cost(folder, sound):
    plain = pipeline().run_command(combination_named("current", Matrix()), ["python", "trial.py", "plain"])
    assert (folder / "plain").read_text() == (folder / "judged").read_text()
    assert [costs.cards for costs in plain.costs] == [costs.cards for costs in sound.ran.costs]
    assert by_line(plain.costs) == by_line(sound.ran.costs)


def test_each_planted_fault_is_traced_to_its_line_and_nothing_else_is_blamed(planted):
    assert sorted(told(planted, Kind.REGRESSION)) == [
        ("acosh", "functional", "acosh", "values"),
        ("erfinv", "functional", "erfinv", "cpu-fallback"),
        ("log", "functional", "log", "values"),
        ("silu", "backward", "silu", "values"),
        ("sub", "functional", "sub", "values"),
        ("tanh", "backward", "tanh", "values"),
    ]
    assert planted.exit_code == 1


def test_an_operator_without_a_reference_is_open_only_if_its_bits_differ(planted):
    assert told(planted, Kind.UNJUDGED) == [("trial.other", "functional", "other", "not-judged")]


@pytest.mark.parametrize("size", [(80, 24), (160, 60)])
def test_the_answer_fits_the_screen_and_has_every_question(planted, size):
    lines = program.as_text(planted, *size).splitlines()
    assert len(lines) < size[1] and max(map(len, lines)) <= size[0]
    assert [line[:2] for line in lines if line[1:3] == ". "][-3:] == ["4.", "5.", "6."]
    assert any("the backward of tanh" in line for line in lines)


def test_a_refusal_that_the_program_catches_and_a_lost_format_are_regressions(older, sound):
    found = compare(older, sound, dry_suffices=True)
    assert told(found, *BLOCKING) == [
        ("half", "functional", "channels_last", "unsupported"),
        ("npu_format_cast", "functional", "format", "format-lost"),
    ]
    assert program.as_text(found, 80, 24).count("REGRESSION: ") == 2
    refusal, lost = found.of_kind(Kind.REGRESSION)
    assert "catches" in program_content.what(refusal)
    assert "allow_internal_format = True" in program_content.advice(lost)


def test_a_failed_capture_a_wrong_value_and_a_copy_that_became_an_alias_are_regressions(older, sound):
    assert told(compare(sound, older, dry_suffices=True), Kind.REGRESSION) == [
        ("lshift", "functional", "capture", "unsupported"),
        ("searchsorted", "functional", "searchsorted", "values"),
        ("to", "functional", "copy", "view"),
    ]
