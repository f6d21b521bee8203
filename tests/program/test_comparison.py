"""How two runs of a program are compared, searched and told, on hand-made runs."""

import json

import pytest
from msgspec.structs import replace
from support.records import run_of

from npucompat.analysis.advice import advise_on_program
from npucompat.analysis.bisection import search_in_program
from npucompat.analysis.changes import Kind
from npucompat.analysis.program.compare import compare
from npucompat.analysis.program.findings import Side
from npucompat.matrix.reader import read_matrix
from npucompat.model.costs import CardMemory, Costs, Counts, LineCosts
from npucompat.model.facts import Check, Status
from npucompat.model.job import Incident, IncidentKind, ProgramRun
from npucompat.model.privacy import source_without_data, without_data
from npucompat.model.program import Gap, JudgedCall, Uncaught, Verdicts
from npucompat.model.records import CaseResult, Worst
from npucompat.report.check import advice, program, program_content

LINE = ("train.py:7: y = f(x)",)


def call(op="gelu", share=0.1, inputs="a", status=None, **fields):
    status, check = status or (Status.FAIL if share > 1 else Status.PASS), Check.VALUES if share > 1 else Check.NONE
    result = CaseResult(f"{op}/functional/float32/train.py:7", status, check=check, worst=Worst(0, (), share, 1, share))
    return JudgedCall(result=result, key=op, places=LINE, inputs=inputs, output_dtypes=("float32",), **fields)


def costs(megabytes=100, kernels=100, out_of_memory=0):
    card = CardMemory(card=0, allocated=megabytes * 2**20, reserved=0, out_of_memory=out_of_memory)
    return Costs(cards=(card,), lines=(LineCosts(LINE, Counts(kernels=kernels)),))


def side(*calls, release="2.9.0", error="", incident=None, spent=None):
    run = run_of(release)
    uncaught = [Uncaught(detail=error, places=LINE)] if error else []
    verdicts = Verdicts(loaded=run.loaded, calls=[call("sin"), *calls], uncaught=uncaught)
    incidents = [Incident(incident, "cummax", "why", LINE)] if incident else []
    return Side(asked=run.asked, ran=ProgramRun(int(bool(error)), incidents, [spent or costs()], verdicts=verdicts))


def gap(kind, **fields):
    return call(status=Status.DISPATCHED, gap=kind, **fields)


ONLY_RANDOM = replace(side().verdicts, calls=[gap(Gap.RANDOM)])
CASES = {
    "wrong": (side(call()), side(call(share=2)), 1, "values"),
    "wrong on other data": (side(call()), side(call(share=50, inputs="b")), 1, "values"),
    "near the bound on other data": (side(call(share=0.7)), side(call(share=1.2, inputs="b")), 0, "near-bound"),
    "wrong on both sides": (side(call(share=2)), side(call(share=30, inputs="b")), 0, ""),
    "far more wrong": (side(call(share=2)), side(call(share=3000, inputs="b")), 1, "values"),
    "wrong on one rank": (side(call()), side(call(), call(share=9), call()), 1, "values"),
    "wrong where the old side never came": (side(error="OSError"), side(call(share=9)), 3, "runs-now values"),
    "fixed": (side(call(share=9)), side(call()), 0, "right-now"),
    "random": (side(gap(Gap.RANDOM)), side(gap(Gap.RANDOM, inputs="b")), 0, ""),
    "no reference": (side(gap(Gap.NO_REFERENCE)), side(gap(Gap.NO_REFERENCE, inputs="b")), 3, "gap-no-reference"),
    "too large": (side(gap(Gap.TOO_LARGE, inputs="")), side(gap(Gap.TOO_LARGE, inputs="")), 3, "gap-too-large"),
    "gradient lost": (side(call(requires_grad=True)), side(call()), 1, "no-graph"),
    "new error": (side(), side(error="ImportError"), 1, "uncaught"),
    "error on both sides": (side(error="OSError"), side(error="OSError"), 3, "always-fails"),
    "wrong before an error on both sides": (
        side(call(), error="OSError"), side(call(share=9), error="OSError"), 1, "always-fails values",
    ),
    "not emulated, and caught": (side(), side(incident=IncidentKind.NOT_EMULATED), 3, "not-emulated"),
    "gap and error": (side(), side(incident=IncidentKind.NOT_EMULATED, error="X"), 3, "not-emulated uncaught"),
    "not emulated on the old side": (side(incident=IncidentKind.NOT_EMULATED), side(), 3, "not-emulated"),
    "always on the CPU": (side(incident=IncidentKind.CPU_FALLBACK), side(incident=IncidentKind.CPU_FALLBACK), 0, ""),
    "ranks disagree": (side(), side(incident=IncidentKind.COLLECTIVE_FAILED), 1, "collective-failed"),
    "off the device": (side(), Side(asked=side().asked), 1, "off-device"),
    "only random calls": (side(), replace(side(), ran=ProgramRun(0, [], verdicts=ONLY_RANDOM)), 3, ""),
    "resumed": (side(*(replace(call(), places=(f"train.py:{n}",)) for n in (8, 9))), side(), 3, "fewer-calls"),
    "not installed": (side(), Side(asked=side().asked, not_run="no wheel"), 3, ""),
    "costlier": (side(), side(spent=costs(150, 200)), 0, "peak-memory launches"),
    "no longer fits": (side(), side(spent=costs(out_of_memory=1)), 1, "out-of-memory"),
}  # fmt: skip


@pytest.mark.parametrize(("old", "new", "code", "keys"), CASES.values(), ids=CASES)
def test_the_findings_and_the_exit_code(old, new, code, keys):
    found = compare(old, new)
    assert (found.exit_code, " ".join(str(one.what.key) for one in found.of_kind(*Kind))) == (code, keys)
    assert json.loads(program.as_json(found))["exit_code"] == code
    for text in (program.as_text(found, 80, 24), program.as_text(found, 80, None), program.as_markdown(found)):
        assert ("SAFE" in text) == (code == 0) and "Something new" not in text


@pytest.mark.parametrize(
    ("name", "code"),
    [("wrong", 0), ("no reference", 0), ("no longer fits", 0), ("new error", 3), ("error on both sides", 3)],
)
def test_the_printed_entries_accept_the_findings_but_not_what_an_error_hides(tmp_path, name, code):
    old, new, *_ = CASES[name]
    entries = "\n".join(program_content.accept_entries(compare(old, new)))
    (file := tmp_path / "matrix.toml").write_text(f'[[combination]]\ntorch_npu = "2.9.0"\n{entries}')
    accepted = read_matrix(file).accepted
    found = compare(old, new, accepted)
    assert found.exit_code == code and found.of_kind(Kind.ACCEPTED) and not found.unused_acceptances
    assert compare(old, old, [replace(accepted[0], case="sin/*/train.py:8")]).unused_acceptances


HISTORY = {"2.9.0.post2": 0.1, "2.9.0.post6": 9, "2.10.0": 0.1, "2.11.0": 9, "2.12.0": 9}


def runner(ran):
    def run(release):
        ran.append(release)
        return side(call(share=HISTORY[release]), release=release)

    return run


def test_advise_runs_only_the_releases_that_it_needs():
    found = advise_on_program(side(call()), list(HISTORY)[::-1], runner(ran := []), (), False)
    assert ran == ["2.12.0", "2.11.0", "2.10.0", "2.9.0.post6", "2.9.0.post2"]
    assert (found.overall.release, found.same_torch.release, found.exit_code) == ("2.10.0", "2.9.0.post2", 0)
    told = advice.as_text(found, advice.Search({}), 120)
    assert told.startswith("MOVE TO 2.10.0") and "gelu gives wrong values (gelu at train.py:7)" in told
    assert json.loads(advice.as_json(found, advice.Search({})))["releases"][0]["outcome"] == "blocked"


def test_advise_tries_nothing_if_the_program_fails_on_the_old_side():
    found = advise_on_program(side(error="OSError"), list(HISTORY), runner(ran := []), (), False)
    assert (ran, found.exit_code) == ([], 3) and "fails on the old side" in advice.as_text(
        found, advice.Search({}), 120
    )


def test_bisect_follows_one_finding():
    good, bad = side(call()), runner([])("2.12.0")
    (sought,) = compare(good, bad).of_kind(Kind.REGRESSION)
    found = search_in_program(good, bad, sought, ["2.9.0.post2", "2.10.0", "2.11.0"], runner(ran := []))
    assert (found.before.asked.torch_npu, found.after.asked.torch_npu, ran) == (
        "2.10.0",
        "2.11.0",
        ["2.10.0", "2.11.0"],
    )


@pytest.mark.parametrize(
    ("line", "masked"),
    [
        ('y = f("a prompt", key=\'s3cr3t\').to("npu:0")  # note', 'y = f("…", key="…").to("npu:0")'),
        ("x = torch.tensor([[101, 7592], [3, -4.5]])[0].npu()", "x = torch.tensor([…])[0].npu()"),
        ('g("it is \\" #1", "cut off', 'g("…", "…"'),
        ('end of a prompt""").to(x)', ""),
    ],
)
def test_a_source_line_loses_its_data(line, masked):
    assert source_without_data(line) == masked


@pytest.mark.parametrize(
    ("message", "masked"),
    [
        ("assert tensor([1., 2.], device='npu:0', grad_fn=<Mul>) == 1", "assert tensor(…) == 1"),
        ("assert 'tell me more' == '你好'", 'assert "…" == "…"'),
        ("\"sin\" not implemented for 'Half', can't take [2, 3]", None),
        ("'Tensor' object has no attribute 'foo'", None),
    ],
)
def test_a_message_loses_its_data_and_keeps_its_names(message, masked):
    assert without_data(message) == (masked or message)
