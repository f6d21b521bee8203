"""Finds a short condition that some of an operator's cases meet and no other does. Where there is none, it counts."""

import functools
import heapq
import itertools
import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from npucompat.analysis.explain.features import ANY_TENSOR, Aspect, Feature, features_of
from npucompat.model.facts import Variant
from npucompat.model.names import DTYPES, NO_DTYPE
from npucompat.model.records import CaseResult, CellKey, Variation
from npucompat.model.traits import Traits

_MOST_TERMS, _MOST_CLAUSES, _MOST_VALUES, _MOST_PARTS = 3, 3, 4, 6
# A term costs about 10. A dearer condition is hard to read, and is likely to fit its cases by chance.
_TERM, _MOST_COST = 10, 45
# A case can have many features of these aspects, so each is a term of its own.
_FLAGS = (Aspect.TENSOR, Aspect.ARGUMENT_KIND, Aspect.CHANGED, Aspect.ALTERATION)
# These tell of sizes, and often fit a few cases by chance.
_OF_SIZES = ("size-one", "one-row-or-column", "broadcast", "longer-rows")
_FEWEST_FOR_A_PATTERN = 3
_NEGATABLE = (Aspect.OUT, Aspect.LAYOUT, Aspect.CHANGED, Aspect.TENSOR)
_DTYPE_ORDER = {dtype: index for index, dtype in enumerate(DTYPES)}


class Term(NamedTuple):
    """A case meets it if it has one of the values or, where it is negated, none of them."""

    aspect: Aspect
    subject: str
    values: tuple[str, ...]
    negated: bool = False

    @property
    def is_arbitrary(self) -> bool:
        """Tells whether it names a size or a number. Any other might have done as well."""
        if self.aspect is Aspect.ARGUMENT:
            return any(value[-1] in "0123456789)]" and value not in ("0", "0.0") for value in self.values)
        return self.aspect is Aspect.RANK or self.values[0] in _OF_SIZES

    @property
    def cost(self) -> int:
        if self.aspect in (Aspect.DTYPE, Aspect.VARIANT):
            return _TERM - 2 + len(self.values) // 2
        vague = (self.aspect is Aspect.ALTERATION) + 3 * (self.aspect is Aspect.ARGUMENT_KIND) + 4 * self.negated
        return _TERM + vague + (9 * len(self.values) - 2 if self.is_arbitrary else 2 * len(self.values) - 2)


# A case meets a clause if it meets all of its terms.
Clause = tuple[Term, ...]


class Condition(NamedTuple):
    """A case meets it if it meets one of its clauses."""

    clauses: tuple[Clause, ...] = ((),)
    # Without this, every case that meets it is meant. With it, only the first so many of the second are.
    share: tuple[int, int] | None = None


ALWAYS = Condition()


def _cost(*clauses: Clause) -> int:
    return sum(term.cost for clause in clauses for term in clause)


def _merged(clauses: list[Clause]) -> tuple[Clause, ...]:
    """Joins the clauses that only name other values of one argument."""
    merged: dict[object, Clause] = {}
    for clause in clauses:
        first, *rest = clause
        key = first.subject if first.aspect is Aspect.ARGUMENT and not rest else clause
        merged[key] = (first._replace(values=merged[key][0].values + first.values),) if key in merged else clause
    return tuple(merged.values())


def _is_plain(clauses: tuple[Clause, ...]) -> bool:
    """Alternatives that need sizes or many terms mostly fit by chance, as where the values decide what fails."""
    terms = [term for clause in clauses for term in clause]
    own = [term for term in terms if term.aspect not in (Aspect.DTYPE, Aspect.VARIANT)]
    if len(clauses) > 1 and (len(own) > 2 or any(term.is_arbitrary for term in own)):
        return False
    return len(terms) <= _MOST_TERMS and sum(len(term.values) for term in own) <= _MOST_VALUES + 1


def _union(having: dict[str, int], values: list[str]) -> int:
    return functools.reduce(operator.or_, [having[value] for value in values], 0)


def _may_be_negated(aspect: Aspect, subject: str, values: list[str], taken: list[str]) -> bool:
    """`taken` are the values that the chosen cases have instead."""
    if aspect is Aspect.DTYPE:
        return len(taken) > max(_MOST_VALUES, len(values) + 1)
    if aspect is Aspect.OUT:
        return len(values) == 1 < len(taken)
    if aspect is Aspect.LAYOUT:
        return len(values) == 1 and subject == ANY_TENSOR
    return aspect is Aspect.CHANGED or (aspect is Aspect.TENSOR and values == ["empty"])


def variant_feature(variant: str) -> str:
    """A module only wraps the plain call."""
    return Variant.FUNCTIONAL.value if variant == Variant.MODULE else variant


def _variation_id(case: CaseResult, variation: Variation) -> str:
    return f"{case.id}\0{variation.without}"


class CaseSets:
    """Holds one operator's cases. A set of them is an integer with a bit for each."""

    def __init__(self, op: str, cells: Iterable[tuple[CellKey, Sequence[CaseResult]]]) -> None:
        self.bits: dict[str, int] = {}
        having: dict[Feature, int] = defaultdict(int)
        # Many cases share their traits, so they are first gathered by those.
        calls: dict[Traits, int] = defaultdict(int)
        for key, cases in cells:
            own = 0
            for case in cases:
                if case.id not in self.bits:
                    self.bits[case.id] = bit = 1 << len(self.bits)
                    calls[case.traits] |= bit
                    own |= bit
                for variation in case.variations:
                    bit = self.bits.setdefault(_variation_id(case, variation), 1 << len(self.bits))
                    calls[case.traits.without(variation.without)] |= bit
                    own |= bit
            if key.dtype != NO_DTYPE:
                having[Feature(Aspect.VARIANT, "", variant_feature(key.variant))] |= own
                having[Feature(Aspect.DTYPE, "", key.dtype)] |= own
        for traits, own in calls.items():
            for feature in features_of(op, traits):
                having[feature] |= own
        # A term can name any values of one group. On a tie, a named tensor is better than any tensor.
        groups: dict[tuple[Aspect, bool, str, str], dict[str, int]] = defaultdict(dict)
        for (aspect, subject, value), own in sorted(having.items(), key=lambda one: _DTYPE_ORDER.get(one[0].value, 0)):
            groups[aspect, subject == ANY_TENSOR, subject, value if aspect in _FLAGS else ""][value] = own
        self._groups = [
            (key[0], key[2], groups[key], _union(groups[key], list(groups[key])))
            for key in sorted(groups, key=lambda key: key[:2])
        ]
        self._found: dict[tuple[int, ...], Condition] = {}

    def of(self, cases: Iterable[CaseResult]) -> int:
        bits = self.bits
        return sum({bits[case.id] for case in cases})

    def _shared_terms(self, chosen: int, others: int) -> Iterator[tuple[Term, int]]:
        """Yields the terms that all chosen cases meet, each with the cases that meet it."""
        for aspect, subject, having, anywhere in self._groups:
            # Most groups hold only for a part of the chosen cases, and can be passed over at once.
            if chosen & ~anywhere and not (others & anywhere and aspect in _NEGATABLE):
                continue
            taken = [value for value, own in having.items() if own & chosen]
            meeting = _union(having, taken)
            most = {Aspect.DTYPE: len(taken), Aspect.RANK: 1}.get(aspect, _MOST_VALUES)
            if taken and not chosen & ~meeting and len(taken) <= most and not {"True", "False"} <= {*taken}:
                yield Term(aspect, subject, tuple(taken)), meeting
            rest = [value for value, own in having.items() if own & others and not own & chosen]
            if rest and _may_be_negated(aspect, subject, rest, taken):
                yield Term(aspect, subject, tuple(rest), negated=True), ~_union(having, rest)

    def _telling_terms(self, chosen: int, others: int) -> list[tuple[Term, int]]:
        """Of the terms that leave out the same other cases, only the cheapest is kept."""
        cheapest: dict[int, tuple[Term, int]] = {}
        for term, meeting in self._shared_terms(chosen, others):
            left = meeting & others
            if left == others or (term.is_arbitrary and chosen.bit_count() < _FEWEST_FOR_A_PATTERN):
                continue
            if left not in cheapest or term.cost < cheapest[left][0].cost:
                cheapest[left] = term, meeting
        return list(cheapest.values())

    def _clause(self, chosen: int, others: int) -> tuple[Clause, int] | None:
        """Returns the cheapest clause that all chosen cases meet and no other does, and the cases that meet it."""
        terms = self._telling_terms(chosen, others)
        if functools.reduce(operator.and_, [meeting for _, meeting in terms], others):
            return None
        best, least = None, _MOST_COST + 1
        # Enough terms pick out any one case, and explain nothing.
        for size in range(1, min(_MOST_TERMS, chosen.bit_count() + 1) + 1):
            if least <= size * (_TERM - 2):
                break
            for some in itertools.combinations(terms, size):
                meeting = -1
                for _, own in some:
                    meeting &= own
                if not meeting & others and (cost := _cost(clause := tuple(term for term, _ in some))) < least:
                    best, least = (tuple(sorted(clause, key=lambda term: term.aspect)), meeting), cost
        return best

    def _promising_parts(self, chosen: int, others: int) -> list[int]:
        """Returns the chosen cases that have a feature, for the features that many of them and few others have."""
        scores: dict[int, float] = {}
        for _, _, having, anywhere in self._groups:
            for own in having.values() if anywhere & chosen else ():
                if (part := own & chosen) not in (0, chosen):
                    score = part.bit_count() ** 2 / (part | own & others).bit_count()
                    scores[part] = max(score, scores.get(part, 0))
        return heapq.nlargest(_MOST_PARTS, scores, key=scores.__getitem__)

    def _clauses(self, chosen: int, others: int, most: int) -> list[Clause] | None:
        """Tries one clause. If that is long or there is none, it sets aside the part that is easiest to describe."""
        whole = self._clause(chosen, others)
        if most == 1 or (whole and _cost(whole[0]) <= 2 * _TERM + 4):
            return whole and [whole[0]]
        found = [one for part in self._promising_parts(chosen, others) if (one := self._clause(part, others))]
        options = [[whole[0]]] if whole else []
        if found:
            first, meeting = max(found, key=lambda one: (one[1] & chosen).bit_count() / _cost(one[0]))
            if (left := chosen & ~meeting) and (rest := self._clauses(left, others, most - 1)):
                options.append([first, *rest])
        return min(options, key=lambda clauses: _cost(*clauses), default=None)

    def _counted(self, chosen: int, others: int, alike: int) -> Condition:
        """Names what the chosen cases share with those that are `alike`, as far as that narrows them down."""
        terms = [one for one in self._telling_terms(chosen | alike, others) if one[0].cost <= _TERM + 4]
        if chosen.bit_count() < _FEWEST_FOR_A_PATTERN:
            terms = [one for one in terms if one[0].aspect in (Aspect.DTYPE, Aspect.VARIANT)]
        clause: list[Term] = []
        while terms and len(clause) < 2:
            term, meeting = min(terms, key=lambda one: ((one[1] & others).bit_count(), one[0].cost))
            left = others & meeting
            if not left or 3 * left.bit_count() > 2 * others.bit_count():
                break
            clause, others = [*clause, term], left
        share = chosen.bit_count(), (chosen | others).bit_count()
        return Condition((tuple(sorted(clause, key=lambda term: term.aspect)),), share)

    def _condition(self, chosen: int, others: int, failing: int, working: int) -> Condition:
        clauses = self._clauses(chosen | failing, others | working, _MOST_CLAUSES)
        if (
            clauses
            and _cost(*clauses) <= min(_MOST_COST, (chosen.bit_count() + 2) * _TERM)
            and _is_plain(merged := _merged(clauses))
        ):
            return Condition(merged)
        return self._counted(chosen, others, failing)

    def condition(self, cases: Sequence[CaseResult], among: int, by_variations: bool = False) -> Condition:
        """Describes these cases among others. The cases outside `among` may meet the condition or not.

        `by_variations` is for a failure. Its condition must then also fit the calls that were made without a trait.
        """
        chosen = self.of(cases)
        if not (others := among & ~chosen):
            return ALWAYS
        varied = {True: 0, False: 0}
        for case in cases if by_variations else ():
            for variation in case.variations:
                varied[variation.fails] |= self.bits[_variation_id(case, variation)]
        key = chosen, others, varied[True], varied[False]
        if key not in self._found:
            self._found[key] = self._condition(*key)
        return self._found[key]
