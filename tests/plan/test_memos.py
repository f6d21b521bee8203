"""What is kept between releases changes no result, whatever state it is in."""

import os
import time
import warnings

import numpy as np
import pytest
import torch
from msgspec.structs import replace
from support.commands import cases, npucompat, ops, results

from npucompat.devices.plain import Cpu
from npucompat.environment.disk import storage
from npucompat.environment.launching.dependencies import memos_digest
from npucompat.environment.launching.stack import Stack
from npucompat.judge.measure import Measurer
from npucompat.judge.reference import Reference
from npucompat.model.facts import Check, Evidence, Status
from npucompat.model.job import Extras
from npucompat.model.records import Asked, Run, Selection
from npucompat.plan.batches import batches_of
from npucompat.plan.digests import case_digests
from npucompat.plan.memo import NO_MEMO, Memo
from npucompat.plan.traits import traits_of
from npucompat.suite import catalogue, functions


def float32_cases(*names):
    return [case for name in names for case in catalogue.cases_of(catalogue.operators()[name], ["float32"])]


def measured(some, memo=NO_MEMO):
    device = Cpu()
    device.evidence = Evidence.CUDA
    measurer = Measurer(device, (), lambda: None)
    measurer.memo = memo
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = [measurer.measure(case).result for case in some]
    memo.save()
    return found


def test_a_memo_gives_the_same_results_without_any_reference(tmp_path, monkeypatch):
    some = float32_cases("sin", "gt", "topk", "bernoulli")
    plain = measured(some)
    assert {Status.PASS, Status.ABSENT} <= {result.status for result in plain} and any(one.invalid for one in plain)
    assert measured(some, Memo(tmp_path / "memo")) == plain
    asked, forward = set(), Reference._forward
    monkeypatch.setattr(Reference, "_forward", lambda own, inputs: asked.add(own.case.id) or forward(own, inputs))
    right = [(case, result) for case, result in zip(some, plain, strict=True) if not (result.excused or result.check)]
    assert measured([case for case, _ in right], Memo(tmp_path / "memo")) == [result for _, result in right]
    # A declared call that only a refusal is held against has no id, and is not kept.
    assert len(right) > 0.9 * len(some) and asked <= {""}


@pytest.mark.parametrize(
    ("wrong", "check"),
    [(lambda x: torch.sin(x) * 1.01, Check.VALUES), (lambda x: torch.sin(x).double(), Check.DTYPE)],
)
def test_a_release_that_breaks_a_call_fails_after_one_that_had_it_right(tmp_path, monkeypatch, wrong, check):
    some = float32_cases("sin")[:1]
    assert measured(some, Memo(tmp_path / "memo"))[0].status is Status.PASS
    with monkeypatch.context() as patch:
        patch.setattr(functions, "of_case", lambda _: wrong)
        assert measured(some, Memo(tmp_path / "memo")) == measured(some) and measured(some)[0].check is check
    assert measured(some, Memo(tmp_path / "memo"))[0].status is Status.PASS


def test_a_memo_that_is_damaged_misplaced_or_too_old_holds_nothing(tmp_path):
    memo = Memo(file := tmp_path / "memo")
    memo.put("key", "fact")
    memo.save()
    whole = file.read_bytes()
    assert Memo(file).get("key") == "fact" and Memo(file, time.time() + 1).get("key") is None
    (tmp_path / "other").write_bytes(whole)
    assert Memo(tmp_path / "other").get("key") is None
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            file.write_bytes(damaged)
            assert Memo(file).get("key") is None


def test_a_memo_that_cannot_be_written_is_no_error(tmp_path):
    (tmp_path / "file").touch()
    memo = Memo(tmp_path / "file/memo")
    memo.put("key", "fact")
    memo.save()
    assert Memo(tmp_path / "file/memo").get("key") is None


def test_kept_cases_are_the_derived_ones(tmp_path, monkeypatch):
    monkeypatch.setenv("NPUCOMPAT_CACHE", str(tmp_path))
    batches = list(batches_of(Selection(), Extras()).values())[::25]
    derived = [batch.cases() for batch in batches]
    monkeypatch.setattr(catalogue, "cases_of", None)
    for batch, first in zip(batches, derived, strict=True):
        kept = batch.cases()
        assert case_digests(kept, ()) == case_digests(first, ())
        assert list(map(traits_of, kept)) == list(map(traits_of, first))


def test_releases_share_memos_only_beside_the_same_torch():
    stack = Stack("python", ["numpy-2.4.6", "torch_npu-2.9.0"], {}, None, [], {})
    depends_on = dict.fromkeys(("torch", "torch_npu", "CANN", "hardware", "environment variables"), "old")
    run = Run(format=0, asked=Asked(id="a"), date="", suite="old", depends_on=depends_on)
    first = memos_digest(stack, run)
    changed = {name: memos_digest(stack, replace(run, depends_on=depends_on | {name: "new"})) for name in depends_on}
    assert {name for name, digest in changed.items() if digest == first} == {"torch_npu", "CANN"}
    assert memos_digest(stack._replace(contents=["numpy-2.4.6", "torch_npu-2.9.0.post2"]), run) == first
    assert memos_digest(stack._replace(contents=["numpy-2.4.7", "torch_npu-2.9.0"]), run) != first
    assert memos_digest(stack, replace(run, suite="new")) != first


def test_only_the_last_used_folders_stay(tmp_path, monkeypatch):
    monkeypatch.setenv("NPUCOMPAT_CACHE", str(tmp_path))
    for number in range(9):
        os.utime(storage.memo_folder(f"{number:016x}"), (number, number))
    assert [int(folder.name) for folder in storage.everything()] == [4, 5, 6, 7, 8]


MINE = """
import numpy as np
from npucompat.suite.declare import *

OPERATORS = [unary("mine", np.sin, path="torch.sin", variants=NONE, dtypes=("float32",))]
"""


def test_a_dry_run_gives_the_same_with_whole_and_damaged_memos_and_keeps_none_of_the_users(tmp_path):
    def run_in(name):
        (folder := tmp_path / name).mkdir()
        words = ["run", "--device", "dry", "--workers", 1, "--matrix", tmp_path / "matrix.toml", "--dtype", "float32"]
        npucompat(*words, *ops("gelu", "mm", "mine"), cwd=folder, env={"NPUCOMPAT_CACHE": str(tmp_path / "cache")})
        return cases(*results(folder))

    (tmp_path / "matrix.toml").write_text('[suite]\noperators = "mine.py"\n')
    (tmp_path / "mine.py").write_text(MINE)
    first = run_in("first")
    kept = {file: file.read_bytes() for file in sorted(tmp_path.glob("cache/memos/*/*"))}
    # Each of the two operators has its cases, and the rulings on its declared and its altered calls.
    assert len(kept) == 6 and not any(b"mine/" in content for content in kept.values())
    damaged = [file for file, content in kept.items() if b"gelu/" in content]
    for file in damaged:
        file.write_bytes(kept[file][:-100])
    written = {file: file.stat().st_mtime_ns for file in kept}
    assert run_in("second") == first
    assert [file for file in kept if file.stat().st_mtime_ns != written[file]] == damaged
