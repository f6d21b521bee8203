"""Tells the outcome of a smoke test in words."""

import math
from collections.abc import Iterator

from npucompat.environment.launching.smoke_test import RouteOutcome, RouteResult, SmokeTest
from npucompat.model.facts import Evidence
from npucompat.model.job import VENDORS_JIT
from npucompat.report.words import counted

NEXT_STEPS = (
    "`npucompat doctor` examines the host, and `npucompat doctor --bundle FILE` writes a file for a bug report. "
    "docs/doctor.md describes both."
)
_OUTCOMES = {RouteOutcome.PASSED: "OK", RouteOutcome.NOT_TAKEN: "not taken", RouteOutcome.FAILED: "FAILED"}


def _case(result: RouteResult) -> str:
    case = result.case
    if result.outcome is RouteOutcome.PASSED:
        return case.id
    return f"{case.id}: {case.status} ({case.detail or case.route})"


def cause(test: SmokeTest) -> str:
    """Tells why a smoke test did not pass."""
    failed = (f"No {one.route} case passed. {_case(one)}" for one in test.routes if one.outcome is RouteOutcome.FAILED)
    return f"The smoke test failed. {test.measured.not_run or ' '.join(failed)}"


def lines(test: SmokeTest) -> Iterator[str]:
    loaded = test.measured.loaded
    if not loaded:
        return
    where = f"{loaded.chip} with CANN {loaded.cann}"
    if loaded.evidence is not Evidence.NPU:
        where += ", on the emulator"
    yield f"the smoke test {'passed' if test.passed else 'failed'} on {where}"
    for one in test.routes:
        yield f"  {one.route:<13} {_OUTCOMES[one.outcome]:<10} {_case(one)}"
    if VENDORS_JIT in loaded.settings:
        yield (
            "This chip compiles operators just in time by default. That was turned off, since a full run would compile "
            "tens of thousands of times. `jit_compile = true` in matrix.toml turns it on."
        )
    if test.passed and test.timed_cases:
        duration = counted(math.ceil(test.expected_seconds / 60), "minute")
        yield (
            f"Rough estimate: {duration} for {test.cases:,} cases on {counted(test.cards, 'card')}, from the pace of "
            f"{test.timed_cases} of them. Failures that are tried again, hangs and your own test files add to that."
        )
