"""Every overload of every operator is called, and every argument takes a value that changes the result."""

import importlib

import pytest
from msgspec.structs import replace
from support.commands import ROOT

from npucompat.model.traits import Alteration
from npucompat.suite import catalogue
from npucompat.suite.declare import OUT, Operator, call, mask, t


@pytest.fixture(scope="module")
def tool():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "tools")
        return importlib.import_module("unvaried_arguments")


@pytest.fixture(scope="module")
def gaps(tool):
    return list(tool.all_gaps(catalogue.operators().values()))


def varied_ids(operator):
    return {case.id for case in catalogue.cases_of(operator, ["float32"]) if case.alteration is Alteration.ARGUMENT}


def test_every_argument_is_varied_or_has_a_reason(gaps):
    """tools/unvaried_arguments.py says how to close a gap."""
    assert [str(gap) for gap in gaps if not gap.excuse] == []


def test_a_reason_for_a_kind_of_fused_operator_excuses_no_further_argument(gaps):
    """Lower this number when a reference learns a mode."""
    assert len({gap.name for gap in gaps if gap.name.startswith("npu_")}) <= 141


def test_every_reason_is_still_needed(tool, gaps):
    assert {pattern for listed in tool.EXCEPTIONS.values() for pattern in listed} <= {gap.excuse for gap in gaps}


def test_an_option_that_changes_no_result_counts_as_not_varied(tool):
    """`side` matters only where a value equals a step, and no value of the first call does."""
    operator = catalogue.operators()["searchsorted"]
    without_ties = replace(
        operator, samples=[call(operator.samples[0].args[0], t(4, 5))], dtypes=("float32",), edges=()
    )
    assert {"searchsorted:side", "searchsorted:sorter"} <= {gap.name for gap in tool.all_gaps([without_ties])}


def test_an_overload_that_no_rule_can_reach_is_named(tool):
    (gap,) = tool.all_gaps([Operator("where", [call(mask(4), t(4), t(4))])])
    assert str(gap) == "where:overload is reached by no case (Tensor-condition)"


def test_a_users_operator_gets_the_options_and_overloads_of_its_function():
    mine = Operator("mine", [call(t(4, 5), t(4, 5))], lambda x, y: x / y, path="torch.div", variants=OUT)
    assert varied_ids(mine) >= {
        "mine/functional/float32/4x5,4x5,rounding_mode=floor",
        "mine/out/float32/4x5,4x5,rounding_mode=trunc/prefilled",
        "mine/functional/float32/4x5,0.75,rounding_mode=floor",
        "mine/functional/float32/4x5,True",
    }


def test_outside_torch_the_switches_of_the_reference_are_flipped():
    def reference(x, twice=False, reduction="mean", side="top", factor=2.0):
        return x

    assert varied_ids(Operator("mine", [call(t(3))], reference=reference, path="my_package.mine")) == {
        f"mine/functional/float32/3,{options}"
        for options in (
            "twice=True", "reduction=none", "reduction=sum", "twice=True,reduction=none", "twice=True,reduction=sum"
        )
    }  # fmt: skip


@pytest.mark.parametrize(
    "case_id",
    [
        "div/functional/int8/300,4x5",
        "add/functional/float32/4x5.int64,4x5,alpha=-1.5",
        "ones_like/functional/float16/2x3x4x5,device=same",
        "interpolate.nearest1d/backward/float32/2x3x8,scale_factor=1.37,mode=nearest",
        "ctc_loss/functional/float32/12x5,4.int64,12,4,reduction=mean",
        "_foreach_neg/inplace/float32/4x5:67:0d:102more",
    ],
)
def test_a_call_that_old_releases_got_wrong_is_derived(case_id):
    name, _, dtype, _ = case_id.split("/")
    assert case_id in {case.id for case in catalogue.cases_of(catalogue.operators()[name], [dtype])}
