"""What a program has cost. Each of its processes that used a card leaves one `Costs` beside the notes."""

from collections.abc import Iterable, Mapping

import msgspec
from msgspec import Struct

from npucompat.model.notes import Notes


class CardMemory(Struct, frozen=True, kw_only=True):
    """The peaks of torch_npu's allocator on one card, in bytes. A dry run does not count CANN's workspaces."""

    # This is the card's number on the host, which ASCEND_RT_VISIBLE_DEVICES does not change.
    card: int
    allocated: int
    reserved: int
    # Only a dry run tells the card's size.
    capacity: int | None = None
    # This counts the allocations that raised "NPU out of memory", even if the program caught that.
    out_of_memory: int = 0


class Counts(Struct, kw_only=True, omit_defaults=True):
    """The launches that the emulator has seen."""

    # These are the aclnn kernels and the legacy operators together.
    kernels: int = 0
    legacy: int = 0
    # CANN may have to compile a legacy operator anew for other shapes, dtypes or attributes. Each form counts once.
    legacy_compiles: int = 0
    # --shapes-only has skipped this many of the kernels.
    not_computed: int = 0
    copies_to_card: int = 0
    bytes_to_card: int = 0
    copies_to_host: int = 0
    bytes_to_host: int = 0
    # The host has waited this often for a card to finish its work.
    waits: int = 0


class LineCosts(Struct, frozen=True):
    # These are the user's own line, and the library's if a library made the call, as in `Incident.places`.
    places: tuple[str, ...]
    counts: Counts


class Costs(Struct, frozen=True, kw_only=True):
    # torchrun and its kin give this in the variable RANK.
    rank: int | None = None
    # A process that is killed has not ended. Its record lacks about its last second.
    has_ended: bool = False
    shapes_only: bool = False
    cards: tuple[CardMemory, ...] = ()
    # Only a dry run sees launches.
    lines: tuple[LineCosts, ...] | None = None
    # These kernels and legacy operators have no known constraints, so a real CANN may refuse what the emulator took.
    unconstrained: tuple[str, ...] = ()
    # Each says that CANN's source has a kernel compute in a narrower dtype.
    narrowings: tuple[str, ...] = ()
    # Only an NPU has a time. It runs from the import of torch_npu, and includes the tracer's own work.
    seconds: float | None = None

    @property
    def counts(self) -> Counts | None:
        return None if self.lines is None else total(line.counts for line in self.lines)


def total(counts: Iterable[Counts]) -> Counts:
    columns = zip(*map(msgspec.structs.astuple, counts), strict=True)
    return Counts(**dict(zip(Counts.__struct_fields__, map(sum, columns), strict=False)))


def by_line(processes: Iterable[Costs]) -> Mapping[tuple[str, ...], Counts]:
    """Adds up what each source line has cost in all these processes."""
    found: dict[tuple[str, ...], list[Counts]] = {}
    for costs in processes:
        for line in costs.lines or ():
            found.setdefault(line.places, []).append(line.counts)
    return {places: total(counts) for places, counts in found.items()}


def write_costs(notes: Notes, process: str, costs: Costs) -> None:
    """Replaces the process's earlier record in one step, since the process may be killed at any time."""
    draft = notes.file.with_name(f"{process}.draft")
    try:
        draft.write_bytes(msgspec.json.encode(costs))
        draft.replace(draft.with_suffix(".costs"))
    except OSError:
        notes.mark_incomplete()


def read_costs(notes: Notes) -> list[Costs]:
    """Returns the records by rank, and within a rank in the order in which the processes began."""
    found = [msgspec.json.decode(file.read_bytes(), type=Costs) for file in sorted(notes.file.parent.glob("*.costs"))]
    return sorted(found, key=lambda costs: costs.rank or 0)
