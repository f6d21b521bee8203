"""What a result file holds. docs/result-format.md describes it for other programs."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timezone
from operator import attrgetter
from typing import NamedTuple

from msgspec import Raw, Struct

from npucompat.model.facts import Check, Evidence, Route, Status
from npucompat.model.names import NO_DTYPE
from npucompat.model.traits import NO_TRAITS, Traits

FORMAT = 2
# Raise the first when any case may be judged otherwise than before, and the second when only a dry run's may.
JUDGING_VERSION, EMULATOR_VERSION = 3, 3
# JSON has no infinity, so this stands for an infinite error.
INFINITE = 1e300
# Joins the CPU capabilities, or the suites, of a column whose parts differ in them.
MIXED = "+"
NO_TABLE = Raw(b"[]")


def rules_for(device: str) -> str:
    return f"{JUDGING_VERSION}.{EMULATOR_VERSION}" if device == "dry" else str(JUDGING_VERSION)


def now() -> str:
    return datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


class Worst(Struct, frozen=True, omit_defaults=True, gc=False):
    """The element that is furthest from the reference."""

    output: int
    index: tuple[int, ...]
    error: float
    ulps: float
    # The error over the allowed error: above 1 is a failure.
    share_of_bound: float
    # Only for a failure. They are text, since JSON has no NaN.
    expected: str = ""
    actual: str = ""
    # How many elements are out of bounds.
    wrong: int = 0


class Expected(Struct, frozen=True, omit_defaults=True, gc=False):
    """What a failed check was about."""

    # Of the output, gradient or input. For `outputs`, their count.
    number: int
    of_gradient: bool = False
    dtype: str = ""
    shape: tuple[int, ...] = ()


class CellKey(NamedTuple):
    """The place of a case in the grid."""

    op: str
    variant: str
    dtype: str


def cell_key(case_id: str) -> CellKey:
    """An id is the key of its cell and then a label, joined by slashes. The label is a name, which nothing reads."""
    return tuple.__new__(CellKey, case_id.split("/", 3)[:3])


class CaseResult(Struct, omit_defaults=True, gc=False):
    id: str
    status: Status
    route: Route | None = None
    kernels: tuple[str, ...] = ()
    # The NPU format that each input really got, where the case asks for one.
    formats: tuple[int, ...] = ()
    # Of each output, without its dimensions of size 1. Empty for a contiguous one, and altogether if all are.
    strides: tuple[tuple[int, ...], ...] = ()
    # Under autocast: the dtype that the device gave the result.
    autocast_dtype: str = ""
    # NaN, extremes, odd layouts and the like: failing only these makes a cell partial.
    edge: bool = False
    # The call is invalid on purpose, and must be refused. No working program makes it.
    invalid: bool = False
    check: Check = Check.NONE
    expected: Expected | None = None
    detail: str = ""
    # The dotted path of what was called, where the case is broken or falls back to the CPU.
    function: str = ""
    # Missing where values were not judged, or were exactly right.
    worst: Worst | None = None
    # This is a fingerprint of the reference's values.
    reference: float | None = None
    # It failed, and then passed in a clean process. The status is that of the failure.
    flaky: bool = False
    # It is unsupported by CANN's published source, which the emulator follows. No CANN was asked.
    documented: bool = False
    # Dry run: it reached a kernel of which that source says nothing, so a real CANN may refuse it.
    unruled: bool = False
    # How often a recorded workload makes this call.
    calls: int = 0
    # Of its inputs and call. Two results with one id are of the same case only if this is equal too.
    digest: str = ""
    traits: Traits = NO_TRAITS
    # A file has this index into `Run.traits` in place of `traits`, since many cases have the same.
    traits_index: int | None = None

    @property
    def cell(self) -> CellKey:
        return cell_key(self.id)

    @property
    def op(self) -> str:
        return self.id.partition("/")[0]

    @property
    def label(self) -> str:
        return self.id.split("/", 3)[3]

    @property
    def is_test(self) -> bool:
        """Tells whether it is one of the user's tests."""
        return self.op.endswith(".py") and self.cell.dtype == NO_DTYPE


def placeholder(op: str, label: str, detail: str = "", calls: int = 0) -> CaseResult:
    """Returns a `not-run` result that stands for cases whose ids are not known."""
    return CaseResult(f"{op}/functional/{NO_DTYPE}/{label}", Status.NOT_RUN, detail=detail, calls=calls)


def by_operator(cases: Iterable[CaseResult]) -> dict[str, list[CaseResult]]:
    groups = defaultdict(list)
    for case in cases:
        groups[case.op].append(case)
    return groups


class Asked(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The combination as it was requested. An empty version is not part of it."""

    id: str
    torch: str = ""
    torch_npu: str = ""
    cann: str = ""
    python: str = ""
    soc: str = ""
    device: str = ""
    # Why the vendor's table does not have this combination; empty if it does.
    unlisted: str = ""


class Loaded(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What the measuring process really had."""

    evidence: Evidence
    # Exact builds, such as 2.9.0+cu128.
    torch: str
    torch_npu: str = ""
    # In a dry run, the version and the chip that the emulator simulated.
    cann: str = ""
    chip: str = ""
    python: str
    numpy: str
    machine: str
    # The instruction set of torch's CPU kernels, such as AVX2. Each has faults of its own, also in a CPU fallback.
    cpu_capability: str = ""
    # Versions of "toolkit", "ops", "nnal" and "driver", where there are any.
    components: dict[str, str] = {}
    # jit_compile, allow_internal_format, matmul_hf32, conv_hf32, inf_nan, and variables that change results.
    settings: dict[str, str] = {}
    # Dry run: the emulator offered only the kernels of a CANN on disk, not every kernel.
    kernels_from_cann: bool = False
    # Dry run: the CANN release by whose published source kernels refuse calls. Empty if they accept everything.
    cann_rules: str = ""

    @property
    def processor(self) -> str:
        return f"{self.machine} {self.cpu_capability}".strip()


class Api(Struct, frozen=True, omit_defaults=True):
    """torch_npu's surface: each name with its signature or schema."""

    functions: dict[str, str] = {}
    schemas: dict[str, str] = {}
    # The other public names. A function that has become one of them, as by moving into torch, was not removed.
    other_names: tuple[str, ...] = ()


class Selection(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Which part of the suite a run covers. The default is all of it."""

    ops: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    # Shard I of N, counted from 1.
    shard: tuple[int, int] | None = None
    # A digest of the workload that was replayed in place of the catalogue.
    workload: str = ""

    def includes(self, op: str, dtype: str = "") -> bool:
        return (
            (not self.ops or op in self.ops)
            and (not self.dtypes or not dtype or dtype in self.dtypes)
            and (not self.shard or zlib.crc32(op.encode()) % self.shard[1] == self.shard[0] - 1)
        )


class NotReplayed(Struct, frozen=True):
    op: str
    reason: str
    calls: int


def absent_calls(cases: Iterable[CaseResult]) -> list[NotReplayed]:
    """Counts the calls of a replay that turned out to be `absent`, by operator and reason."""
    calls: Counter[tuple[str, str]] = Counter()
    for case in cases:
        if case.status is Status.ABSENT:
            reason = "the CPU has no result for it" if case.check is Check.NO_REFERENCE else case.detail
            calls[case.op, reason] += case.calls
    return [NotReplayed(*key, count) for key, count in calls.items()]


class Run(Struct, kw_only=True, omit_defaults=True):
    """One combination's measurement: the content of one result file."""

    format: int
    asked: Asked
    # UTC, ISO 8601.
    date: str
    # A digest of the suite's code, and of the user's operators, tests and tolerances.
    suite: str
    # The version of the rules that judged it. Runs with other rules are never compared or merged.
    rules: str = ""
    selection: Selection = Selection()
    loaded: Loaded | None = None
    # Why nothing was measured, or why the run was cut short.
    not_run: str = ""
    # Equal keys mean that measuring again would repeat this run.
    reuse_key: str = ""
    # A digest of each thing that the result depends on, by its name.
    depends_on: dict[str, str] = {}
    # Only earlier releases wrote this: a digest of the files that each of the user's rows had read.
    files_read: dict[str, str] = {}
    # How many cases each of the user's rows has, so that a result that is lost from the file is noticed.
    case_counts: dict[str, int] = {}
    # The family of each operator of the selection, also of those in other shards.
    families: dict[str, str] = {}
    api: Api = Api()
    skipped_calls: list[NotReplayed] = []
    # The same, counted by "operator: reason".
    not_replayed: dict[str, int] = {}
    cases: list[CaseResult] = []
    # Only a file has this list of Traits. Reading the file hands each case its own.
    traits: Raw = NO_TABLE

    @property
    def complete(self) -> bool:
        return not self.not_run and bool(self.loaded) and Status.NOT_RUN not in self.statuses()

    def is_up_to_date(self, suite: str, selection: Selection) -> bool:
        """Tells whether it has all of this selection, by today's cases and judging version."""
        is_judged_alike = self.rules == rules_for(self.asked.device)
        return self.complete and is_judged_alike and (self.suite, self.selection) == (suite, selection)

    def statuses(self) -> Iterator[Status]:
        return map(attrgetter("status"), self.cases)

    def measured(self) -> set[tuple[str, str]]:
        return {(case.id, case.digest) for case in self.cases if case.status is not Status.NOT_RUN}
