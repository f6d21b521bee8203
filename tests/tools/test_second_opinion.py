"""The catalogue keeps up with torch's OpInfo, and the tool that runs its samples tells which faults a grid lacks."""

import fnmatch
import sys

import pytest
from support.commands import ROOT, npucompat, ops
from support.records import case

from npucompat.model.facts import Check, Status

sys.path.insert(0, str(ROOT / "tools"))

from opinfo import matching, rows, running, trials
from opinfo.trials import Direction, Trial


def test_each_entry_of_opinfo_has_a_row_or_a_reason():
    entries = {(info.name, info.variant_test_name) for info in running.entries()}
    assert len(entries) > 700
    assert sorted(entry for entry in entries if bool(rows.rows_of(*entry)) == bool(rows.why_left_out(*entry))) == []
    names = [".".join(filter(None, entry)) for entry in entries]
    assert [
        one for patterns in rows.LEFT_OUT.values() for one in patterns.split() if not fnmatch.filter(names, one)
    ] == []


WRONG = Trial("nn.functional.gelu", "", "float32", Direction.FORWARD, 0, Status.FAIL, Check.VALUES)
RAISES = Trial("__radd__", "", "int64", Direction.FORWARD, 0, Status.ERROR, detail="RuntimeError: dim 3 of [2, 0]")


@pytest.mark.parametrize(
    ("trial", "in_grid", "is_shown"),
    [
        (WRONG, case("gelu/functional/float32/4", "fail", check="values"), True),
        (WRONG, case("relu/functional/float32/4", "fail", check="values"), False),
        (WRONG, case("gelu/backward/float32/4", "fail", check="values"), False),
        (WRONG, case("gelu/out/float32/4", "fail", check="values"), False),
        (WRONG, case("gelu/functional/int64/4", "fail", check="values"), False),
        (WRONG, case("gelu/functional/float32/4", "fail", check="shape"), False),
        (RAISES, case("add/functional/float32/4", "error", detail="RuntimeError: dim -1 of [0]"), True),
        (RAISES, case("add/functional/int64/4", "error", detail="RuntimeError: no such dtype"), False),
    ],
)
def test_a_fault_is_shown_only_by_one_of_its_own_kind(trial, in_grid, is_shown):
    assert matching.match([trial], [in_grid]).left == ([] if is_shown else [trial])


def test_a_refusal_counts_only_in_a_dtype_that_has_a_cell():
    refused = Trial("mm", "", "int64", Direction.FORWARD, 0, Status.UNSUPPORTED, detail="no such dtype")
    assert matching.match([refused], [case("mm/functional/float32/4")]).without_cell == [refused]
    assert matching.match([refused], [case("mm/functional/int64/4")]).left == [refused]
    assert matching.match([refused], []).left == [refused]


def test_the_samples_run_on_after_a_crash(tmp_path):
    """On this release, an error input of the first operator crashes, and `gelu` is the tanh approximation."""
    chosen = [*ops("adaptive_max_pool3d", "gelu", "topk", "dropout"), "--dtype", "float32"]
    tool = [ROOT / "tools/second_opinion.py", "run", "trials.jsonl", *chosen]
    npucompat("exec", "2.9.0.post2", "--device", "dry", "--", "python", *tool, cwd=tmp_path)
    tried = trials.read(tmp_path / "trials.jsonl")
    found = {(one.name.rpartition(".")[2], one.direction, one.check or one.status) for one in tried if one.call}
    assert {("adaptive_max_pool3d", "invalid", "crash"), ("gelu", "forward", "values")} <= found
    assert {name for name, direction, _ in found if direction != "invalid"}.isdisjoint({"topk", "dropout"})
    invalid = [one.status for one in tried if one.name.endswith("pool3d") and one.direction == "invalid"]
    assert invalid[-1] is not Status.CRASH
