"""Tells which cases went wrong for one cause."""

import functools
import re
from typing import NamedTuple

from npucompat.known import KnownFault, known_fault_of
from npucompat.model.facts import BROKEN, FATAL, RAISES, Check, Route, Status, Text
from npucompat.model.privacy import for_publishing
from npucompat.model.records import CaseResult, Loaded


class Refusal(Text):
    """Names the exceptions that many operators share."""

    DOCUMENTED = "documented"
    DOCUMENTED_DTYPE = "documented-dtype"
    NARROWED = "narrowed"
    CHANNELS_LAST = "channels-last"
    OUT_RESIZE = "out-not-resizable"
    PRIVATE_FORMAT = "private-format"
    OUT_DTYPE = "out-dtype"
    NO_GRADIENT = "no-gradient"
    NO_KERNEL = "no-kernel"
    DTYPE = "dtype-refused"
    ASSERT = "internal-assert"


class Lapse(Text):
    """Names what became of an invalid call in place of an orderly error, from the least harm to the most."""

    LEFT_TO_CANN = "left-to-cann"
    ACCEPTED = "missing-error"
    FAILS_INSIDE = "invalid-fails-inside"
    FATAL = "invalid-fatal"


def lapse_of(case: CaseResult) -> Lapse | None:
    if not case.invalid:
        return None
    if case.check is Check.MISSING_ERROR:
        return Lapse.ACCEPTED if case.status is Status.FAIL else Lapse.LEFT_TO_CANN
    if case.status in FATAL:
        return Lapse.FATAL
    return Lapse.FAILS_INSIDE if case.status in BROKEN else None


# These are the words of torch, torch_npu and CANN. The first that matches counts.
_SIGNS = {
    Refusal.CHANNELS_LAST: r"MemoryFormat::Contiguous is supported|Only contiguous_format|contiguous memory format",
    Refusal.OUT_RESIZE: r"_copy_from_and_resize now only support",
    Refusal.PRIVATE_FORMAT: r"not support internal format",
    Refusal.OUT_DTYPE: r"expected dtype \w+ but got dtype|[Ee]xpected out tensor (?:to have )?dtype",
    Refusal.NO_GRADIENT: r"automatic differentiation|does not require grad|not differentiable|Autograd not support",
    Refusal.NO_KERNEL: r"not in libopapi\.so|Could not run '|only supports CPU",
    Refusal.DTYPE: r"not implemented for '?(?:DT_|[A-Z])|dtype support list|has incorrect dtype|OPS invalid type",
    Refusal.ASSERT: r"INTERNAL ASSERT",
}
# These routes cost time.
SLOW_ROUTES = (Route.CPU_FALLBACK, Route.ACLOP)


class Fault(NamedTuple):
    kind: Refusal | Lapse | Check | Status | Route
    # An exception that is no known refusal has its message here, without the numbers and names that vary.
    sign: str = ""
    known: KnownFault | None = None

    @property
    def is_documented(self) -> bool:
        return self.kind in (Refusal.DOCUMENTED, Refusal.DOCUMENTED_DTYPE)

    @property
    def is_of_a_dtype(self) -> bool:
        return self.kind in (Refusal.DTYPE, Refusal.DOCUMENTED_DTYPE, Refusal.NARROWED)


@functools.lru_cache(maxsize=2**12)
def _of_exception(status: Status, detail: str) -> Fault:
    for refusal, sign in _SIGNS.items():
        if re.search(sign, detail):
            return Fault(refusal)
    return Fault(status, re.sub(r"\S*[\d_]\S*|operator \S+", "", for_publishing(detail))[:60])


@functools.lru_cache(maxsize=2**12)
def _of_documented(detail: str) -> Fault:
    """A refusal begins with its kernel, its parameter and the value. Each parameter is a cause of its own."""
    reason = detail.partition(": ")[2]
    if re.match(r"[\w.\[\]]+ is (b?float|u?int|complex|bool)\w*;", reason):
        return Fault(Refusal.DOCUMENTED_DTYPE)
    return Fault(Refusal.DOCUMENTED, reason.partition(" is ")[0][:40])


def _as_seen(case: CaseResult) -> Fault:
    if lapse := lapse_of(case):
        return Fault(lapse)
    if case.documented:
        return _of_documented(case.detail)
    if case.narrowed:
        return Fault(Refusal.NARROWED)
    if case.status in RAISES and case.check is not Check.NOT_CAPTURED:
        return _of_exception(case.status, case.detail)
    # A case with no verdict may have a check too, which is the one that it could not make.
    return Fault(case.check if case.check and case.status is not Status.NEEDS_DEVICE else case.status)


def fault_of(case: CaseResult, loaded: Loaded | None = None) -> Fault:
    """With the stack that the case ran on, a fault that has been traced is named."""
    fault = _as_seen(case)
    known = loaded and known_fault_of(case, loaded)
    return Fault(fault.kind, known=known) if known else fault


class ColumnWide(Text):
    """These causes hold for all of CANN's kernels. They are told once for a column, and count against no operator."""

    # torch_npu leaves the check for overlapping memory to CANN, which makes none.
    OVERLAP = "overlap"
    RANK = "rank"


HIGHEST_RANK_OF_CANN = 8
_FROM_CANN = re.compile(r"call aclnn\w+ failed")


def column_wide(case: CaseResult) -> ColumnWide | None:
    if not case.edge:
        return None
    on_device = case.route in (Route.ACLNN, Route.ACLOP, Route.NATIVE)
    if case.check is Check.MISSING_ERROR and on_device and case.traits.layout == "overlap":
        return ColumnWide.OVERLAP
    is_refused_by_cann = case.status in RAISES and (case.documented or _FROM_CANN.search(case.detail))
    if is_refused_by_cann and any(len(tensor.shape) > HIGHEST_RANK_OF_CANN for tensor in case.traits.tensors):
        return ColumnWide.RANK
    return None
