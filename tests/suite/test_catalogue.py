"""The catalogue is data: the same everywhere, and complete for the installed torch."""

import fnmatch
import hashlib
import re

import pytest
import torch
from msgspec import toml
from support.commands import ROOT

from npucompat.hashing import digest_of
from npucompat.model.facts import Variant
from npucompat.model.records import EMULATOR_VERSION, JUDGING_VERSION
from npucompat.plan.digests import source_digest
from npucompat.suite import catalogue, functions, values
from npucompat.suite.cases import Variants

# Every other file of the source counts as code that decides a verdict, a new one too.
DECIDES_NO_VERDICT = (
    # These install, store, compare and tell.
    "analysis/*", "cli/*", "doctor/*", "environment/*", "known/*", "matrix/*", "report/*", "results/*", "templates/*",
    "__*__.py", "files.py", "hashing.py", "*pipeline.py", "py.typed", "sessions.py", "plan/*", "*.pyc",
    # Each case's own digest covers the declarations, and says which cases there are.
    "suite/operators/*", "suite/arguments/*", "suite/catalogue.py",
    # These write a workload, which has its own digest.
    "tracer/*", "model/notes.py", "workload/collect.py",
)  # fmt: skip


def test_the_suite_is_as_large_as_promised_and_its_ids_are_unique_and_plain():
    ids = [case.id for operator in catalogue.operators().values() for case in catalogue.cases_of(operator)]
    assert len(catalogue.operators()) >= 350 and len(set(ids)) == len(ids) >= 50_000
    assert [case_id for case_id in ids if not re.fullmatch(r"[\w.,:=@/+-]+", case_id)] == []


def test_inputs_are_the_same_bytes_on_every_machine():
    chosen = [
        case
        for name in ("log1p", "topk", "linalg.cholesky")
        for case in catalogue.cases_of(catalogue.operators()[name])
    ]
    digest = hashlib.sha256(
        b"".join(array.tobytes() for case in chosen if case.variant == "functional" for array in values.inputs(case))
    )
    assert digest.hexdigest()[:16] == "8eab892c7cafed1e"


@pytest.fixture(scope="module")
def single_and_halves():
    chosen = ("float32", "float16", "bfloat16")
    return [case for operator in catalogue.operators().values() for case in catalogue.cases_of(operator, chosen)]


def test_every_call_with_out_gets_an_empty_and_a_strided_one(single_and_halves):
    ids = {case.id for case in single_and_halves}
    usual = [
        case.id for case in single_and_halves if case.mode == "prefilled" and case.dtype == "float32" and not case.edge
    ]
    assert len(usual) > 800
    # A call that is made along every dimension gets them along one.
    tried = [one for one in usual if {one.removesuffix("prefilled") + mode for mode in ("empty", "strided")} <= ids]
    assert {re.sub(r"-?\d+", "", one) for one in tried} == {re.sub(r"-?\d+", "", one) for one in usual}


def test_float16_gets_channels_last_wherever_float32_does(single_and_halves):
    cases = [case for case in single_and_halves if case.layout == "channels_last" and case.variant == "functional"]
    wanted = {
        case.operator.name
        for case in cases
        if "float16" in case.operator.dtypes and "float16" in (case.sample.dtypes or case.operator.dtypes)
    }
    assert wanted - {case.operator.name for case in cases if case.dtype == "float16"} == set()


def test_half_precision_gets_channels_last_for_each_first_call_that_takes_it(single_and_halves):
    tried = {(case.operator.name, case.dtype) for case in single_and_halves if case.layout == "channels_last"}
    wanted = {
        (operator.name, half)
        for operator in catalogue.operators().values()
        for half in {"float16", "bfloat16"}.intersection(operator.samples[0].dtypes or operator.dtypes)
        if (operator.name, "float32") in tried and not operator.view
        if any(len(tensor.shape) in (4, 5) for tensor in operator.samples[0].tensors()[:1])
    }
    assert len(wanted) > 50 and wanted - tried == set()


@pytest.mark.parametrize("name", ["gelu", "contiguous", "gather", "matmul", "linalg.inv"])
def test_ranks_up_to_10_are_tried(name):
    cases = catalogue.cases_of(catalogue.operators()[name], ["float32"])
    assert {len(case.sample.tensors()[0].shape) for case in cases} >= {4, 6, 8, 9, 10}


def takes_out(operator):
    function = functions.find(operator, Variant.OUT)
    name = getattr(function, "__name__", "")
    packet = getattr(torch.ops.aten, name, None)
    schemas = (
        [getattr(packet, overload) for overload in packet.overloads()]
        if packet and not hasattr(function, "__code__")
        else []
    )
    # torch generates further out= overloads that Python cannot call.
    return any(
        torch.Tag.generated not in one.tags and any(argument.is_out for argument in one._schema.arguments)
        for one in schemas
    )


def test_no_variant_that_torch_has_is_left_out():
    plain = [
        operator
        for operator in catalogue.operators().values()
        if not (operator.path or operator.program or operator.verify or operator.inplace_only)
    ]
    assert [op.name for op in plain if functions.find(op, Variant.INPLACE) and Variants.INPLACE not in op.variants] == [
        "polygamma"
    ]
    # Its in-place form takes the arguments in another order.
    assert "polygamma_" in catalogue.operators()
    assert [op.name for op in plain if takes_out(op) and Variants.OUT not in op.variants] == [
        # Their `out=` forms are private functions with other arguments. docs/operators.md says that they are left out.
        f"{name}{rank}d"
        for name in ("adaptive_max_pool", "max_unpool", "fractional_max_pool")
        for rank in (2, 3)
    ]


def test_the_judging_version_is_new_if_the_judging_has_changed():
    """After a change that leaves every verdict as it was, note the new digest under the same version."""
    source = ROOT / "src/npucompat"
    names = {str(path.relative_to(source)) for path in source.rglob("*") if path.is_file()}
    judging = names.difference(*(fnmatch.filter(names, pattern) for pattern in DECIDES_NO_VERDICT))
    emulating = {*fnmatch.filter(judging, "emulator/*"), "devices/dry.py"}
    assert {"suite/outputs.py", "workload/randomness.py", "runner/worker.py"} <= judging

    def content(path):
        return source_digest(path) if path.suffix == ".py" else re.sub(rb"(?s)/\*.*?\*/|\s", b"", path.read_bytes())

    def digest(names):
        return digest_of([content(source / name) for name in sorted(names)])

    assert toml.decode((ROOT / "tests/data/judging_versions.toml").read_text()) == {
        "judging": {"version": JUDGING_VERSION, "digest": digest(judging - emulating)},
        "emulator": {"version": EMULATOR_VERSION, "digest": digest(emulating)},
    }
