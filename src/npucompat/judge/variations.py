"""Makes a failing call again with one trait left out at a time, to learn which traits its failure needs."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from npucompat.model.facts import RAISES, RIGHT, Status, Variant
from npucompat.model.records import CaseResult, Variation
from npucompat.model.traits import LAYOUT, VALUES, Alteration
from npucompat.plan.traits import traits_of
from npucompat.suite.cases import Case, Layout

# A cell's first failures are its plainest, and tell enough.
_MOST_IN_A_CELL = 3


def _without(case: Case, trait: str) -> Case:
    """The seed stays, and so do the inputs' values."""
    if trait == LAYOUT:
        return replace(case, layout=Layout.CONTIGUOUS)
    if trait == VALUES:
        return replace(case, sample=replace(case.sample, values=""))
    sample = replace(case.sample, kwargs={name: value for name, value in case.sample.kwargs.items() if name != trait})
    # Only the CPU can say whether the call is still valid.
    alteration = case.alteration if case.alteration.is_blind else Alteration.ARGUMENT
    return replace(case, sample=sample, alteration=alteration, origin=case.origin or case)


def _failure(result: CaseResult) -> object:
    return result.status, result.check, result.documented


def _unexplained(cases: Sequence[Case], broken: Mapping[str, CaseResult]) -> Iterator[tuple[Case, list[str]]]:
    """Yields the plainest failing cases that have several traits, with those of which no other case tells."""
    failing = [case for case in cases if case.id in broken and case.variant is not Variant.GRAPH]
    cells = {(case.variant, case.dtype) for case in failing}
    known = {(case.variant, case.dtype, traits_of(case)) for case in cases if (case.variant, case.dtype) in cells}
    seen: dict[object, list[set[str]]] = {}
    for case in sorted(failing, key=lambda case: len(traits_of(case).removable)):
        traits = traits_of(case)
        own = {*traits.removable, *filter(None, [traits.alteration.value])}
        earlier = seen.setdefault((case.variant, case.dtype, _failure(broken[case.id])), [])
        if len(earlier) < _MOST_IN_A_CELL and not any(plainer <= own for plainer in earlier):
            earlier.append(own)
            untold = [one for one in traits.removable if (case.variant, case.dtype, traits.without(one)) not in known]
            if len(own) > 1 and untold:
                yield case, untold


def with_variations(
    cases: Sequence[Case], broken: Mapping[str, CaseResult], measure: Callable[[Case], CaseResult]
) -> Iterator[CaseResult]:
    """Yields the results that have learnt something. No variation changes a verdict."""
    orderly = {key: one for key, one in broken.items() if one.status in (*RAISES, Status.FAIL) and not one.invalid}
    for case, traits in _unexplained(cases, orderly):
        result, found = orderly[case.id], []
        for trait in traits:
            varied = measure(_without(case, trait))
            if not varied.invalid and (varied.status in RIGHT or _failure(varied) == _failure(result)):
                found.append(Variation(trait, varied.status not in RIGHT))
        if found:
            yield replace(result, variations=tuple(found))
