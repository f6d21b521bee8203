"""The search for the newest release with no regression, and its answer."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from support import index
from support.commands import npucompat
from support.records import case, run_of

from npucompat.analysis.advice import advise
from npucompat.analysis.compare import compare
from npucompat.matrix.model import Remark
from npucompat.matrix.published import Published
from npucompat.matrix.reader import read_matrix
from npucompat.matrix.successors import Successors
from npucompat.model.records import NotReplayed, Selection, judging_version_for
from npucompat.report.check import advice as report
from npucompat.results.files import write_run

OPS = ("cos", "gelu", "sin")
OLD = "2.9.0"
# gelu breaks, recovers and breaks again.
HISTORY = {
    "2.9.0.post2": {"gelu": "error"},
    "2.9.0.post4": {},
    "2.9.0.post6": {"sin": "crash"},
    "2.9.0.post9": {"gelu": "error", "cos": "error"},
    "2.10.0": {"gelu": "error"},
    "2.11.0": {},
    "2.12.0": {"gelu": "error", "sin": "error"},
    "2.13.0": {"gelu": "error"},
}


def release(version, faults, only=(), **options):
    if faults is None:
        return run_of(version, evidence=None, not_run="It lacks a symbol.", selection=Selection(ops=only))
    cases = [case(f"{op}/out/float32/a", faults.get(op, "pass")) for op in only or OPS]
    return run_of(version, *cases, selection=Selection(ops=only), **options)


def advised(history, old=None, evidence="npu", **options):
    """The advice, and what was measured for it."""
    measured = []

    def measure(version, only):
        measured.append(" ".join((version, *only)))
        return release(version, history[version], only, evidence=evidence)

    return advise(old or release(OLD, {}, evidence=evidence), list(history)[::-1], measure, **options), measured


def text(advice):
    return report.as_text(advice, report.Search({}), 120)


def test_a_history_that_breaks_and_recovers():
    advice, measured = advised(HISTORY)
    assert (advice.same_torch.release, advice.overall.release, advice.exit_code) == ("2.9.0.post4", "2.11.0", 0)
    assert measured == [
        "2.13.0", "2.12.0 gelu", "2.11.0 gelu", "2.11.0", "2.9.0.post9 gelu", "2.9.0.post6 gelu", "2.9.0.post6",
        "2.9.0.post4 gelu sin", "2.9.0.post4",
    ]  # fmt: skip
    told = text(advice)
    assert told.startswith("MOVE TO 2.11.0") and "torch_npu 2.9.0.post4, with torch 2.9.0 and CANN 9.0.0" in told
    assert "2.13.0, 2.12.0*, 2.9.0.post9*\n    An error is raised (gelu)" in told and "* There may be more" in told
    document = json.loads(report.as_json(advice, report.Search({})))
    outcomes = {one["torch_npu"]: (one["outcome"], one.get("partial")) for one in document["releases"]}
    assert outcomes["2.12.0"] == ("blocked", True) and outcomes["2.10.0"] == ("not-measured", None)
    assert document["same_torch"]["cann"] == "9.0.0"


FAULTS = st.none() | st.dictionaries(st.sampled_from(OPS), st.sampled_from(["error", "needs-device", "not-run"]))


@given(st.fixed_dictionaries(dict.fromkeys(HISTORY, FAULTS)))
def test_the_answer_is_that_of_measuring_everything(history):
    advice, measured = advised(history)
    truth = {one: compare(release(OLD, {}), release(one, faults)).exit_code for one, faults in history.items()}
    clean = [one for one in reversed(history) if truth[one] == 0]
    same_torch = [one for one in clean if one.startswith(OLD)]
    assert [one and one.release for one in (advice.overall, advice.same_torch)] == [
        next(iter(found), None) for found in (clean, same_torch)
    ]
    assert all(trial.outcome == truth[trial.release] for trial in advice.trials)
    above = list(reversed(history))[: list(reversed(history)).index(clean[0]) if clean else None]
    assert all(one in text(advice) for one in above) and len(measured) == len(set(measured))
    assert (advice.exit_code == 3) == any(truth[trial.release] == 3 for trial in advice.trials)


def test_a_release_that_cannot_be_judged_is_named_and_never_recommended():
    advice, measured = advised({"2.10.0": {}, "2.11.0": None, "2.12.0": {"gelu": "error"}})
    assert (advice.overall.release, advice.exit_code, measured.count("2.11.0")) == ("2.10.0", 3, 0)
    assert "2.11.0\n    Cannot be judged. It is not-run: It lacks a symbol." in text(advice)


@pytest.mark.parametrize(
    ("history", "options", "code", "headline"),
    [
        ({}, {}, 0, "STAY ON 2.9.0: there is no newer"),
        ({"2.10.0": {"sin": "crash"}}, {}, 1, "STAY ON 2.9.0: every newer"),
        ({"2.10.0": {"sin": "crash"}}, {"evidence": "dry"}, 1, "STAY ON"),
        ({"2.10.0": {"sin": "crash"}}, {"accepted": [Remark(text="unused", op="sin")]}, 0, "MOVE TO 2.10.0"),
        ({"2.10.0": {}}, {"evidence": "dry"}, 3, "CANNOT TELL for sure, but no regression was seen in 2.10.0"),
        ({"2.10.0": {}}, {"evidence": "dry", "dry_suffices": True}, 0, "MOVE TO 2.10.0"),
    ],
)
def test_exit_codes_follow_check(history, options, code, headline):
    advice, _ = advised(history, **options)
    assert advice.exit_code == code and text(advice).startswith(headline)


@pytest.mark.parametrize(
    ("old", "why", "runs"),
    [
        (release(OLD, None), "The old side is not-run", 0),
        (
            release(OLD, {}, skipped_calls=[NotReplayed("item", "unknown", 2)]),
            "left out 2 calls of the workload: item",
            0,
        ),
        (release(OLD, {}, chip="Ascend310P3"), "different chips", 1),
    ],
)
def test_measuring_stops_where_no_release_could_be_judged(old, why, runs):
    advice, measured = advised(HISTORY, old)
    assert (advice.exit_code, advice.overall, len(measured)) == (3, None, runs) and why in text(advice)


def test_text_from_a_run_stays_text_in_markdown():
    broken = replace(release("2.10.0", None), not_run="<img src=x> | @all")
    advice = advise(release(OLD, {}), ["2.10.0"], lambda *_: broken)
    assert "&lt;img src=x&gt; \\| &#64;all" in report.as_markdown(advice, report.Search({}))


def test_successors_keep_the_old_set_up_and_take_the_vendors_cann(tmp_path):
    (tmp_path / "matrix.toml").write_text(
        '[defaults]\nsoc = "910B1"\n'
        '[[combination]]\nid = "prod"\ntorch_npu = "2.9.0"\ncann = "8.3.RC1"\nsoc = "310P3"\nconv_hf32 = false\n'
        '[[combination]]\nid = "next"\ntorch_npu = "2.12.0"\nsoc = "310P3"\nconv_hf32 = false\n'
    )
    matrix = read_matrix(tmp_path / "matrix.toml")
    successors = Successors(matrix.combinations[0], matrix)
    wheels = dict.fromkeys(("2.8.0.post5", "2.9.0", "2.9.0.post2", "2.9.0.post3", "2.12.0"), ("3.11",))
    newest, other = successors.among(Published(wheels=wheels), betas=False).values()
    assert (successors.name_of(newest), successors.name_of(other)) == ("next", "")
    assert (other.asked.cann, other.asked.soc, other.settings.conv_hf32) == ("9.0.0", "Ascend310P3", False)


def test_the_command_tells_of_a_release_that_cannot_be_installed(tmp_path):
    index.add_wheels(tmp_path / "wheels", "2.9.0", "2.9.0.post2", "2.10.0")
    env = index.only(tmp_path, PIP_NO_INDEX="1", PIP_FIND_LINKS=str(tmp_path / "wheels"))
    write_run(
        tmp_path / "old.result.json", release(OLD, {}, evidence="dry", judging_version=judging_version_for("dry"))
    )
    options = ["--op", "sin", "--dtype", "float32", "--device", "dry", "--within", "2.9.*", "--format", "json"]
    document = json.loads(npucompat("advise", "old.result.json", *options, cwd=tmp_path, env=env, expect=3).stdout)
    (tried,) = document["releases"]
    assert (tried["torch_npu"], tried["outcome"], document["overall"]) == ("2.9.0.post2", "not-judged", None)
    assert "torch 2.9.0 does not exist" in tried["doubts"][0]
    newest = npucompat("advise", "2.10.0", "--op", "sin", cwd=tmp_path, env=env)
    assert newest.stdout.startswith("STAY ON 2.10.0: there is no newer release") and not newest.stderr
