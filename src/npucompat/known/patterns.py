"""Describes a set of cases by their stored fields and traits."""

import re
from collections.abc import Collection, Iterable

from msgspec import Struct

from npucompat.model.facts import Check, Route, Status, Variant
from npucompat.model.formats import is_private
from npucompat.model.records import CaseResult
from npucompat.model.traits import Alteration, Traits


def _allows(allowed: Collection[object], value: object) -> bool:
    return not allowed or value in allowed


def _allows_one(allowed: Collection[object], values: Iterable[object]) -> bool:
    return not allowed or any(value in allowed for value in values)


def arguments_text(traits: Traits) -> str:
    """Returns the text that `Pattern.arguments` searches, such as `[4, 5], [5]int64, 2, side='right'`."""
    written = []
    for argument in traits.arguments:
        tensors = " ".join(f"{list(tensor.shape)}{tensor.dtype}{'@cpu' * tensor.host}" for tensor in argument.tensors)
        written.append(f"{argument.name}{'=' * bool(argument.name)}{tensors or argument.source}")
    return ", ".join(written)


class Pattern(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A case must meet every field that is given. A list names alternatives."""

    ops: tuple[str, ...] = ()
    variants: tuple[Variant, ...] = ()
    dtypes: tuple[str, ...] = ()
    statuses: tuple[Status, ...] = ()
    checks: tuple[Check, ...] = ()
    routes: tuple[Route, ...] = ()
    # One of these kernels was launched.
    kernels: tuple[str, ...] = ()
    # These regular expressions are searched in the case's detail, and in `arguments_text`. The last must not be found.
    message: str = ""
    arguments: str = ""
    without_arguments: str = ""
    # For these three, an empty text stands for the usual: ordinary values, contiguous tensors, or no `out=`.
    values: tuple[str, ...] = ()
    layouts: tuple[str, ...] = ()
    out: tuple[str, ...] = ()
    alterations: tuple[Alteration, ...] = ()
    # An input or `out=` is in one of CANN's private formats.
    blocked: bool | None = None
    # CANN's source has a kernel of the call compute in a narrower dtype.
    narrowed: bool | None = None
    # The worst element lies in one of these outputs, is off by no more than this, and has this value.
    outputs: tuple[int, ...] = ()
    max_error: float | None = None
    actual: str = ""

    def fits(self, case: CaseResult) -> bool:
        op, variant, dtype = case.cell
        return (
            _allows(self.statuses, case.status)
            and _allows(self.checks, case.check)
            and (not self.message or bool(re.search(self.message, case.detail)))
            and _allows(self.ops, op)
            and _allows(self.variants, variant)
            and _allows(self.dtypes, dtype)
            and _allows(self.routes, case.route)
            and _allows_one(self.kernels, case.kernels)
            and self.narrowed in (None, case.narrowed)
            and self._fits_call(case.traits)
            and self._fits_error(case)
        )

    def _fits_call(self, traits: Traits) -> bool:
        # A second derivative has faults of its own, which only an error's message tells apart from the first one's.
        if traits.alteration is Alteration.SECOND_DERIVATIVE and not (self.alterations or self.message):
            return False
        tensors = traits.tensors
        layouts = {traits.layout, *(tensor.layout for tensor in tensors)} - {""} or {""}
        blocked = traits.out == "private-format" or any(is_private(tensor.npu_format) for tensor in tensors)
        return (
            _allows(self.values, traits.values)
            and _allows(self.out, traits.out)
            and _allows(self.alterations, traits.alteration)
            and _allows_one(self.layouts, layouts)
            and self.blocked in (None, blocked)
            and (not self.arguments or bool(re.search(self.arguments, arguments_text(traits))))
            and not (self.without_arguments and re.search(self.without_arguments, arguments_text(traits)))
        )

    def _fits_error(self, case: CaseResult) -> bool:
        worst = case.worst
        if worst is None:
            return not self.outputs and self.max_error is None and not self.actual
        return (
            _allows(self.outputs, worst.output)
            and (self.max_error is None or worst.error <= self.max_error)
            and self.actual in ("", worst.actual)
        )
