"""Defines what can be said of a case. The values are stored in result files."""

from enum import Enum


class Text(str, Enum):
    def __str__(self) -> str:
        return str(self.value)


class Status(Text):
    """Statuses are declared from best to worst."""

    ABSENT = "absent"
    PASS = "pass"
    EMULATED = "emulated"
    DISPATCHED = "dispatched"
    NEEDS_DEVICE = "needs-device"
    NOT_RUN = "not-run"
    UNSUPPORTED = "unsupported"
    FAIL = "fail"
    ERROR = "error"
    TIMEOUT = "timeout"
    CRASH = "crash"


SEVERITY = {status: rank for rank, status in enumerate(Status)}
# Its values were judged, and are right.
RIGHT = frozenset({Status.PASS, Status.EMULATED})
WORKS = RIGHT | {Status.DISPATCHED}
RAISES = frozenset({Status.UNSUPPORTED, Status.ERROR})
FATAL = frozenset({Status.TIMEOUT, Status.CRASH})
BROKEN = RAISES | FATAL | {Status.FAIL}


class Check(Text):
    """Names the check that a case failed or, for the last four, why it has no verdict."""

    NONE = ""
    VALUES = "values"
    SHAPE = "shape"
    DTYPE = "dtype"
    OUTPUTS = "outputs"
    OUT_RESIZE = "out-resize"
    IDENTITY = "identity"
    RESTRIDED = "restrided"
    WROTE_OUTSIDE = "wrote-outside"
    INPUT_CHANGED = "input-changed"
    VIEW = "view"
    ALIAS = "alias"
    DEVICE = "device"
    FORMAT_CHANGED = "format-changed"
    MISSING_ERROR = "missing-error"
    MISSING_GRADIENT = "missing-gradient"
    # The call works, but raises while a graph is captured.
    NOT_CAPTURED = "not-captured"
    ASSERTION = "assertion"
    # It asks for an error which this torch does not give on the CPU either.
    NOW_ACCEPTED = "accepted"
    # It raised. It must if an in-place result does not fit its dtype, and it may where torch promises nothing.
    RIGHTLY_REFUSED = "refused"
    # There is nothing to compare with, so the device was not asked.
    NO_REFERENCE = "no-reference"
    # A collective is `not-run`, since there is no second card for it. Its run is still complete.
    ONE_CARD = "one-card"


class Loss(Text):
    """Names the ways of getting worse that are neither a check nor a status."""

    GONE = "gone"
    CPU_FALLBACK = "cpu-fallback"
    MORE_WRONG = "more-wrong"
    NOT_REPLAYED = "not-replayed"
    NOT_COMPARED = "not-compared"
    NOT_JUDGED = "not-judged"
    # Only a user's program can get worse in these ways.
    FORMAT_LOST = "format-lost"
    OUT_OF_MEMORY = "out-of-memory"
    COSTLIER = "costlier"


# An [[accept]] entry can name any of these.
Failure = Check | Status | Loss


class Variant(Text):
    FUNCTIONAL = "functional"
    OUT = "out"
    INPLACE = "inplace"
    MODULE = "module"
    BACKWARD = "backward"
    # Forward-mode differentiation.
    JVP = "jvp"
    # The ordinary call is captured in a graph, and replayed on new inputs.
    GRAPH = "graph"


# These variants are judged by their derivatives.
DIFFERENTIATING = (Variant.BACKWARD, Variant.JVP)


class Route(Text):
    HOST = "host"
    NATIVE = "native"
    ACLNN = "aclnn"
    ACLOP = "aclop"
    CPU_FALLBACK = "cpu-fallback"


class DeviceName(Text):
    """Where cases run, as `--device` names it."""

    NPU = "npu"
    DRY = "dry"
    CPU = "cpu"
    CUDA = "cuda"

    @property
    def uses_torch_npu(self) -> bool:
        return self in (DeviceName.NPU, DeviceName.DRY)

    @property
    def in_torch(self) -> str:
        """Returns the type that torch gives to its tensors."""
        return "npu" if self.uses_torch_npu else self.value

    @property
    def is_accelerator(self) -> bool:
        """Tells whether a card computes, which may fill up or fail. Otherwise the host's processor does."""
        return self in (DeviceName.NPU, DeviceName.CUDA)


class Evidence(Text):
    NPU = "npu"
    TEST_KERNELS = "test-kernels"
    DRY = "dry"
    CPU = "cpu"
    CUDA = "cuda"
