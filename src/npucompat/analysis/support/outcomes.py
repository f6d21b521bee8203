"""Holds what one operator did in each column of a grid."""

import functools
from collections.abc import Sequence

from npucompat.analysis.cells import Cell, Summary, summed
from npucompat.analysis.columns import Column
from npucompat.analysis.explain.conditions import CaseSets
from npucompat.analysis.explain.problems import Explainer, Problem
from npucompat.analysis.explain.workarounds import Workarounds
from npucompat.analysis.support.answers import Support
from npucompat.known import known_fault_of
from npucompat.model.facts import Variant
from npucompat.model.records import CellKey, Loaded


def known_causes(cells: Sequence[Cell], loaded: Loaded | None) -> tuple[str, ...]:
    """A known fault is named only in some releases, so columns with the same cases may still read otherwise."""
    failures = (case for cell in cells for case in (*cell.failures, *cell.unrefused))
    found = [known_fault_of(case, loaded) for case in failures] if loaded else []
    return tuple([fault.id if fault else "" for fault in found])


class Outcome:
    """Holds what one operator did in a column. Columns that agree in every case share one."""

    def __init__(self, cells: dict[CellKey, Cell], operator: "OperatorResults") -> None:
        self.cells = cells
        workarounds = functools.cache(lambda: Workarounds([case for cell in cells.values() for case in cell.results]))
        self.explainer = Explainer(lambda: operator.sets, workarounds)

    @functools.cached_property
    def summary(self) -> Summary:
        """Returns the state that files for programs give. A graph counts only where it stands alone."""
        eager = [cell for key, cell in self.cells.items() if key.variant != Variant.GRAPH]
        return summed(*[cell.summary for cell in eager or self.cells.values()])


class OperatorResults:
    def __init__(self, op: str, keys: list[CellKey], columns: Sequence[Column]) -> None:
        self.op, self.keys, self.columns = op, keys, columns
        found = [tuple(map(column.cell, keys)) for column in columns]
        distinct = {cells: Outcome(dict(zip(keys, cells, strict=True)), self) for cells in dict.fromkeys(found)}
        self.outcomes = [distinct[cells] for cells in found]
        self._supports: dict[object, Support] = {}

    @property
    def dtypes(self) -> list[str]:
        return list(dict.fromkeys(key.dtype for key in self.keys))

    @functools.cached_property
    def sets(self) -> CaseSets:
        cells = dict.fromkeys(item for outcome in self.outcomes for item in outcome.cells.items())
        return CaseSets(self.op, ((key, cell.results) for key, cell in cells))

    @functools.cached_property
    def _causes(self) -> list[tuple[str, ...]]:
        columns = zip(self.outcomes, self.columns, strict=True)
        return [known_causes(list(outcome.cells.values()), column.loaded) for outcome, column in columns]

    def has_known_faults(self, index: int) -> bool:
        return any(self._causes[index])

    def support(self, index: int, dtypes: tuple[str, ...] = ()) -> Support:
        """Answers for the column of this index. With `dtypes`, only those count, even if they are rare."""
        outcome = self.outcomes[index]
        key = outcome, self._causes[index], dtypes
        if key not in self._supports:
            cells = {key: cell for key, cell in outcome.cells.items() if not dtypes or key.dtype in dtypes}
            self._supports[key] = Support(cells, outcome.explainer, self.columns[index].loaded, dtypes)
        return self._supports[key]

    def untried(self, index: int, dtypes: tuple[str, ...]) -> list[Problem]:
        """Returns the faults of the plain use in other dtypes, where none of their calls was made in these."""
        found = [one for one in self.support(index).main.problems if one.is_broken and not one.fault.is_of_a_dtype]
        if not (dtypes and found):
            return []
        tried = {case.traits for cell in self.support(index, dtypes).cells.values() for case in cell.results}
        return [problem for problem in found if not any(case.traits in tried for case in problem.cases)]
