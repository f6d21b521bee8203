"""A derived workaround suits all the cases that it is offered for."""

import pytest
from support.records import case

from npucompat.analysis.explain.workarounds import Workarounds
from npucompat.model.facts import Route
from npucompat.model.traits import Argument, Operand, Traits


def call(dtype, status, size=4, variant="functional", layout="", route="aclnn", **keywords):
    arguments = [Argument("x", tensors=(Operand((size,)),)), *(Argument(text, name) for name, text in keywords.items())]
    return case(f"op/{variant}/{dtype}/{size}", status, route, traits=Traits(tuple(arguments), layout=layout))


def remedy(failing, others, avoiding=None):
    found = Workarounds([*failing, *others]).of(failing, avoiding)
    return found and (found.remedy, found.subject)


@pytest.mark.parametrize(
    ("dtypes", "expected"),
    [
        (["float16", "bfloat16"], ("cast", "float32")),
        (["float16", "float64"], ("cast-down", "float32")),
        (["float64", "complex64"], None),
        (["float16", "int8"], None),
        (["int64"], ("cast-down", "int32")),
        (["bool"], None),
    ],
)
def test_a_cast_suits_every_dtype_and_says_what_it_loses(dtypes, expected):
    working = [call("float32", "pass"), call("int32", "pass")]
    assert remedy([call(dtype, "error") for dtype in dtypes], working) == expected


@pytest.mark.parametrize(("status", "expected"), [("needs-device", ("cast", "float32")), ("fail", None)])
def test_one_twin_that_fails_rules_a_remedy_out(status, expected):
    failing = [call("float16", "error", size) for size in (4, 5, 6)]
    assert remedy(failing, [call("float32", "pass", 4), call("float32", status, 5)]) == expected


def test_a_twin_on_the_cpu_is_no_way_off_the_cpu():
    slow = [call("float16", "pass", route="cpu-fallback")]
    assert remedy(slow, [call("float32", "pass")], Route.CPU_FALLBACK) == ("cast", "float32")
    assert remedy(slow, [call("float32", "pass", route="cpu-fallback")], Route.CPU_FALLBACK) is None


def test_only_an_argument_that_changes_no_value_is_left_out():
    plain = [call("float32", "pass")]
    assert remedy([call("float32", "error", memory_format="torch.channels_last")], plain)[0] == "leave-out"
    assert remedy([call("float32", "fail", correction="1.5")], plain) is None


def test_an_in_place_call_is_not_moved_to_a_copy():
    failing = [call("float32", "error", variant="inplace", layout="strided")]
    assert remedy(failing, [call("float32", "pass", variant="inplace")]) is None
