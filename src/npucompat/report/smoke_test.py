"""A smoke test in words."""

from collections.abc import Iterator

from npucompat.environment.launching.smoke_test import RouteOutcome, RouteResult, SmokeTest
from npucompat.model.facts import Evidence
from npucompat.model.job import VENDORS_JIT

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


def _duration(seconds: float) -> str:
    if seconds < 90:
        return "about a minute" if seconds > 45 else "less than a minute"
    return f"about {seconds / 60:.0f} minutes" if seconds < 7200 else f"about {seconds / 3600:.0f} hours"


def cause(test: SmokeTest) -> str:
    """Of one that did not pass."""
    failed = (f"No {one.route} case passed. {_case(one)}" for one in test.routes if one.outcome is RouteOutcome.FAILED)
    return f"The smoke test failed. {test.measured.not_run or ' '.join(failed)}"


def lines(test: SmokeTest) -> Iterator[str]:
    loaded = test.measured.loaded
    if not loaded:
        return
    where = f"{loaded.chip} with CANN {loaded.cann}" + (", on the emulator" * (loaded.evidence is not Evidence.NPU))
    yield f"the smoke test {'passed' if test.passed else 'failed'} on {where}"
    for one in test.routes:
        yield f"  {one.route:<13} {_OUTCOMES[one.outcome]:<10} {_case(one)}"
    if VENDORS_JIT in loaded.settings:
        yield (
            "This chip compiles operators just in time by default. That was turned off, since a full run would compile "
            "tens of thousands of times. `jit_compile = true` in matrix.toml turns it on."
        )
    if test.passed and test.timed_cases:
        yield (
            f"Rough estimate: {_duration(test.expected_seconds)} for {test.cases:,} cases on {test.cards} "
            f"card{'s' * (test.cards > 1)}, from the pace of {test.timed_cases} of them. Failures that are tried "
            "again, hangs and your own test files add to that."
        )
