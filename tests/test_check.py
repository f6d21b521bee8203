"""What counts as a regression, and when an upgrade may be called safe."""

import json

import pytest
from msgspec.structs import replace
from support.commands import npucompat
from support.records import case, run_of

from npucompat.results.compare import compare
from npucompat.results.records import Api, Selection, Worst
from npucompat.results.store import write_run

SIN, COS = "sin/out/float32/4x5", "cos/functional/float32/4x5"


def off_by(ulps):
    return {"worst": Worst(0, (0,), ulps * 1e-7, ulps, ulps / 8192)}


@pytest.mark.parametrize(
    ("old", "new", "kinds"),
    [
        *(
            ({}, {"status": status}, ["regression"])
            for status in ("fail", "error", "crash", "timeout", "unsupported", "absent")
        ),
        ({}, {"route": "cpu-fallback"}, ["regression"]),
        ({"status": "fail", "check": "values"}, {"status": "fail", "check": "dtype"}, ["regression"]),
        ({"status": "fail", "check": "values"}, {"status": "fail", "check": "values"}, []),
        ({"status": "error", "detail": "one wording"}, {"status": "error", "detail": "another"}, []),
        ({"status": "absent"}, {"status": "fail"}, []),
        ({}, {"status": "absent", "check": "refused"}, ["regression"]),
        ({"status": "needs-device"}, {"status": "absent", "check": "refused"}, []),
        ({"status": "absent", "check": "refused"}, {"status": "fail"}, ["regression"]),
        ({}, {"status": "fail", "flaky": True}, ["unsettled"]),
        ({"reference": 1.0}, {"reference": 2.0}, ["meaning"]),
        ({"reference": 1.0}, {"reference": 1.000001}, []),
        (off_by(1), off_by(50), ["error-growth"]),
        (off_by(1), off_by(3), []),
        ({"route": "aclop"}, {}, ["route"]),
        ({"kernels": ("aclnnSin",)}, {"kernels": ("aclnnSinV2",)}, ["kernels"]),
        ({"status": "crash"}, {}, ["fix"]),
    ],
)
def test_each_change_has_its_kind(old, new, kinds):
    found = compare(run_of("2.9.0", case(SIN, **old), case(COS)), run_of("2.10.0", case(SIN, **new), case(COS)))
    assert [finding.kind for finding in found.findings] == kinds
    assert found.exit_code == (1 if "regression" in kinds else 3 if "unsettled" in kinds else 0)


@pytest.mark.parametrize(
    ("new", "reason"),
    [
        (run_of("2.10.0", evidence=None, not_run="no such wheel"), "no such wheel"),
        (run_of("2.10.0", case(SIN), case(COS, "not-run", detail="out of memory")), "incomplete"),
        (run_of("2.10.0", case(SIN)), "one side only"),
        (run_of("2.10.0", case(SIN, "fail"), case(COS), evidence="cpu"), "different kinds"),
        (run_of("2.10.0", case(SIN), case(COS), suite="suite2"), "different suites"),
    ],
)
def test_safe_must_be_earned(new, reason):
    found = compare(run_of("2.9.0", case(SIN), case(COS)), new)
    assert found.exit_code == 3 and reason in " ".join(found.doubts)


def test_removed_and_changed_api_is_listed_but_a_new_option_is_not():
    old = Api({"f": "(a)", "g": "(a, b=1)", "h": "(a)"}, {"npu::k": "npu::k(Tensor x) -> Tensor"})
    new = Api({"g": "(a, b=2)", "h": "(a, c=None)"}, {"npu::k": "npu::k(Tensor x, int n) -> Tensor"})
    found = compare(run_of("2.9.0", case(SIN), api=old), run_of("2.10.0", case(SIN, kernels=("aclnnNew",)), api=new))
    assert [" ".join(line.split()[:2]) for line in found.api_changes] == ["removed f", "changed g:", "changed npu::k:"]
    assert found.new_kernels == ["aclnnNew"]


@pytest.fixture
def sides(tmp_path):
    many = [f"op{number}/out/float32/4x5" for number in range(300)]
    write_run(tmp_path / "old.json", run_of("2.9.0", *(case(name) for name in (SIN, *many))))
    wrong = [case(name, "fail", check="values", detail=f"<b>{chr(97 + at % 26) * 5}|") for at, name in enumerate(many)]
    write_run(tmp_path / "new.json", run_of("2.10.0", *wrong, replace(case(SIN, "crash"), calls=9)))
    return tmp_path


def test_the_verdict_fits_a_screen_and_leads_with_the_most_called(sides):
    lines = npucompat(
        "check", "old.json", "new.json", cwd=sides, env={"COLUMNS": "80", "LINES": "24"}, expect=1
    ).stdout.splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) <= 80 and lines[lines.index("Regressions:") + 2].strip() == SIN
    assert "<b>" not in npucompat("check", "old.json", "new.json", "--format", "md", cwd=sides, expect=1).stdout


def test_accepted_regressions_pass_and_idle_entries_are_reported(sides):
    (sides / "matrix.toml").write_text(
        "".join(f'[[accept]]\nop = "{op}"\nreason = "known"\n' for op in ("op*", "sin", "sinn"))
    )
    document = json.loads(npucompat("check", "old.json", "new.json", "--format", "json", cwd=sides).stdout)
    assert document["unused_acceptances"] == ["sinn (known) Did you mean 'sin'?"] and {
        finding["kind"] for finding in document["findings"]
    } == {"accepted"}


def test_stored_parts_are_not_taken_for_the_whole(tmp_path):
    for name in ("old", "new"):
        write_run(tmp_path / name, run_of("2.9.0", case(SIN), selection=Selection(ops=("sin",))))
    assert "only a selection" in npucompat("check", "old", "new", cwd=tmp_path, expect=3).stdout
    npucompat("check", "old", "new", "--op", "sin", cwd=tmp_path)
    assert "Did you mean 'current'" in npucompat("check", "old", "curent", cwd=tmp_path, expect=2).stderr
