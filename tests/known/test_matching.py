"""A cause is named only for the cases that show it, and a workaround only where it has been run."""

import pytest
from msgspec.structs import replace
from support.records import case, run_of

from npucompat.known import known_fault_of
from npucompat.known.faults import all_faults
from npucompat.model.records import Worst
from npucompat.model.traits import Alteration, Argument, Operand, Traits


def column(release="2.9.0", evidence="dry", chip="Ascend910B3"):
    return run_of(release, evidence=evidence, chip=chip).loaded


def wrong(cell, *arguments, error=4e-4, kernels=(), npu_format=None, alteration=Alteration.NONE, **fields):
    tensor = Argument("x", tensors=(Operand((4, 5), npu_format=npu_format),))
    traits = Traits((tensor, *arguments), alteration=alteration)
    fields = {"check": "values", "worst": Worst(0, (0,), error, 1, 2)} | fields
    return case(f"{cell}/label", "fail", kernels=kernels, traits=traits, **fields)


def gelu(*arguments, cell="gelu/functional/float32", kernels=("aclnnGelu",), **fields):
    return wrong(cell, *arguments, kernels=kernels, **fields)


def named(result, loaded):
    fault = known_fault_of(result, loaded)
    return fault and fault.id


@pytest.mark.parametrize(
    "other",
    [
        gelu(error=1.0),
        gelu(kernels=("aclnnGeluV2",)),
        gelu(Argument("'tanh'", "approximate")),
        gelu(check="shape"),
        gelu(flaky=True),
        gelu(invalid=True),
        gelu(cell="silu/functional/float32"),
    ],
)
def test_another_failure_of_the_operator_is_not_claimed(other):
    assert (named(gelu(), column()), named(other, column())) == ("gelu-tanh", None)


@pytest.mark.parametrize(
    ("loaded", "count"),
    [
        (column(), 3),
        (column(evidence="npu"), 2),
        (column(evidence="test-kernels"), 2),
        (column(chip="Ascend310P3"), 2),
        (column("2.99.0"), 1),
        (column(evidence="cpu"), 0),
        (column(evidence="cuda"), 0),
    ],
)
def test_a_vaguer_sign_counts_only_nearer_to_where_it_was_traced(loaded, count):
    truncated = wrong("var/functional/float32", Argument("1.5", "correction"), kernels=("aclnnVarCorrection",))
    in_cann = wrong("searchsorted/functional/int32", Argument("2.5"), kernels=("aclnnSearchSorteds",))
    expected = ["gelu-tanh", "correction-truncated", "searchsorted-scalar-cast"][:count] + [None] * (3 - count)
    assert [named(one, loaded) for one in (gelu(), truncated, in_cann)] == expected


def test_a_release_that_was_tried_and_lacks_the_fault_never_shows_it():
    aliased = wrong("to/functional/float32", Argument("True", "copy"), check="alias")
    found = [named(aliased, column(release)) for release in ("2.9.0", "2.9.0.post6", "2.99.0")]
    assert found == ["to-copy-ignored", None, "to-copy-ignored"]


def test_a_second_derivative_is_not_taken_for_the_first():
    first = wrong("kl_div/backward/float32", check="missing-gradient", kernels=("aclnnKlDiv", "aclnnKlDivBackward"))
    second = replace(first, traits=replace(first.traits, alteration=Alteration.SECOND_DERIVATIVE))
    assert [named(one, column()) for one in (first, second)] == ["kl-div-target-gradient", "loss-second-derivative"]


def test_a_workaround_suits_the_release_and_every_case():
    def code(release, *cases):
        way = known_fault_of(gelu(), column(release)).workaround_for(cases, column(release))
        return way and way.code

    assert "COMPATIBLE_IMPL" in code("2.9.0.post6", gelu())
    assert "erf" in code("2.9.0", gelu())
    assert "erf" in code("2.9.0.post6", gelu(), gelu(npu_format=29))
    assert code("2.9.0.post6", gelu(), gelu(cell="gelu/functional/float64")) is None
    assert code("2.99.0", gelu()) is None


def test_faults_can_be_grouped():
    assert len(set(all_faults())) == len(all_faults())
