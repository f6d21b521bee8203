"""Chooses the assertion with which a script shows a result."""

import re
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from npucompat.model.facts import BROKEN, DIFFERENTIATING, FATAL, RAISES, WORKS, Check, Route, Status
from npucompat.model.records import INFINITE, CaseResult, Worst
from npucompat.model.traits import Argument
from npucompat.report.repro.calls import call_source
from npucompat.report.repro.definitions import Definitions, NotCopyable
from npucompat.report.repro.inputs import script_arguments
from npucompat.suite.cases import NOT_FOR_FORMULAS, Case, Mode
from npucompat.suite.limits import LIMITS


def _hook(case: Case, function: Callable[..., Any], definitions: Definitions) -> str:
    """Calls one of the operator's numpy functions as the judge does."""
    # Such a function takes no dtype and no device.
    kwargs = {name: value for name, value in case.sample.kwargs.items() if name not in NOT_FOR_FORMULAS}
    arguments = script_arguments(case, replace(case.sample, kwargs=kwargs), "array")
    return call_source(definitions.expression(function), [Argument("[array(y) for y in outputs]"), *arguments])


def element_check(worst: Worst) -> dict[str, Any]:
    if worst.error >= INFINITE:
        # The result was not even finite, so the bound is not known: any near value will do.
        bound = "abs(expected) / 64 < inf"
    elif worst.share_of_bound >= INFINITE:
        bound = "0"
    else:
        # Both figures are rounded, and the bound must stay below the error.
        bound = f"{worst.error / max(worst.share_of_bound, 1.02):.3g}"
    # The file is data: only a number from it may reach the script.
    expected = f"complex({worst.expected!r})" if "j" in worst.expected else re.sub(r"[^\w.+-]", "", worst.expected)
    return {"kind": "element", "worst": worst, "bound": bound, "expected": expected}


def _check_of_values(case: Case, result: CaseResult) -> dict[str, Any]:
    operator, backward, definitions = case.operator, case.variant in DIFFERENTIATING, Definitions()
    if operator.verify:
        hook = _hook(case, operator.verify, definitions)
        return {"kind": "distribution", "hook": hook, "definitions": definitions.statements}
    found: dict[str, Any] = {"kind": "cannot-tell"}
    if result.check is Check.VALUES and result.worst and result.worst.expected:
        found = element_check(result.worst)
    elif result.status not in BROKEN and not (operator.reference or operator.canonical or backward):
        return {"kind": "like-cpu", "limit": LIMITS.get(case.dtype, LIMITS["float32"]).mean}
    if operator.canonical and not backward:
        found |= {"hook": _hook(case, operator.canonical, definitions), "definitions": definitions.statements}
    return found


def check_for(case: Case, result: CaseResult) -> dict[str, Any]:
    """Returns which of the template's checks shows this result, and what that check needs."""
    broken = result.status in BROKEN
    must_raise = result.invalid or case.mode in (Mode.REFUSED, Mode.OVERLAP) or result.check is Check.RIGHTLY_REFUSED
    if result.route is Route.CPU_FALLBACK and not broken:
        return {"kind": "fallback", "may_raise": must_raise or result.status not in WORKS}
    is_refused = must_raise and not broken and result.check is not Check.NOW_ACCEPTED
    if result.check is Check.MISSING_ERROR or result.invalid or is_refused:
        # Where the fault is a crash, either an error or a result shows that it is gone.
        return {"kind": Check.MISSING_ERROR, "may_return": result.status in FATAL}
    if (about := result.expected) and about.dtype:
        dtype = re.sub(r"\W", "", about.dtype)
        return {"kind": "form", "index": about.number, "dtype": dtype, "shape": list(about.shape)}
    if about:
        return {"kind": result.check, "number": about.number}
    if broken and result.status is not Status.FAIL:
        # An error may come only when the result is read.
        is_of_the_call = result.status in RAISES and not result.detail.startswith("while reading")
        return {"kind": "raises" if is_of_the_call else "runs"}
    if broken and result.check is not Check.VALUES:
        return {"kind": result.check}
    try:
        return _check_of_values(case, result)
    except NotCopyable:
        return {"kind": "cannot-tell"}
