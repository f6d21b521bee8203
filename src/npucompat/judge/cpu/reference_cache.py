"""Keeps the references that several cases share, and makes them ahead of their turn."""

import contextlib
import math
from collections import OrderedDict
from collections.abc import Callable, Sequence

from npucompat.judge.reference import Reference
from npucompat.model.facts import DIFFERENTIATING
from npucompat.suite.cases import Case

PREPARED_AT_ONCE = 64
_MOST_KEPT = 2 * PREPARED_AT_ONCE
# These limit the elements in the inputs: of a case that is prepared, of one that is kept, and of all that are kept.
_SMALL, _LARGE, _ALL_KEPT = 2**12, 2**19, 2**23


class ReferenceCache:
    def __init__(self) -> None:
        self._by_seed: OrderedDict[str, Reference] = OrderedDict()
        self._elements = 0

    def of(self, case: Case) -> Reference:
        if reference := self._by_seed.get(case.seed):
            self._by_seed.move_to_end(case.seed)
            return reference
        reference = Reference(case)
        # A replayed call can make gigabytes out of no input.
        if reference.elements < _LARGE and not case.calls:
            self._by_seed[case.seed] = reference
            self._elements += reference.elements
        while len(self._by_seed) > _MOST_KEPT or self._elements > _ALL_KEPT:
            self._elements -= self._by_seed.popitem(last=False)[1].elements
        return reference

    def prepare(self, cases: Sequence[Case], find: Callable[[Case], object], begin: Callable[[str], None]) -> None:
        """Takes one step for all small cases, then the next. This keeps each step's code in the CPU's cache.

        `find` raises for a case that will be absent. Whatever raises here does so again in the case's turn.
        """
        small: dict[str, Case] = {}
        for case in cases:
            is_new = not (case.calls or case.seed in small or case.seed in self._by_seed)
            if is_new and sum(math.prod(tensor.shape) for tensor in case.sample.tensors()) < _SMALL:
                # Looking for a user's function may import it.
                begin(case.id)
                with contextlib.suppress(Exception):
                    find(case)
                    small[case.seed] = case
        backward = [case for case in cases if case.variant in DIFFERENTIATING and case.seed in small]
        for step in ("stored", "dtypes", "outputs", "forward_fingerprint", "backward_fingerprint"):
            for case in backward if step == "backward_fingerprint" else small.values():
                begin(case.id)
                with contextlib.suppress(Exception):
                    getattr(self.of(case), step)
