"""Compares two runs case by case, and decides whether the upgrade from one to the other is safe."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from enum import Enum

from msgspec import Struct

from npucompat.errors import suggestion
from npucompat.matrix.model import Remark
from npucompat.results.privacy import for_publishing
from npucompat.results.records import (
    BROKEN,
    HOLDS,
    NOW_ACCEPTED,
    RIGHTLY_REFUSED,
    SEVERITY,
    CaseResult,
    Evidence,
    Route,
    Run,
    Status,
    same_reference,
)

SAFE, REGRESSED, CANNOT_TELL = 0, 1, 3
# Growth of the worst error that is worth a line: by this factor, to at least this many units in the last place.
_GROWTH, _NOTICEABLE_ULPS = 8, 4


class Kind(str, Enum):
    """From the worst down."""

    REGRESSION = "regression"
    ACCEPTED = "accepted"
    UNSETTLED = "unsettled"
    MEANING = "meaning"
    ERROR_GROWTH = "error-growth"
    ROUTE = "route"
    KERNELS = "kernels"
    FIX = "fix"


class Finding(Struct):
    kind: Kind
    op: str
    variants: list[str]
    dtypes: list[str]
    cause: str
    # Of the first case.
    detail: str
    cases: list[str]
    calls: int
    edge_only: bool


class Comparison(Struct):
    exit_code: int
    # Why an upgrade with no regression still cannot be called safe.
    doubts: list[str]
    findings: list[Finding]
    compared_cases: int
    standing_failures: int
    # The new side calls these and the old one never did: its CANN must have them.
    new_kernels: list[str]
    api_changes: list[str]
    unused_acceptances: list[str]


def _failure(case: CaseResult) -> str:
    """Error texts get reworded, so every exception is one kind of failure."""
    return (
        "raises" if case.status in (Status.ERROR, Status.UNSUPPORTED) else f"{case.status}: {case.check}".rstrip(": ")
    )


def _changes(old: CaseResult, new: CaseResult) -> Iterator[tuple[Kind, str, str]]:
    """Each as its kind, its cause and a detail."""
    if Status.NOT_RUN in (old.status, new.status):
        return
    if old.status is Status.ABSENT:
        if new.status in HOLDS:
            yield Kind.FIX, "new", old.detail
        elif old.check == RIGHTLY_REFUSED and new.status in BROKEN:
            yield Kind.REGRESSION, _failure(new), new.detail
    elif new.status is Status.ABSENT:
        if new.check == NOW_ACCEPTED:
            yield Kind.MEANING, "torch no longer refuses this call", ""
        # A refusal that a dry run had left to CANN is no loss; one of a call that used to work is.
        elif old.status in HOLDS or (old.status not in BROKEN and new.check != RIGHTLY_REFUSED):
            yield Kind.REGRESSION, "gone", new.detail
    elif new.status in BROKEN:
        if new.flaky and old.status not in BROKEN:
            yield Kind.UNSETTLED, f"flaky ({_failure(new)})", new.detail
        elif old.status not in BROKEN or old.flaky:
            yield Kind.REGRESSION, _failure(new), new.detail
        elif _failure(old) != _failure(new):
            yield Kind.REGRESSION, f"{_failure(new)} (was {_failure(old)})", new.detail
    elif old.status in BROKEN:
        if new.status in HOLDS:
            yield Kind.FIX, f"was {_failure(old)}", old.detail
    else:
        if old.reference is not None and new.reference is not None and not same_reference(old.reference, new.reference):
            yield Kind.MEANING, "torch's own float64 result differs", ""
        before, after = old.worst.ulps if old.worst else 0, new.worst.ulps if new.worst else 0
        # Near a root, ULPs are large and erratic, so the share of the bound must have grown too.
        shares = old.worst.share_of_bound if old.worst else 0, new.worst.share_of_bound if new.worst else 0
        if (
            old.status is Status.PASS
            and after >= max(_NOTICEABLE_ULPS, _GROWTH * before)
            and shares[1] >= _GROWTH * shares[0]
        ):
            yield Kind.ERROR_GROWTH, "larger error, within tolerance", f"{before:g} ULP became {after:g} ULP"
        if old.route and new.route and old.route != new.route:
            if new.route is Route.CPU_FALLBACK:
                yield Kind.REGRESSION, "now on the CPU", f"was {old.route}"
            else:
                yield Kind.ROUTE, f"{old.route} → {new.route}", " ".join(new.kernels)
        elif set(old.kernels) != set(new.kernels) and Status.NEEDS_DEVICE not in (old.status, new.status):
            moves = [f"-{name}" for name in old.kernels if name not in new.kernels]
            yield (
                Kind.KERNELS,
                "other kernels",
                " ".join([*moves, *(f"+{name}" for name in new.kernels if name not in old.kernels)]),
            )


def _finding(kind: Kind, op: str, cause: str, members: list[tuple[CaseResult, str]]) -> Finding:
    members.sort(key=lambda member: (member[0].edge, -member[0].calls))
    cases = [case for case, _ in members]
    variants, dtypes = (list(dict.fromkeys(case.cell[part] for case in cases)) for part in (1, 2))
    ids, calls = [case.id for case in cases], sum(case.calls for case in cases)
    return Finding(kind, op, variants, dtypes, cause, for_publishing(members[0][1]), ids, calls, cases[0].edge)


def _parameters(signature: str) -> list[str]:
    return [
        part.strip()
        for part in re.split(r",(?![^\[(]*[\])])", signature[signature.find("(") + 1 :].rpartition(")")[0])
        if part.strip()
    ]


def _only_gained_options(old: str, new: str) -> bool:
    (before, _, old_result), (after, _, new_result) = old.partition(" -> "), new.partition(" -> ")
    before_parts, after_parts = _parameters(before), _parameters(after)
    added = after_parts[len(before_parts) :]
    return (
        old_result == new_result
        and after_parts[: len(before_parts)] == before_parts
        and all("=" in p or p[0] == "*" for p in added)
    )


def _api_changes(old: Run, new: Run) -> list[str]:
    """Defaults first, then removals, then the signatures that did more than gain optional parameters."""
    if not (old.loaded and new.loaded and old.loaded.torch_npu and new.loaded.torch_npu):
        return []
    settings = old.loaded.settings, new.loaded.settings
    names = sorted(name for name in settings[0] | settings[1] if settings[0].get(name) != settings[1].get(name))
    before, after = old.api.functions | old.api.schemas, new.api.functions | new.api.schemas
    return [
        *(f"setting {name}: {settings[0].get(name, 'unset')} → {settings[1].get(name, 'unset')}" for name in names),
        *(f"removed {name}" for name in before if name not in after),
        *(
            for_publishing(f"changed {name}: {was} → {after[name]}")
            for name, was in before.items()
            if after.get(name, was) != was
            and "(...)" not in (was, after[name])
            and not _only_gained_options(was, after[name])
        ),
    ]


def _doubts(old: Run, new: Run, dry_suffices: bool) -> Iterator[str]:
    for side, run in (("old", old), ("new", new)):
        missing = [case for case in run.cases if case.status is Status.NOT_RUN]
        if not run.loaded:
            yield f"The {side} side is not-run: {for_publishing(run.not_run)}"
        elif missing or run.not_run:
            cause = for_publishing(run.not_run or missing[0].detail)
            yield f"The {side} side is incomplete, with {len(missing)} cases not run: {cause}"
    if not (old.loaded and new.loaded):
        return
    if old.loaded.evidence != new.loaded.evidence:
        yield f"The evidence is of different kinds: {old.loaded.evidence} and {new.loaded.evidence}."
    elif old.loaded.evidence is Evidence.DRY and not dry_suffices:
        yield (
            "This was a dry run, so no kernel's values were measured. Run it on an NPU, or pass --device dry to "
            "accept that."
        )
    if unshared := {case.id for case in old.cases} ^ {case.id for case in new.cases}:
        yield f"{len(unshared)} cases are on one side only, such as {min(unshared)}."
    if old.suite != new.suite:
        yield f"The sides were measured by different suites ({old.suite} and {new.suite})."
    if not any(case.status in HOLDS for case in old.cases):
        yield "No case holds on the old side, so none could be seen to break."


def compare(
    old: Run, new: Run, accepted: Sequence[Remark] = (), dry_suffices: bool = False, doubts: Sequence[str] = ()
) -> Comparison:
    comparable = bool(old.loaded and new.loaded and old.loaded.evidence == new.loaded.evidence)
    earlier = {case.id: case for case in old.cases}
    pairs = [(earlier[case.id], case) for case in new.cases if case.id in earlier] if comparable else []
    applicable = [remark for remark in accepted if remark.covers(new.asked)]
    used: Counter[Remark] = Counter()
    groups: dict[tuple[Kind, str, str], list[tuple[CaseResult, str]]] = defaultdict(list)
    worst: dict[str, int] = {}
    for before, after in pairs:
        for kind, cause, detail in _changes(before, after):
            if kind in (Kind.REGRESSION, Kind.UNSETTLED) and (
                matching := [r for r in applicable if r.matches(after.id)]
            ):
                used.update(matching)
                kind, detail = Kind.ACCEPTED, matching[0].text
            groups[kind, after.cell[0], cause].append((after, detail))
            # A wrong result is worse than an exception, which at least is noticed.
            worst[after.id] = SEVERITY[Status.CRASH] if after.status is Status.FAIL else SEVERITY[after.status]
    findings = [_finding(*key, members) for key, members in groups.items()]
    findings.sort(
        key=lambda f: (
            list(Kind).index(f.kind),
            -f.calls,
            "(was " in f.cause,
            f.edge_only,
            -worst[f.cases[0]],
            -len(f.cases),
            f.op,
            f.cause,
        )
    )
    all_doubts = [*_doubts(old, new, dry_suffices), *doubts]
    if flaky := [finding.cases[0] for finding in findings if finding.kind is Kind.UNSETTLED]:
        all_doubts.append(f"Some cases failed once and then held, such as {flaky[0]}.")
    regressed = any(finding.kind is Kind.REGRESSION for finding in findings)
    kernels = [{name for pair in pairs for name in pair[side].kernels if name.startswith("acl")} for side in (0, 1)]
    measured = {case.cell[0] for case in new.cases}
    narrowed = new.selection.ops or new.selection.workload
    return Comparison(
        exit_code=REGRESSED if regressed else CANNOT_TELL if all_doubts else SAFE,
        doubts=all_doubts,
        findings=findings,
        compared_cases=len(pairs),
        standing_failures=sum(one.status in BROKEN and other.status in BROKEN for one, other in pairs),
        new_kernels=sorted(kernels[1] - kernels[0]),
        api_changes=_api_changes(old, new),
        unused_acceptances=[
            f"{remark.case or remark.op} "
            f"({remark.text}){'' if remark.op in measured else suggestion(remark.op, measured)}"
            for remark in accepted
            if pairs and not used[remark] and (remark.op in measured or not narrowed)
        ],
    )
