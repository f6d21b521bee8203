"""Reads only some operators of result files. A file without a valid index is read whole, and answers alike."""

import functools
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec.structs import replace

from npucompat.model.records import Asked, CaseResult, Run, by_operator
from npucompat.model.traits import Traits
from npucompat.results.files import decoded, hand_out_traits, lost_cases, read_run, reading, result_files
from npucompat.results.index import Block, Layout, block_of, layout_of
from npucompat.results.migrations import migrate
from npucompat.results.sharing import CasePool

_CASES, _TRAITS = msgspec.json.Decoder(list[CaseResult]), msgspec.json.Decoder(Traits)


@functools.lru_cache(maxsize=2)
def _traits_on_demand(table: bytes) -> Callable[[int], Traits]:
    entries = msgspec.json.decode(table, type=list[msgspec.Raw])
    return functools.cache(lambda index: _TRAITS.decode(entries[index]))


def _stamp(stream: BinaryIO) -> tuple[int, int, int]:
    status = os.fstat(stream.fileno())
    return status.st_ino, status.st_size, status.st_ctime_ns


class ResultFile:
    """`head` is the run without its cases. With a pool, the cases are slimmed for a grid."""

    def __init__(self, path: Path, pool: CasePool | None = None) -> None:
        self.path, self._pool = path, pool
        self._open()

    def _open(self) -> None:
        self._layout: Layout | None = None
        self._cases: list[CaseResult] = []
        # A pipe can be read only once.
        if self.path.is_file():
            with reading(self.path), self.path.open("rb") as stream:
                self._stamp = _stamp(stream)
                if layout := layout_of(stream, self._stamp[1]):
                    self.head = decoded(self.path, layout.head)
                    # A run of the first release is migrated as a whole.
                    self._layout = layout if self.head.judging_version else None
        if not self._layout:
            run = read_run(self.path)
            self.head, self._cases = replace(run, cases=[]), self._pool.shared(run.cases) if self._pool else run.cases
        if self._pool:
            self._pool.slim_head(self.head)

    def blocks(self) -> list[Block]:
        if self._layout:
            return [block for _, block in self._layout.blocks]
        return [block_of(op, cases) for op, cases in by_operator(self._cases).items()]

    def unfinished(self) -> set[str]:
        """Returns the operators whose cases decide whether the run is complete."""
        if self._layout:
            return {block.op for block in self.blocks() if block.is_unfinished} | self.head.case_counts.keys()
        return {case.op for case in self._cases if case.is_missing}

    def read(self, ops: Collection[str] | None = None) -> Run:
        """Returns the run with the cases of these operators, or of all."""
        if not self._layout:
            return replace(self.head, cases=[case for case in self._cases if ops is None or case.op in ops])
        with reading(self.path), self.path.open("rb") as stream:
            if _stamp(stream) == self._stamp:
                cases = list(self._decoded(stream, self._layout, ops))
                counts = {op: count for op, count in self.head.case_counts.items() if ops is None or op in ops}
                return replace(self.head, cases=cases + lost_cases(counts, cases))
        # A run has stored a new result meanwhile.
        self._open()
        return self.read(ops)

    def _decoded(self, stream: BinaryIO, layout: Layout, ops: Collection[str] | None) -> Iterator[CaseResult]:
        if not (blocks := [(start, block) for start, block in layout.blocks if ops is None or block.op in ops]):
            return
        stream.seek(layout.traits_start)
        traits_at = _traits_on_demand(stream.read(layout.traits_size))
        for start, block in blocks:
            stream.seek(start)
            cases = _CASES.decode(b"[%b]" % stream.read(block.size))
            hand_out_traits(self.head, cases, traits_at)
            migrate(replace(self.head, cases=cases))
            yield from self._pool.shared(cases) if self._pool else cases


def open_results(sources: Iterable[Path], pool: CasePool | None = None) -> Iterator[ResultFile]:
    return (ResultFile(path, pool) for path in result_files(sources))


def read_to_merge(files: Sequence[ResultFile], ops: Collection[str] = ()) -> list[Run]:
    """Reads these operators, or all, and what else it takes for the runs to merge as the whole runs would."""
    if not ops:
        return [file.read() for file in files]
    needed: dict[Asked, set[str]] = defaultdict(lambda: set(ops))
    for file in files:
        needed[file.head.asked] |= file.unfinished()
    return [file.read(needed[file.head.asked]) for file in files]


def kernels_by_operator(files: Iterable[ResultFile]) -> dict[str, set[str]]:
    """Returns each operator that a grid of these files can have, with its kernels."""
    kernels: dict[str, set[str]] = defaultdict(set)
    for file in files:
        for block in file.blocks():
            kernels[block.op].update(block.kernels)
        if file.head.selection.shard:
            # The operators of a missing shard are shown as `not-run`.
            for op in file.head.families:
                kernels.setdefault(op, set())
    return kernels
