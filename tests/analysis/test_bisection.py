"""The search for the release with which a failure begins."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.records import case, run_of

from npucompat.analysis.bisection import search
from npucompat.analysis.compare import compare


def searched(history):
    """Release N has the status history[N]. Returns the boundary, and the releases that were measured."""
    runs = [
        run_of(f"2.{at}.0", case("sin/out/float32/a", status), case("cos/out/float32/a"))
        for at, status in enumerate(history)
    ]
    measured = [0]

    def measure(release):
        measured.append(int(release))
        return runs[int(release)]

    finding = compare(runs[0], runs[-1]).findings[0]
    return search(runs[0], runs[-1], finding, [str(at) for at in range(1, len(runs) - 1)], measure), measured


def number(run):
    return int(run.asked.torch_npu.split(".")[1])


@pytest.mark.parametrize(
    ("history", "begins", "skipped"),
    [
        ("pass error error error crash crash", 4, ["1"]),
        ("pass crash pass pass pass crash", 5, ["1"]),
        ("pass crash crash crash", 1, []),
    ],
)
def test_another_failure_is_not_blamed_and_unmeasured_releases_are_named(history, begins, skipped):
    found, _ = searched(history.split())
    assert (number(found.after), found.skipped, found.undecided) == (begins, skipped, [])


@given(st.lists(st.sampled_from(["pass", "error", "crash", "fail", "not-run", "needs-device"]), max_size=12))
def test_the_answer_is_true_of_any_history(middle):
    history = ["pass", *middle, "crash"]
    found, measured = searched(history)
    before, after = number(found.before), number(found.after)
    assert history[after] == "crash" and history[before] in ("pass", "error", "fail")
    assert found.undecided == [str(at) for at in range(before + 1, after)]
    assert {history[int(at)] for at in found.undecided} <= {"not-run", "needs-device"}
    assert all(str(at) in found.skipped or (at in measured and history[at] != "crash") for at in range(before))
