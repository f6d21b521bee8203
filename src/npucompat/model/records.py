"""Defines what a result file holds. docs/result-format.md describes it for other programs."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timezone
from operator import attrgetter
from typing import NamedTuple

from msgspec import Raw, Struct, field

from npucompat.model.facts import Check, DeviceName, Evidence, Route, Status
from npucompat.model.names import NO_DTYPE
from npucompat.model.traits import NO_TRAITS, Traits

FORMAT = 3
# Raise the first when any case may be judged otherwise than before, and the second when only a dry run's may.
JUDGING_VERSION, EMULATOR_VERSION = 5, 5
# JSON has no infinity, so this stands for an infinite error.
INFINITE = 1e300
# This joins the CPU capabilities, or the suites, of a column whose parts differ in them.
MIXED = "+"
NO_TABLE = Raw(b"[]")


def judging_version_for(device: DeviceName | None) -> str:
    return f"{JUDGING_VERSION}.{EMULATOR_VERSION}" if device == DeviceName.DRY else str(JUDGING_VERSION)


def now() -> str:
    return datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


class Worst(Struct, frozen=True, omit_defaults=True, gc=False):
    """Describes the element that is furthest from the reference."""

    output: int
    index: tuple[int, ...]
    error: float
    ulps: float
    # This is the error over the allowed error. Above 1, the case fails.
    share_of_bound: float
    # Only a failure has these. They are text, since JSON has no NaN.
    expected: str = ""
    actual: str = ""
    # This many elements are out of bounds.
    wrong: int = 0


class Expected(Struct, frozen=True, omit_defaults=True, gc=False):
    """Tells what a failed check was about."""

    # This is the index of the output, gradient or input. For `outputs`, it is their count.
    number: int
    of_gradient: bool = False
    dtype: str = ""
    shape: tuple[int, ...] = ()


class Excused(Struct, frozen=True, omit_defaults=True, gc=False):
    """Keeps what became of an altered call that nobody promises. It counts where an older release got it right."""

    status: Status
    check: Check = Check.NONE
    expected: Expected | None = None
    worst: Worst | None = None
    documented: bool = False
    narrowed: bool = False


class Variation(Struct, frozen=True, gc=False):
    """Tells what became of a failing call when it was made again without one of its traits."""

    without: str
    fails: bool


class CellKey(NamedTuple):
    """Names the cell of the grid that a case belongs to."""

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
    # Each input really got this NPU format, where the case asks for one.
    formats: tuple[int, ...] = ()
    # Each output's strides lack its dimensions of size 1. A contiguous one has none, and all is empty if all are.
    strides: tuple[tuple[int, ...], ...] = ()
    # Under autocast, the device gave the result this dtype.
    autocast_dtype: str = ""
    # An edge case has NaN, extremes, odd layouts or the like. A cell that fails only these is partial.
    edge: bool = False
    # The call is invalid on purpose, and must be refused. No working program makes it.
    invalid: bool = False
    # These fields would take the place of those below, if the call were promised.
    excused: Excused | None = None
    check: Check = Check.NONE
    expected: Expected | None = None
    detail: str = ""
    # This is the dotted path of what was called, where the case is broken or falls back to the CPU.
    function: str = ""
    # This is missing where values were not judged, or were exactly right.
    worst: Worst | None = None
    # This is a fingerprint of the reference's values.
    reference: float | None = None
    # It failed, and then passed in a clean process. The status is that of the failure.
    flaky: bool = False
    # It is unsupported by CANN's published source, which the emulator follows. No CANN was asked.
    documented: bool = False
    # Its values are wrong because that source has a kernel compute in a narrower dtype. No CANN was asked.
    narrowed: bool = False
    # In a dry run, it reached a kernel of which that source says nothing, so a real CANN may refuse it.
    unconstrained: bool = field(default=False, name="unruled")
    # These tell which traits a failure needs, where the other cases cannot.
    variations: tuple[Variation, ...] = ()
    # A recorded workload makes this call so many times.
    calls: int = 0
    # This recorded call is over the size limit, so its values were not checked.
    too_large: bool = False
    # This hashes its inputs and call. Two results with one id are of the same case only if this is equal too.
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
    def is_missing(self) -> bool:
        """Tells whether it was not run, although its host could have run it."""
        return self.status is Status.NOT_RUN and self.check is not Check.ONE_CARD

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
    """Holds the combination as it was requested. An empty version is not part of it."""

    id: str
    torch: str = ""
    torch_npu: str = ""
    cann: str = ""
    python: str = ""
    soc: str = ""
    # It is missing until the pipeline has chosen it.
    device: DeviceName | None = None
    # This tells why the vendor's table does not have the combination. It is empty if the table has it.
    unlisted: str = ""


class Loaded(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Holds what the measuring process really had."""

    evidence: Evidence
    # These are exact builds, such as 2.9.0+cu128.
    torch: str
    torch_npu: str = ""
    # In a dry run, the emulator simulated this version and this chip.
    cann: str = ""
    chip: str = ""
    python: str
    numpy: str
    machine: str
    # torch's CPU kernels use this instruction set, such as AVX2. Each set has its own faults, also in a CPU fallback.
    cpu_capability: str = ""
    # These are the versions of "toolkit", "ops", "nnal" and "driver", where there are any.
    components: dict[str, str] = {}
    # These are jit_compile, allow_internal_format, matmul_hf32, conv_hf32, inf_nan, and variables that change results.
    settings: dict[str, str] = {}
    # In a dry run, the emulator offered only the kernels of a CANN on disk, not every kernel.
    kernels_from_cann: bool = False
    # In a dry run, kernels refuse calls by this CANN release's source. It is empty if they accept everything.
    cann_constraints: str = field(default="", name="cann_rules")

    @property
    def processor(self) -> str:
        return f"{self.machine} {self.cpu_capability}".strip()


class Api(Struct, frozen=True, omit_defaults=True):
    """Lists torch_npu's public names, each with its signature or schema."""

    functions: dict[str, str] = {}
    schemas: dict[str, str] = {}
    # A function that has become one of these other public names, as by moving into torch, was not removed.
    other_names: tuple[str, ...] = ()


class Selection(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Tells which part of the suite a run covers. The default is all of it."""

    ops: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    # This is shard I of N, counted from 1.
    shard: tuple[int, int] | None = None
    # This is a digest of the workload that was replayed in place of the catalogue.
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
    """Holds one combination's measurement, which is the content of one result file."""

    format: int
    asked: Asked
    # The date is in UTC, as ISO 8601.
    date: str
    # This is a digest of the suite's code, and of the user's operators, tests and tolerances.
    suite: str
    # Runs with different judging versions are never compared or merged.
    judging_version: str = field(default="", name="rules")
    selection: Selection = Selection()
    loaded: Loaded | None = None
    # This tells why nothing was measured, or why the run was cut short.
    not_run: str = ""
    # Equal keys mean that measuring again would repeat this run.
    reuse_key: str = ""
    # This has a digest of each thing that the result depends on, by its name.
    depends_on: dict[str, str] = {}
    # Only earlier releases wrote this: a digest of the files that each of the user's rows had read.
    files_read: dict[str, str] = {}
    # This counts the cases of each of the user's rows, so that a result that is lost from the file is noticed.
    case_counts: dict[str, int] = {}
    # This has the family of each operator of the selection, also of those in other shards.
    families: dict[str, str] = {}
    api: Api = Api()
    skipped_calls: list[NotReplayed] = []
    # These are the same calls, counted by "operator: reason".
    not_replayed: dict[str, int] = {}
    cases: list[CaseResult] = []
    # Only a file has this list of Traits. Reading the file hands each case its own.
    traits: Raw = NO_TABLE

    @property
    def complete(self) -> bool:
        lacks_cases = Status.NOT_RUN in self.statuses() and any(case.is_missing for case in self.cases)
        return not self.not_run and bool(self.loaded) and not lacks_cases

    def is_up_to_date(self, suite: str, selection: Selection) -> bool:
        """Tells whether it has all of this selection, by today's cases and judging version."""
        is_judged_alike = self.judging_version == judging_version_for(self.asked.device)
        return self.complete and is_judged_alike and (self.suite, self.selection) == (suite, selection)

    def statuses(self) -> Iterator[Status]:
        return map(attrgetter("status"), self.cases)

    def measured(self) -> set[tuple[str, str]]:
        return {(case.id, case.digest) for case in self.cases if case.status is not Status.NOT_RUN}
