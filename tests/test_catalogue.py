"""The catalogue is data: the same everywhere, and complete for the installed torch."""

import hashlib
import re
import sys

import torch
from support.commands import ROOT, run

from npucompat.suite import catalogue, functions, values
from npucompat.suite.cases import Variants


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
    assert digest.hexdigest()[:16] == "67ab757c56427d25"


def takes_out(operator):
    function = functions.find(operator, "out")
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
        if not (operator.path or operator.verify or operator.inplace_only)
    ]
    assert [op.name for op in plain if functions.find(op, "inplace") and Variants.INPLACE not in op.variants] == [
        "polygamma"
    ]
    # Its in-place form takes the arguments in another order.
    assert "polygamma_" in catalogue.operators()
    assert [op.name for op in plain if takes_out(op) and Variants.OUT not in op.variants] == [
        # Their `out=` forms are private functions with other arguments. docs/operators.md says that they are left out.
        f"{name}{rank}d"
        for name in ("adaptive_max_pool", "max_unpool")
        for rank in (2, 3)
    ]


def test_the_list_in_the_docs_is_current():
    assert (
        run([sys.executable, "-m", "npucompat.report.operator_list"], ROOT).stdout
        == (ROOT / "docs/operators.md").read_text()
    )


def test_only_the_measuring_process_imports_torch():
    everything = (
        "import sys, importlib, npucompat.cli as c; [importlib.import_module('npucompat.cli.' + n) for n in c.COMMANDS]"
    )
    check = (
        "; import npucompat.sessions, npucompat.suite.launch, npucompat.suite.catalogue as k; k.operators(); "
        "print('torch' in sys.modules)"
    )
    assert run([sys.executable, "-c", everything + check], ROOT).stdout == "False\n"
