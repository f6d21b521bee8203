"""Reads only some operators of result files. A file without a valid index is read whole, and answers alike."""

import functools
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec.structs import replace

from npucompat.model.records import Asked, CaseResult, Run
from npucompat.model.traits import Traits
from npucompat.results.files import decoded, hand_out_traits, lost_cases, read_run, reading, result_files
from npucompat.results.index import Layout, head_and_layout, kernels_of, unfinished_in
from npucompat.results.migrations import needs_migration
from npucompat.results.sharing import CasePool

_CASES, _TRAITS = msgspec.json.Decoder(list[CaseResult]), msgspec.json.Decoder(Traits)


# Most runs have the same table of traits. The last one is kept, under its digest.
_last_table: dict[str, Callable[[int], Traits]] = {}


def _traits_on_demand(stream: BinaryIO, layout: Layout) -> Callable[[int], Traits]:
    if (digest := layout.contents.traits_digest) not in _last_table:
        stream.seek(layout.traits_start)
        entries = msgspec.json.decode(stream.read(layout.contents.traits_size), type=list[msgspec.Raw])
        _last_table.clear()
        _last_table[digest] = functools.cache(lambda index: _TRAITS.decode(entries[index]))
    return _last_table[digest]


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
                if found := head_and_layout(stream, self._stamp[1]):
                    self.head = decoded(self.path, found[0])
                    self._layout = None if needs_migration(self.head) else found[1]
        if not self._layout:
            run = read_run(self.path)
            self.head, self._cases = replace(run, cases=[]), self._pool.shared(run.cases) if self._pool else run.cases
        if self._pool:
            self._pool.slim_head(self.head)

    def kernels(self) -> dict[str, list[str]]:
        return self._layout.kernels() if self._layout else kernels_of(self._cases)

    def unfinished(self) -> set[str]:
        """Returns the operators whose cases decide whether the run is complete."""
        ops = self._layout.contents.unfinished if self._layout else unfinished_in(self._cases)
        return {*ops, *self.head.case_counts}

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
        for start, block in layout.blocks():
            if ops is not None and block.op not in ops:
                continue
            digests = block.digest, layout.contents.traits_digest
            if self._pool and (known := self._pool.last_block(block.op, digests)):
                yield from known
                continue
            stream.seek(start)
            cases = _CASES.decode(b"[%b]" % stream.read(block.size))
            hand_out_traits(self.head, cases, _traits_on_demand(stream, layout))
            yield from self._pool.shared_block(block.op, digests, cases) if self._pool else cases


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
        for op, own in file.kernels().items():
            kernels[op].update(own)
        if file.head.selection.shard:
            # The operators of a missing shard are shown as `not-run`.
            for op in file.head.families:
                kernels.setdefault(op, set())
    return kernels
