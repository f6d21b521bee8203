"""Finds the arguments, dtypes and layouts that separate some of an operator's cases from others."""

import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import IntEnum, auto
from typing import NamedTuple

from npucompat.analysis.explain.traits import Aspect, Trait, traits_of
from npucompat.model.names import NO_DTYPE
from npucompat.model.records import CaseResult

_MOST_TRAITS, _MOST_CLAUSES, _MOST_DTYPES = 3, 3, 4
_DTYPES = Aspect.DTYPE, Aspect.OTHER_DTYPE
_OPPOSITE = {"True": "False", "False": "True"}


Term = tuple[Aspect, tuple[str, ...]]


class Extent(IntEnum):
    """How many of the cases that meet a clause are meant. Nothing in their ids tells them from the rest."""

    ALL = auto()
    MOST = auto()
    SOME = auto()


class Clause(NamedTuple):
    """A case meets it if it has one of the values of each term. With no terms, every case does."""

    terms: tuple[Term, ...]
    extent: Extent = Extent.ALL


# Any one of its clauses suffices.
Condition = tuple[Clause, ...]


def _merged(clauses: list[Clause]) -> Condition:
    """Clauses that differ in one term become one."""
    for place in range(-1, -_MOST_TRAITS - 1, -1) if len(clauses) > 1 else ():
        alike: dict[object, Clause] = {}
        for clause in clauses:
            if len(clause.terms) < -place:
                alike[clause] = clause
                continue
            terms = list(clause.terms)
            aspect, values = terms.pop(place)
            if earlier := alike.get(key := (aspect, *terms)):
                values = earlier.terms[place][1] + values
            terms.insert(len(clause.terms) + place, (aspect, values))
            alike[key] = Clause(tuple(terms))
        clauses = list(alike.values())
    return tuple(clauses)


def without_dtypes(condition: Condition) -> Condition:
    """A wider condition, which more operators share. Empty if it was of dtypes alone."""
    rest = (clause._replace(terms=tuple(one for one in clause.terms if one[0] not in _DTYPES)) for clause in condition)
    found = tuple(dict.fromkeys(rest))
    return found if all(clause.terms for clause in found) else ()


class CaseSets:
    """One operator's cases. A set of them is an integer with a bit for each."""

    def __init__(self, ids: Sequence[str]) -> None:
        self.bits = {case_id: 1 << place for place, case_id in enumerate(ids)}
        self._ids = ids
        cells: dict[str, int] = defaultdict(int)
        labels: dict[tuple[str, bool], int] = defaultdict(int)
        prefix = "\0"
        for case_id, bit in self.bits.items():
            # Neighbours are mostly of one cell.
            if not case_id.startswith(prefix):
                op, variant, dtype, _ = case_id.split("/", 3)
                prefix, is_out = f"{op}/{variant}/{dtype}/", variant == "out"
            cells[prefix] |= bit
            labels[case_id.removeprefix(prefix), is_out] |= bit
        self._having: dict[Trait, int] = defaultdict(int)
        for prefix, cases in cells.items():
            _, variant, dtype, _ = prefix.split("/")
            self._having[Aspect.VARIANT, variant] |= cases
            self._having[Aspect.DTYPE, dtype] |= cases
        for (label, is_out), cases in labels.items():
            for trait in traits_of(label, is_out):
                self._having[trait] |= cases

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
        terms = dict(enumerate(clause.terms))
        for place, (aspect, values) in enumerate(clause.terms):
            if aspect is Aspect.DTYPE and len(values) > _MOST_DTYPES:
                rest = tuple(own for kind, own in self._having if kind is aspect and own not in values)
                terms[place] = (Aspect.OTHER_DTYPE, rest) if 0 < len(rest) < len(values) - 1 else terms[place]
        return Clause(tuple(sorted(terms.values(), key=lambda term: term[0] in _DTYPES)))

    def _traits_of_first(self, chosen: int, others: int) -> list[Trait]:
        _, variant, dtype, label = self._ids[(chosen & -chosen).bit_length() - 1].split("/", 3)
        if dtype == NO_DTYPE:
            return []
        found = {(Aspect.VARIANT, variant), (Aspect.DTYPE, dtype), *traits_of(label, variant == "out")}
        return sorted(trait for trait in found if others & ~self._having[trait] and not self._is_idle(trait, others))

    def _is_idle(self, trait: Trait, others: int) -> bool:
        """A switch explains nothing if the cases fare alike with it on and off."""
        name, _, value = trait[1].partition("=")
        opposite = self._having.get((trait[0], f"{name}={_OPPOSITE[value]}")) if value in _OPPOSITE else None
        return opposite is not None and not opposite & others

    def _best(self, traits: list[Trait], chosen: int, others: int, neither: int) -> tuple[tuple[Trait, ...], int]:
        """The fewest traits that most of the chosen cases have, and none of the others."""
        best: tuple[tuple[Trait, ...], int] = (), 0
        score = 0, False
        for size in range(1, _MOST_TRAITS + 1):
            for some in itertools.combinations(traits, size):
                cases = -1
                for trait in some:
                    cases &= self._having[trait]
                if not cases & others and (own := ((cases & chosen).bit_count(), not cases & neither)) > score:
                    best, score = (some, cases), own
            if not chosen & ~best[1] and (score[1] or size > 1):
                break
        return best

    def condition(self, chosen: int, others: int) -> Condition:
        """What the chosen cases meet and the others do not. The remaining cases may go either way."""
        if not others:
            return (Clause(()),)
        clauses, left, unexplained = [], chosen, 0
        while left:
            traits = self._traits_of_first(left, others)
            found, cases = self._best(traits, left, others, ~(chosen | others))
            # Enough traits pick out any one case, and explain nothing.
            if found and (len(found) < _MOST_TRAITS or (cases & left).bit_count() > 1):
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
        # Among failures that come and go with the values, a trait that happens to fit is no explanation.
        outside = chosen & ~self.meeting(rough) if rough.terms or rough.extent is Extent.MOST else chosen
        return *(clause for clause in exact if self.meeting(clause) & outside), rough

    def _roughly(self, cases: int, chosen: int, others: int) -> Clause:
        """All that these cases have in common."""
        shared = (one for one in self._traits_of_first(cases, others) if not cases & ~self._having[one])
        terms: dict[object, Term] = {one: (one[0], (one[1],)) for one in shared}
        for aspect in (Aspect.VARIANT, Aspect.DTYPE):
            having = {value: own & cases for (kind, value), own in self._having.items() if kind is aspect}
            if len(values := tuple(value for value, own in having.items() if own)) == 2 < len(having):
                terms[aspect] = aspect, values
        clause = self._shortened(Clause(tuple(sorted(terms.values()))))
        meeting = self.meeting(clause)
        most = (meeting & chosen).bit_count() > (meeting & others).bit_count()
        return clause._replace(extent=Extent.MOST if most else Extent.SOME)


@functools.lru_cache(maxsize=4)
def _sets_of(ids: tuple[str, ...]) -> CaseSets:
    return CaseSets(list(dict.fromkeys(ids)))


def sets_of(cases: Iterable[CaseResult]) -> CaseSets:
    """An operator mostly has the same cases in every column."""
    return _sets_of(tuple([case.id for case in cases]))
