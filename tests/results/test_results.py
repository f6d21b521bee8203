"""Result files, and how they merge."""

import json
import math

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from support.commands import ROOT, npucompat
from support.records import case, run_of

from npucompat.analysis.merge import merge
from npucompat.errors import InputError
from npucompat.model.facts import Route, Status
from npucompat.model.records import CaseResult, Expected, Selection, Worst
from npucompat.results.files import read_run, read_runs, write_run
from npucompat.results.store import ResultStore

SIN, COS = "sin/functional/float32/4x5", "cos/functional/float32/4x5"
FINITE = st.floats(allow_nan=False, allow_infinity=False)
WORST = st.builds(Worst, st.integers(0, 9), st.tuples(st.integers(0, 99)), FINITE, FINITE, FINITE, st.text(), st.text())
CASES = st.builds(
    CaseResult,
    st.text().map("a/b/c/{}".format),
    st.sampled_from(Status),
    st.none() | st.sampled_from(Route),
    detail=st.text(),
    worst=st.none() | WORST,
    reference=st.none() | FINITE,
    flaky=st.booleans(),
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("format") / "x.result.json"


@given(st.lists(CASES, max_size=5), st.floats(0, 1, exclude_max=True))
def test_a_run_survives_its_file_and_no_part_of_the_file_is_a_run(path, cases, share):
    write_run(path, run := run_of("2.9.0", *cases))
    assert read_run(path) == run
    content = path.read_bytes().rstrip()
    path.write_bytes(content[: math.floor(len(content) * share)])
    with pytest.raises(InputError, match="cut short"):
        read_run(path)


def test_a_file_of_format_1_opens_whole():
    stored = read_run(ROOT / "tests/support/format1.result.json")
    kept = json.loads(msgspec.json.encode(stored))
    original = json.loads((ROOT / "tests/support/format1.result.json").read_text())
    for before, after in zip(original.pop("cases"), kept.pop("cases"), strict=True):
        if before["id"].endswith(".format29"):
            # It ran in the plain format, so its status is no verdict.
            assert after["status"] == "absent" and before.pop("status") in after["detail"]
        assert before.pop("worst", {}).items() <= after.get("worst", {}).items() and before.items() <= after.items()
    assert original.items() <= kept.items() and stored.cases[1].expected == Expected(0, False, "float32", (4, 5))
    assert stored.complete and stored.loaded.torch_npu == "2.9.0.post2"
    assert [one.check for one in stored.cases if one.id == "gelu/out/float32/4x5/empty"] == ["out-resize"]


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [(b'"format":', b'"format":99', "newer"), (b'"pass"', b'"pasz"', "damaged"), (b"sin/", b"sin", "damaged")],
)
def test_a_bad_file_is_refused_by_name_and_never_overwritten(tmp_path, old, new, complaint):
    run = run_of("2.9.0", case(SIN), evidence="dry")
    store = ResultStore(tmp_path, run.asked, Selection())
    store.put(run)
    (file,) = tmp_path.glob("*.json")
    file.write_bytes(damaged := file.read_bytes().replace(old, new))
    done = npucompat("grid", tmp_path, cwd=tmp_path, expect=2)
    assert file.name in done.stderr and complaint in done.stderr and not list(store.stored())
    store.put(run)
    assert [kept.read_bytes() for kept in tmp_path.glob(".replaced/*")] == [damaged] and list(
        read_runs([tmp_path])
    ) == [run]


def test_a_failed_set_up_or_another_chip_replaces_no_result(tmp_path):
    good = run_of("2.9.0", case(SIN))
    for run in (
        good,
        run_of("2.9.0", case(SIN), chip="Ascend310P3"),
        run_of("2.9.0", evidence=None, not_run="index down"),
    ):
        ResultStore(tmp_path, run.asked, Selection()).put(run)
    assert sorted(run.loaded.chip for run in merge(read_runs([tmp_path]))) == ["Ascend310P3", "Ascend910B3"]


def test_a_later_dry_run_leaves_the_hardware_column():
    runs = [run_of("2.9.0", case(SIN, "fail")), run_of("2.9.0", case(SIN, "dispatched"), evidence="dry", date="2027")]
    assert sorted((run.loaded.evidence, run.cases[0].status) for run in merge(runs)) == [
        ("dry", "dispatched"),
        ("npu", "fail"),
    ]


def test_later_cases_replace_earlier_ones_only_under_the_same_rules():
    whole = run_of("2.9.0", case(SIN, "fail"), case(f"{SIN}/dropped", "fail"), case(COS))
    part = run_of("2.9.0", case(SIN, digest="new"), date="2027", selection=Selection(ops=("sin",)), suite="suite2")
    assert [{one.id: one.status for one in run.cases} for run in merge([part, whole])] == [{SIN: "pass", COS: "pass"}]
    assert len(merge([replace(part, judging_version="2"), whole])) == 2


def test_columns_are_in_the_order_of_release():
    versions = ["2.9.0", "2.9.0.post4", "2.9.0.post3", "2.10.0"]
    assert [
        run.asked.torch_npu for run in merge(run_of(version, case(SIN)) for version in sorted(versions))
    ] == versions


def stored_in_turn(folder, *runs):
    for run in runs:
        ResultStore(folder, run.asked, Selection()).put(run)
    return [read_run(path) for path in folder.rglob("*.result.json")]


CUT_SHORT = run_of("2.9.0", case(SIN), case(COS, "not-run"), not_run="the device is gone")


@pytest.mark.parametrize(
    "later",
    [
        run_of("2.9.0", evidence=None, not_run="index down", date="2027"),
        run_of("2.9.0", case(SIN, "not-run"), case(COS, "not-run"), not_run="no memory", date="2027"),
        run_of("2.9.0", case(SIN, "not-run"), case(COS), not_run="no memory", date="2027"),
        run_of("2.9.0", case(SIN), case(COS), chip="Ascend310P3", date="2027"),
    ],
)
def test_measured_cases_are_never_replaced_by_fewer(tmp_path, later):
    kept = stored_in_turn(tmp_path, CUT_SHORT, later)
    assert CUT_SHORT in kept and later in kept


def test_a_run_that_repeats_another_replaces_it_and_the_failures_between(tmp_path):
    whole = run_of("2.9.0", case(SIN), case(COS), date="2028")
    failed = run_of("2.9.0", evidence=None, not_run="index down", date="2027")
    assert stored_in_turn(tmp_path, replace(whole, date="2025"), CUT_SHORT, failed, whole) == [whole]


def test_shards_from_unlike_processors_share_a_column():
    families = {"sin": "elementwise", "gelu": "activations"}
    shards = [Selection(shard=(number, 2)) for number in (1, 2)]
    runs = [
        run_of(
            "2.9.0",
            *(case(f"{op}/out/float32/a") for op in families if shard.includes(op)),
            selection=shard,
            families=families,
            loaded={"cpu_capability": level},
        )
        for shard, level in zip(shards, ("AVX2", "AVX512"), strict=True)
    ]
    (column,) = merge(runs)
    assert column.complete and len(column.cases) == 2 and column.loaded.cpu_capability == "AVX2+AVX512"
