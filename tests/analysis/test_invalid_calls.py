"""What becomes of an invalid call is told, but never counts against an operator or an upgrade."""

import pytest
from support.records import case, run_of

from npucompat.analysis.changes import Kind
from npucompat.analysis.compare import compare
from npucompat.analysis.grid import Grid
from npucompat.model.facts import Check, Status
from npucompat.model.records import Excused, Selection
from npucompat.model.traits import Alteration, Traits
from npucompat.report import phrases, statements

VALID = case("mm/functional/float32/3x4,4x5")
ALTERED = {"edge": True, "traits": Traits(alteration=Alteration.OTHER_RANK)}
# These are the statuses and checks of the lapses, from the least harm to the most.
LAPSES = [("needs-device", "missing-error"), ("fail", "missing-error"), ("error", ""), ("crash", "")]


def invalid(status="pass", check=""):
    return case("mm/functional/float32/3x4,5", status, check=check, invalid=True, **ALTERED)


def compared(old, new):
    named = {"selection": Selection(ops=("mm",))}
    return compare(run_of("2.9.0", VALID, *old, **named), run_of("2.9.1", VALID, *new, **named))


@pytest.mark.parametrize("lapse", LAPSES)
def test_a_lapse_leaves_the_operator_working_and_is_still_told(lapse):
    grid = Grid([run_of("2.9.0", VALID, invalid(*lapse))])
    assert (grid.totals(0), grid.marks(0), grid.first_rows()) == ({"pass": 1}, {"works": 1}, [])
    (problem,) = grid.operators["mm"].support(0).invalid_problems
    assert "invalid call" in statements.of_problem(problem).en


@pytest.mark.parametrize("lapse", LAPSES)
def test_a_new_lapse_comes_last_and_does_not_block(lapse):
    fixed = "mm/functional/float16/3x4,4x5"
    found = compared([invalid(), case(fixed, "error")], [invalid(*lapse), case(fixed)])
    assert found.exit_code == 0 and [one.kind for one in found.findings] == [Kind.FIX, Kind.INVALID_CALLS]


@pytest.mark.parametrize("lapse", LAPSES)
def test_a_new_refusal_is_told_apart_from_the_fixes(lapse):
    (finding,) = compared([invalid(*lapse)], [invalid()]).findings
    assert finding.kind is Kind.INVALID_CALLS_REFUSED and "invalid call" in phrases.topic(finding.topic).en


@pytest.mark.parametrize(
    ("status", "check", "exit_code"),
    [("absent", "no-reference", 0), ("absent", "refused", 1), ("dispatched", "", 3), ("fail", "values", 1)],
)
def test_a_valid_altered_call_counts_unless_it_is_no_longer_a_call(status, check, exit_code):
    name = "mm/functional/float32/4,4x5"
    assert compared([case(name, **ALTERED)], [case(name, status, check=check, **ALTERED)]).exit_code == exit_code


@pytest.mark.parametrize(
    ("status", "fields", "exit_code"),
    [
        ("pass", {"invalid": True}, 1),
        ("crash", {"invalid": True}, 1),
        ("fail", {"invalid": True, "check": "missing-error"}, 0),
        ("absent", {"invalid": True, "check": "no-reference", "excused": Excused(Status.FAIL, Check.VALUES)}, 1),
        ("needs-device", {"invalid": True, "check": "missing-error", "excused": Excused(Status.FAIL, Check.SHAPE)}, 1),
        ("needs-device", {"invalid": True, "check": "missing-error", "excused": Excused(Status.DISPATCHED)}, 3),
        ("absent", {"check": "refused", "excused": Excused(Status.UNSUPPORTED)}, 1),
    ],
)
def test_no_excuse_holds_for_a_call_that_used_to_work(status, fields, exit_code):
    name = "mm/functional/float32/4,4x5"
    new = case(name, status, **fields, **ALTERED)
    found = compared([case(name, **ALTERED)], [new])
    assert found.exit_code == exit_code and compared([new], [new]).exit_code == 0
    assert not any("invalid call" in phrases.topic(finding.topic).en for finding in found.findings)
