"""A case in a private format has a verdict only if it ran in that format."""

import pytest
from support.commands import cases, npucompat, ops, results
from support.records import case, run_of

from npucompat.analysis.changes import Kind
from npucompat.analysis.compare import compare
from npucompat.model.facts import Status
from npucompat.results.files import read_run, write_run

ANY = "any/functional/float32/3x35.format29,dim=-1"
CAST = "npu_format_cast/functional/float32/3x40x70,29"


def measured(folder, matrix):
    (folder / "matrix.toml").write_text(matrix)
    selection = ops("any", "log_softmax", "npu_format_cast")
    npucompat("matrix", "--device", "dry", "--dtype", "float32", "--workers", "1", *selection, cwd=folder)
    return {column.asked.id: column for column in results(folder)}


@pytest.fixture(scope="module")
def columns(tmp_path_factory):
    return measured(
        tmp_path_factory.mktemp("formats"),
        '[[combination]]\nid = "default"\ntorch_npu = "2.9.0.post2"\n'
        '[[combination]]\nid = "off"\ntorch_npu = "2.9.0.post2"\nallow_internal_format = false\n',
    )


def test_a_case_turns_the_switch_on_for_itself(columns):
    found = cases(columns["default"])
    assert columns["default"].loaded.settings["allow_internal_format"] == "false"
    assert (found[ANY].formats, found[ANY].status, found[ANY].check) == ((29,), Status.FAIL, "dtype")
    assert (found[CAST].formats, found[CAST].status) == ((29,), Status.EMULATED)


def test_cases_that_share_their_inputs_keep_their_own_formats(columns):
    found = cases(columns["default"], "log_softmax/functional/float32/vendor:256x1000")
    assert sorted(one.formats for one in found.values()) == [(0,), (3,)]


def test_a_combination_that_forbids_them_gives_no_verdict(columns):
    private = [one for one in columns["off"].cases if ".format29" in one.id or ".format3" in one.id or one.id == CAST]
    assert len(private) > 5 and {one.status for one in private} == {Status.ABSENT}
    assert all("plain format" in one.detail for one in private)


def test_the_switch_is_put_back(tmp_path):
    program = """
import torch_npu
from npucompat.devices.dry import Dry
from npucompat.model.job import Settings
from npucompat.torch_internals import allows_internal_format
with Dry(Settings()).allowing_private_formats():
    print(allows_internal_format())
print(allows_internal_format())
"""
    assert npucompat("exec", "current", "--", "python", "-c", program, cwd=tmp_path).stdout.split() == ["True", "False"]


def test_a_stored_case_that_ran_in_the_plain_format_is_no_fix(tmp_path):
    def stored(version, switch, *found):
        run = run_of(version, *found, judging_version="2.2", loaded={"settings": {"allow_internal_format": switch}})
        write_run(path := tmp_path / f"{version}.result.json", run)
        return read_run(path)

    old = stored("2.9.0", "true", case(ANY, "fail", check="dtype", formats=(29,)), case(CAST))
    new = stored("2.9.0.post2", "false", case(ANY, formats=(2,)), case(CAST))
    assert [one.status for one in old.cases] == [Status.FAIL, Status.PASS]
    assert [one.status for one in new.cases] == [Status.ABSENT] * 2
    assert not compare(old, new).of_kind(Kind.FIX) and not compare(new, old).of_kind(Kind.FIX)
