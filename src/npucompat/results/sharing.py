"""Lets the runs of a grid share their equal cases, so that a further column costs only what is new in it."""

from collections import defaultdict

from npucompat.model.facts import WORKS
from npucompat.model.records import Api, CaseResult, Run


class CasePool:
    """Drops what a grid does not show: the API, the reference's fingerprint, and the error of a case that works.

    Without those, most results of a case are equal in most releases.
    """

    def __init__(self) -> None:
        self._first: dict[str, CaseResult] = {}
        self._others: dict[str, list[CaseResult]] = defaultdict(list)
        self._kernels: dict[tuple[str, ...], tuple[str, ...]] = {}
        self._texts: dict[str, str] = {}
        self._last_blocks: dict[str, tuple[object, list[CaseResult]]] = {}

    def shared(self, cases: list[CaseResult]) -> list[CaseResult]:
        found, first_of = [], self._first.get
        for case in cases:
            if case.status in WORKS:
                case.worst = None
            case.reference = None
            first = first_of(case.id)
            if first is None:
                first = self._first[case.id] = self._compacted(case)
            elif first != case:
                first = self._other(case, first)
            found.append(first)
        return found

    def shared_block(self, op: str, digests: object, cases: list[CaseResult]) -> list[CaseResult]:
        self._last_blocks[op] = digests, (cases := self.shared(cases))
        return cases

    def last_block(self, op: str, digests: object) -> list[CaseResult]:
        """Returns an operator's cases if the file before had the very same ones, which then need no decoding."""
        last, cases = self._last_blocks.get(op, (None, []))
        return cases if last == digests else []

    def _other(self, case: CaseResult, first: CaseResult) -> CaseResult:
        others = self._others[first.id]
        for other in reversed(others):
            if other == case:
                return other
        case.id = first.id
        others.append(self._compacted(case))
        return case

    def _compacted(self, case: CaseResult) -> CaseResult:
        once = self._texts.setdefault
        case.kernels = self._kernels.setdefault(case.kernels, case.kernels)
        case.digest = once(case.digest, case.digest)
        if case.detail:
            case.detail, case.function = once(case.detail, case.detail), once(case.function, case.function)
        return case

    def slim_head(self, run: Run) -> None:
        once = self._texts.setdefault
        run.api, run.families = Api(), {once(op, op): once(family, family) for op, family in run.families.items()}

    def slimmed(self, run: Run) -> Run:
        self.slim_head(run)
        run.cases = self.shared(run.cases)
        return run
