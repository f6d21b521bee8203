"""Names are looked up in the real torch."""

import pytest

from npucompat.model.inspection import Call, Query, State
from npucompat.runner.lookups import look_up


@pytest.mark.parametrize(
    ("name", "missing"),
    [
        ("torch.ops.aten.add.Tensor", ""),
        ("torch.utils.dlpack.from_dlpack", ""),
        ("torch.Tensor._version", ""),
        ("torch.ops.aten.no_such.default", "torch.ops.aten.no_such"),
        ("torch.ops.aten.add.no_such", "torch.ops.aten.add.no_such"),
        ("torch.nn.no_such.Linear", "torch.nn.no_such"),
    ],
)
def test_the_first_missing_part_is_named(name, missing):
    reply = look_up(Query(name))
    assert (reply.state, reply.detail) == (State.MISSING if missing else State.PRESENT, missing)


@pytest.mark.parametrize(
    ("name", "call", "fits"),
    [
        ("torch.nn.Linear", Call(2, ("bias",)), True),
        ("torch.nn.Linear", Call(1, ()), False),
        ("torch.nn.Linear", Call(1, (), is_open=True), True),
        ("torch.ops.aten.add", Call(2, ("alpha",)), True),
        ("torch.ops.aten.add.Tensor", Call(3, ()), False),
        ("torch.ops.aten.uniform.default", Call(1, ("from",)), True),
        ("torch.ops.aten.add", Call(2, ("beta",)), False),
        ("torch.add", Call(2, ()), None),
    ],
)
def test_a_call_is_held_against_the_signature_or_the_schemas(name, call, fits):
    assert look_up(Query(name, call)).fits is fits
