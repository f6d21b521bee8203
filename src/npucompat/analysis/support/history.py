"""Finds what changed in one operator from any column of a grid to any other, as `check` would."""

import functools
from collections.abc import Sequence

from msgspec.structs import replace

from npucompat.analysis.cells import Cell
from npucompat.analysis.changes import Change, Kind, Pair
from npucompat.analysis.explain.entries import Among, Entry, among_of, entries_of
from npucompat.analysis.findings import Hosts, Sides, changes_between, findings_of, hosts_of, paired
from npucompat.analysis.support.outcomes import OperatorResults
from npucompat.analysis.use import Usage
from npucompat.model.records import CaseResult

# A grid keeps too little of the cases that work to tell these.
_ONLY_IN_CHECK = (Kind.BEHAVIOUR, Kind.ERROR_GROWTH, Kind.KERNELS)


def _without_idle_differences(case: CaseResult) -> CaseResult:
    """Each documented refusal names its CANN, and a change of kernels is not told."""
    if not (case.documented or case.kernels):
        return case
    return replace(case, kernels=(), detail=case.detail.rpartition(" (documented")[0] if case.documented else "")


def _stand_ins(cells: Sequence[Cell]) -> list[Cell]:
    """Returns, for each cell, the first that compares as it does."""
    if len(distinct := list(dict.fromkeys(cells))) == 1:
        return list(cells)
    forms = [[_without_idle_differences(case) for case in cell.results] for cell in distinct]
    first = {cell: distinct[forms.index(form)] for cell, form in zip(distinct, forms, strict=True)}
    return [first[cell] for cell in cells]


class History:
    """Columns that compare alike have one form, so that many columns cost no more than their few forms."""

    def __init__(self, operator: OperatorResults) -> None:
        self._operator = operator
        self._cells = {key: _stand_ins([one.cells[key] for one in operator.outcomes]) for key in operator.keys}
        self._changes = functools.cache(self._changes_of)
        self._usage = functools.cache(self._usage_of)
        self._among = functools.cache(self._among_of)

    def _cells_of(self, index: int, dtypes: tuple[str, ...]) -> tuple[Cell, ...]:
        return tuple([own[index] for key, own in self._cells.items() if not dtypes or key.dtype in dtypes])

    def forms(self, dtypes: tuple[str, ...] = ()) -> list[int]:
        """Returns, for each column, the index of the first column that has its form."""
        columns = self._operator.columns
        cells = [self._cells_of(index, dtypes) for index in range(len(columns))]
        if len(set(cells)) == 1:
            return [0] * len(columns)
        forms = [
            (own, self._operator.known_causes(index, dtypes), one.loaded and (one.evidence, one.loaded.processor))
            for index, (own, one) in enumerate(zip(cells, columns, strict=True))
        ]
        return [forms.index(form) for form in forms]

    @staticmethod
    def _changes_of(old: Cell, new: Cell, hosts: Hosts) -> list[tuple[Change, Pair, None]]:
        before, after = old.results, new.results
        changed = changes_between(before, after, paired(before, after), hosts)
        return [(change, pair, None) for change, pair in changed if change.kind not in _ONLY_IN_CHECK]

    def _usage_of(self, dtypes: tuple[str, ...]) -> Usage:
        chosen = {key: own for key, own in self._cells.items() if not dtypes or key.dtype in dtypes}
        return Usage([(key, cell.results) for key, own in chosen.items() for cell in dict.fromkeys(own)], dtypes)

    def _among_of(self, index: int, dtypes: tuple[str, ...]) -> Among:
        cells = [(key, own[index].results) for key, own in self._cells.items() if not dtypes or key.dtype in dtypes]
        return among_of(cells, self._operator.sets, self._usage(dtypes))

    def entries(self, old: int, new: int, dtypes: tuple[str, ...] = ()) -> list[Entry]:
        """Returns what changed between the columns of these indices, the worst first."""
        sides = Sides(*(self._operator.columns[index].loaded for index in (old, new)))
        if not (sides.old and sides.new):
            return []
        hosts, cells = (
            hosts_of(sides.old, sides.new),
            zip(*(self._cells_of(at, dtypes) for at in (old, new)), strict=True),
        )
        changed = [one for before, after in cells if before is not after for one in self._changes(before, after, hosts)]
        if not changed:
            return []
        among = self._among(old, dtypes).joined(self._among(new, dtypes))
        findings = findings_of(changed, sides, lambda _: self._usage(dtypes))
        return entries_of(findings, lambda _: (self._operator.sets, among))
