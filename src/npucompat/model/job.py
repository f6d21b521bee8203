"""What the host side asks of the runner, and what it gets back."""

from pathlib import Path

import msgspec

from npucompat.model.costs import Costs
from npucompat.model.facts import DeviceName, Text
from npucompat.model.names import DISTRIBUTED, USER_OPERATORS
from npucompat.model.notes import INCIDENTS_VARIABLE, Notes
from npucompat.model.program import Verdicts
from npucompat.model.records import Api, Asked, CaseResult, Loaded, NotReplayed, Selection, now
from npucompat.model.shapes_only import Recording

# The name of a batch, which no operator can have.
SMOKE_TEST = "smoke test"
# Requirements of the suite itself, beside torch and torch_npu, which imports the last three without declaring them.
REQUIREMENTS = (
    "filelock", "msgspec>=0.18", "numpy", "packaging", "pyelftools", "pytest>=8", "pytest-xdist>=3.5", "rich",
    "expecttest", "pyyaml", "setuptools",
)  # fmt: skip
# The environment variables of torch_npu and CANN that change results.
CHANGE_RESULTS = (
    "ACL_OP_INIT_MODE", "ASCEND_CUSTOM_OPP_PATH", "ASCEND_LAUNCH_BLOCKING", "CLOSE_MATMUL_K_SHIFT", "COMBINED_ENABLE",
    "INF_NAN_MODE_ENABLE", "INF_NAN_MODE_FORCE_DISABLE", "TASK_QUEUE_ENABLE", "TORCH_NPU_FALLBACK_CPU_DISABLE",
    "TORCH_NPU_USE_COMPATIBLE_IMPL",
)  # fmt: skip
# In `Loaded.settings`, where the chip's default of JIT compilation was turned off.
VENDORS_JIT = "vendor_jit_compile"
# torch's switch limits only its own kernels. oneDNN and MKL are held to the same level, or the record would be untrue.
INSTRUCTION_SETS = {
    "ATEN_CPU_CAPABILITY": {},
    "ONEDNN_MAX_CPU_ISA": {"default": "SSE41", "avx2": "AVX2"},
    "MKL_ENABLE_INSTRUCTIONS": {"default": "SSE4_2", "avx2": "AVX2"},
}


class Settings(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """torch_npu's switches that change results. None keeps the vendor's default, but turns JIT off on an NPU."""

    jit_compile: bool | None = None
    allow_internal_format: bool | None = None
    matmul_hf32: bool | None = None
    conv_hf32: bool | None = None
    inf_nan: bool | None = None


class Tolerance(msgspec.Struct, frozen=True, kw_only=True):
    """A user's bound, |actual - expected| <= atol + rtol * |expected|, in place of the suite's."""

    op: str
    # Empty for every floating-point dtype.
    dtype: str = ""
    rtol: float = 0.0
    atol: float = 0.0

    def covers(self, op: str, dtype: str) -> bool:
        return self.op == op and self.dtype in ("", dtype)


class Extras(msgspec.Struct, frozen=True, kw_only=True):
    """What the user adds to the suite. Paths are absolute, and name files."""

    operators: tuple[str, ...] = ()
    tests: tuple[str, ...] = ()
    tolerances: tuple[Tolerance, ...] = ()


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    """What a selection has in this npucompat."""

    suite: str
    # Of every batch, also of those in other shards.
    families: dict[str, str]
    # For each operator, the digest of each case.
    cases: dict[str, dict[str, str]]
    # A test file's cases are not known beforehand, so all have the file's digest.
    test_files: dict[str, str]
    not_replayed: list[NotReplayed]

    @property
    def user_batches(self) -> tuple[str, ...]:
        """The user's operators and test files. They may read anything, so their results are never reused."""
        return (*(name for name in self.cases if self.families[name] == USER_OPERATORS), *self.test_files)


class Job(msgspec.Struct, frozen=True, kw_only=True):
    asked: Asked
    device: DeviceName
    # Finished cases are kept here; a job that finds some goes on from them.
    folder: str = ""
    selection: Selection = Selection()
    # The batches to measure, each with the ids of its cases, or with None for all.
    only: dict[str, list[str] | None] = {}
    # The batches that run the user's own code.
    user_batches: tuple[str, ...] = ()
    extras: Extras = Extras()
    settings: Settings = Settings()
    # The file whose digest is `selection.workload`.
    workload: str = ""
    # npu: every CANN library that the process maps must lie in this folder.
    cann_home: str = ""
    # dry: offer only the kernels that these have, if there are any.
    kernel_libraries: tuple[str, ...] = ()
    # Goes to `Loaded.components`.
    components: dict[str, str] = {}
    # On an NPU, each worker has a card of its own.
    workers: int = 1
    # Seconds for one case.
    timeout: float = 120.0
    # This folder has the memos of what the CPU says about the catalogue's cases. Without it, none is kept.
    memos: str = ""
    # A memo that was written before this time is not read.
    memos_since: float = 0.0
    # A smoke test: the batch `SMOKE_TEST` is judged, and the others are only timed.
    smoke_test: bool = False
    # dry, for a command: large kernels are counted, and not computed.
    shapes_only: bool = False

    def needs_the_cards_alone(self, batch: str) -> bool:
        """A collective takes the first two cards of an NPU host, once the other batches have ended."""
        return self.device is DeviceName.NPU and self.workers > 1 and batch.startswith(f"{DISTRIBUTED}.")

    @property
    def file(self) -> Path:
        return Path(self.folder, "job.json")

    @property
    def output(self) -> Path:
        return Path(self.folder, "measured")


class Timing(msgspec.Struct, frozen=True):
    """In seconds, of some cases of one operator. The first also pays for loading its kernels."""

    first: float
    others: float
    other_cases: int


class Measured(msgspec.Struct, kw_only=True):
    date: str = msgspec.field(default_factory=now)
    # Missing if the set-up failed.
    loaded: Loaded | None = None
    api: Api = Api()
    not_run: str = ""
    cases: list[CaseResult] = []
    timings: list[Timing] = []


class IncidentKind(Text):
    # Only tells that a process is being watched.
    WATCHED = "watched"
    CPU_FALLBACK = "cpu-fallback"
    REFUSED = "refused"
    # torch_npu or CANN refused a call because a graph was being captured, or refused the capture itself.
    CAPTURE_FAILED = "capture-failed"
    NOT_EMULATED = "not-emulated"
    # The arguments of the call are wrong on any device.
    PROGRAM_ERROR = "program-error"
    # The ranks disagreed on a collective, or one of them never came to it.
    COLLECTIVE_FAILED = "collective-failed"
    HOST_MEMORY = "host-memory"
    NOTES_LOST = "notes-lost"


class Incident(msgspec.Struct, frozen=True):
    """Something that happened to a call of the user's own program."""

    kind: IncidentKind
    # It is empty where the emulator itself notes that it has given up a call.
    op: str
    detail: str
    # Source lines, each as "file:number: text".
    places: tuple[str, ...]
    # The detail of the emulator's own incident, if the observer says more of the same call here.
    explains: str = ""

    def note(self) -> None:
        """Tells `exec`, if it watches this process."""
        if notes := Notes.named_by(INCIDENTS_VARIABLE):
            notes.add(msgspec.to_builtins(self))


class Judging(msgspec.Struct, frozen=True):
    """Tells the tracer whose calls to judge, and by which of the user's tolerances."""

    device: DeviceName
    tolerances: tuple[Tolerance, ...] = ()


class ProgramRun(msgspec.Struct, frozen=True):
    """What one run of the user's own command has shown."""

    code: int
    incidents: list[Incident]
    # There is one for each process that used a card.
    costs: list[Costs] = []
    # No value was checked in this run.
    shapes_only: bool = False
    # Under --shapes-only, the program's changes to these files were discarded. The largest comes first.
    discarded: list[str] = []
    recordings: list[Recording] = []
    # The user has stopped it, as with Ctrl-C.
    was_stopped: bool = False
    # Only `check` has its calls judged.
    verdicts: Verdicts = Verdicts()
