"""Files that a released npucompat wrote open whole. Their names are the commits that wrote them."""

import json

import msgspec
import pytest
from support.commands import ROOT, npucompat

from npucompat.results.files import read_run, write_run
from npucompat.workload.replay import replay_of

DATA = ROOT / "tests/data"
RESULT = DATA / "8029c3d.result.json"


def test_a_result_keeps_every_field_and_gains_its_traits(tmp_path):
    run, original = read_run(RESULT), json.loads(RESULT.read_text())
    kept = json.loads(msgspec.json.encode(run))
    for before, after in zip(original.pop("cases"), kept.pop("cases"), strict=True):
        assert before.items() <= after.items()
    assert original.items() <= kept.items()
    (empty,) = (case for case in run.cases if case.id == "gelu/out/float32/4x5/empty")
    assert (empty.traits.out, [tensor.shape for tensor in empty.traits.tensors]) == ("empty", [(4, 5)])
    write_run(tmp_path / "again.json", run)
    assert read_run(tmp_path / "again.json") == run


def test_two_results_of_that_release_still_compare(tmp_path):
    (tmp_path / "old").write_text(RESULT.read_text().replace('"fail"', '"emulated"'))
    words = "--op", "gelu", "--device", "dry"
    assert (
        "gelu/out/float32/4x5/empty"
        in npucompat("check", "old", RESULT, *words, "--all", cwd=tmp_path, expect=1).stdout
    )
    npucompat("check", RESULT, RESULT, *words, cwd=tmp_path)


@pytest.mark.parametrize("commit", ["f6c3e18", "8029c3d"])
def test_every_call_of_a_workload_is_replayed(commit):
    path = DATA / f"{commit}.workload.json"
    recorded = sum(call.get("count", 1) + call.get("backward", 0) for call in json.loads(path.read_text())["calls"])
    replay = replay_of(path)
    assert not replay.not_replayed
    assert sum(case.calls for cases in replay.cases.values() for case in cases) == recorded > 9
