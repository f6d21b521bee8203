"""Finds the arguments, dtypes and layouts that separate some of an operator's cases from others."""

import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import IntEnum, auto
from typing import NamedTuple

from npucompat.analysis.explain.traits import PLACED_LAYOUTS, Aspect, Feature, features_of
from npucompat.model.names import NO_DTYPE
from npucompat.model.records import CaseResult, CellKey, cell_key
from npucompat.model.traits import Traits

_MOST_FEATURES, _MOST_CLAUSES, _MOST_DTYPES = 3, 3, 4
_DTYPES = Aspect.DTYPE, Aspect.OTHER_DTYPE
_OPPOSITE = {"True": "False", "False": "True"}
Term = tuple[Aspect, tuple[str, ...]]


class Extent(IntEnum):
    """Tells how many of the cases that meet a clause are meant. Nothing in their traits tells them from the rest."""

    ALL = auto()
    MOST = auto()
    SOME = auto()


class Clause(NamedTuple):
    """A case meets it if it has one of the values of each term. With no terms, every case does."""

    terms: tuple[Term, ...]
    extent: Extent = Extent.ALL


# A case meets a condition if it meets any one of its clauses.
Condition = tuple[Clause, ...]


def _merged(clauses: list[Clause]) -> Condition:
    """Joins the clauses that differ in one term."""
    if len(clauses) < 2:
        return tuple(clauses)
    for index in range(-1, -_MOST_FEATURES - 1, -1):
        alike: dict[object, Clause] = {}
        for clause in clauses:
            if len(clause.terms) < -index:
                alike[clause] = clause
                continue
            terms = list(clause.terms)
            aspect, values = terms.pop(index)
            if earlier := alike.get(key := (aspect, *terms)):
                values = earlier.terms[index][1] + values
            terms.insert(len(clause.terms) + index, (aspect, values))
            alike[key] = Clause(tuple(terms))
        clauses = list(alike.values())
    return tuple(clauses)


def without_dtypes(condition: Condition) -> Condition:
    """Returns a wider condition, which more operators share, unless a clause would have nothing left."""
    rest = [clause._replace(terms=tuple(one for one in clause.terms if one[0] not in _DTYPES)) for clause in condition]
    return tuple(dict.fromkeys(rest)) if all(clause.terms for clause in rest) else condition


class CaseSets:
    """Holds one operator's cases. A set of them is an integer with a bit for each."""

    def __init__(self, cases: Sequence[tuple[str, Traits]]) -> None:
        self._cases = cases
        self.bits = {case_id: 1 << index for index, (case_id, _) in enumerate(cases)}
        # Many cases share their cell or their traits, so they are first gathered by those.
        cells: dict[CellKey, int] = defaultdict(int)
        calls: dict[Traits, int] = defaultdict(int)
        for case_id, traits in cases:
            cells[cell_key(case_id)] |= self.bits[case_id]
            calls[traits] |= self.bits[case_id]
        self._having: dict[Feature, int] = defaultdict(int)
        for key, own in cells.items():
            self._having[Aspect.VARIANT, key.variant] |= own
            self._having[Aspect.DTYPE, key.dtype] |= own
        for traits, own in calls.items():
            for feature in features_of(traits):
                self._having[feature] |= own

    def of(self, cases: Iterable[CaseResult]) -> int:
        bits = self.bits
        return sum({bits[case.id] for case in cases})

    def meeting(self, clause: Clause) -> int:
        cases = -1
        for aspect, values in clause.terms:
            negated = aspect is Aspect.OTHER_DTYPE
            having = [self._having[Aspect.DTYPE if negated else aspect, value] for value in values]
            cases &= ~sum(having) if negated else functools.reduce(operator.or_, having)
        return cases

    def _shortened(self, clause: Clause) -> Clause:
        terms = list(clause.terms)
        for index, (aspect, values) in enumerate(clause.terms):
            if aspect is Aspect.DTYPE and len(values) > _MOST_DTYPES:
                rest = tuple(own for kind, own in self._having if kind is aspect and own not in values)
                if 0 < len(rest) < len(values) - 1:
                    terms[index] = Aspect.OTHER_DTYPE, rest
        return Clause(tuple(sorted(terms, key=lambda term: term[0] in _DTYPES)))

    def _features_of_first(self, chosen: int, others: int) -> list[Feature]:
        case_id, traits = self._cases[(chosen & -chosen).bit_length() - 1]
        _, variant, dtype = cell_key(case_id)
        if dtype == NO_DTYPE:
            return []
        found = {(Aspect.VARIANT, variant), (Aspect.DTYPE, dtype), *features_of(traits)}
        return sorted(
            feature for feature in found if others & ~self._having[feature] and not self._is_idle(feature, others)
        )

    def _is_idle(self, feature: Feature, others: int) -> bool:
        """A switch explains nothing if the cases fare alike with it on and off.

        Nor does it help to say which tensor has a layout, unless another one has it in one of the other cases.
        """
        if feature[0] in PLACED_LAYOUTS:
            return not others & self._having[Aspect.LAYOUT, feature[1]] & ~self._having[feature]
        name, _, value = feature[1].partition("=")
        opposite = self._having.get((feature[0], f"{name}={_OPPOSITE[value]}")) if value in _OPPOSITE else None
        return opposite is not None and not opposite & others

    def _best(self, features: list[Feature], chosen: int, others: int, neither: int) -> tuple[tuple[Feature, ...], int]:
        """Returns the fewest features that most of the chosen cases have, and none of the others."""
        best: tuple[tuple[Feature, ...], int] = (), 0
        score = 0, False
        for size in range(1, _MOST_FEATURES + 1):
            for some in itertools.combinations(features, size):
                cases = -1
                for feature in some:
                    cases &= self._having[feature]
                if not cases & others and (own := ((cases & chosen).bit_count(), not cases & neither)) > score:
                    best, score = (some, cases), own
            if not chosen & ~best[1] and (score[1] or size > 1):
                break
        return best

    def condition(self, chosen: int, others: int) -> Condition:
        """Returns what the chosen cases meet and the others do not. The remaining cases may go either way."""
        if not others:
            return (Clause(()),)
        clauses, left, unexplained = [], chosen, 0
        while left:
            features = self._features_of_first(left, others)
            found, cases = self._best(features, left, others, ~(chosen | others))
            # Enough features pick out any one case, and explain nothing.
            if found and (len(found) < _MOST_FEATURES or (cases & left).bit_count() > 1):
                clauses.append(Clause(tuple((aspect, (value,)) for aspect, value in found)))
                unexplained &= ~cases
            else:
                cases = left & -left
                unexplained |= cases
            left &= ~cases
        exact = tuple(map(self._shortened, _merged(clauses)))
        if len(exact) > _MOST_CLAUSES and (rough := self._roughly(chosen, chosen, others)).extent is Extent.MOST:
            return (rough,)
        if not unexplained:
            return exact
        rough = self._roughly(unexplained, chosen, others)
        # Among failures that come and go with the values, a feature that happens to fit is no explanation.
        outside = chosen & ~self.meeting(rough) if rough.terms or rough.extent is Extent.MOST else chosen
        return *(clause for clause in exact if self.meeting(clause) & outside), rough

    def _roughly(self, cases: int, chosen: int, others: int) -> Clause:
        """Returns all that these cases have in common."""
        shared = (one for one in self._features_of_first(cases, others) if not cases & ~self._having[one])
        terms: dict[object, Term] = {one: (one[0], (one[1],)) for one in shared}
        for aspect, (value,) in list(terms.values()):
            if aspect in PLACED_LAYOUTS:
                terms.pop((Aspect.LAYOUT, value), None)
        for aspect in (Aspect.VARIANT, Aspect.DTYPE):
            having = {value: own & cases for (kind, value), own in self._having.items() if kind is aspect}
            if len(values := tuple(value for value, own in having.items() if own)) == 2 < len(having):
                terms[aspect] = aspect, values
        clause = self._shortened(Clause(tuple(sorted(terms.values()))))
        meeting = self.meeting(clause)
        most = (meeting & chosen).bit_count() > (meeting & others).bit_count()
        return clause._replace(extent=Extent.MOST if most else Extent.SOME)


@functools.lru_cache(maxsize=4)
def _sets_of(cases: tuple[tuple[str, Traits], ...]) -> CaseSets:
    return CaseSets(list(dict(cases).items()))


def sets_of(cases: Iterable[CaseResult]) -> CaseSets:
    """An operator mostly has the same cases in every column, so the last sets are kept."""
    return _sets_of(tuple([(case.id, case.traits) for case in cases]))
