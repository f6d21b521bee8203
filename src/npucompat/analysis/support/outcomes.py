"""Holds what one operator did in each column of a grid."""

import functools
from collections.abc import Sequence

from npucompat.analysis.cells import Cell, Summary, summed
from npucompat.analysis.columns import Column
from npucompat.analysis.explain.conditions import CaseSets
from npucompat.analysis.explain.faults import Fault, fault_of
from npucompat.analysis.explain.problems import Explainer, Problem
from npucompat.analysis.explain.workarounds import Workarounds
from npucompat.analysis.support.answers import Support
from npucompat.model.facts import Variant
from npucompat.model.records import CellKey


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
    def _faults(self) -> list[dict[CellKey, dict[str, Fault]]]:
        """Returns the fault of each failure, by its column, cell and id."""
        return [
            {
                key: {case.id: fault_of(case, column.loaded) for case in (*cell.failures, *cell.unrefused)}
                for key, cell in outcome.cells.items()
                if cell.failures or cell.unrefused
            }
            for outcome, column in zip(self.outcomes, self.columns, strict=True)
        ]

    def _faults_in(self, index: int, dtypes: tuple[str, ...]) -> dict[str, Fault]:
        chosen = (own for key, own in self._faults[index].items() if not dtypes or key.dtype in dtypes)
        return {case_id: fault for own in chosen for case_id, fault in own.items()}

    def known_causes(self, index: int, dtypes: tuple[str, ...] = ()) -> tuple[tuple[str, str], ...]:
        """A known fault is named only in some releases, so columns with the same cases may still read otherwise."""
        return tuple([(case_id, one.known.id) for case_id, one in self._faults_in(index, dtypes).items() if one.known])

    def support(self, index: int, dtypes: tuple[str, ...] = ()) -> Support:
        """Answers for the column of this index. With `dtypes`, only those count, even if they are rare."""
        if (index, dtypes) not in self._supports:
            outcome = self.outcomes[index]
            if (form := (outcome, self.known_causes(index, dtypes), dtypes)) not in self._supports:
                cells = {key: cell for key, cell in outcome.cells.items() if not dtypes or key.dtype in dtypes}
                self._supports[form] = Support(cells, outcome.explainer, self._faults_in(index, dtypes), dtypes)
            self._supports[index, dtypes] = self._supports[form]
        return self._supports[index, dtypes]

    def untried(self, index: int, dtypes: tuple[str, ...]) -> list[Problem]:
        """Returns the faults of the plain use in other dtypes, where none of their calls was made in these."""
        found = [one for one in self.support(index).main.problems if one.is_broken and not one.fault.is_of_a_dtype]
        if not (dtypes and found):
            return []
        tried = {case.traits for cell in self.support(index, dtypes).cells.values() for case in cell.results}
        return [problem for problem in found if not any(case.traits in tried for case in problem.cases)]
