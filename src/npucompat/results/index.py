"""Lays a result file out in lines, with an index, so that one operator's cases can be read alone.

    {"format":3,"asked":{...},...,
    "index":{...},
    "traits":[...],"cases":[
    {...},{...},                       one block: neighbouring cases of one operator
    {...},{...}
    ],"checksum":"1a2b3c4d"}

The file is still one JSON object. The index counts only while the checksum fits every byte before it.
"""

import hashlib
import itertools
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import BinaryIO, NamedTuple

import msgspec
from msgspec.structs import replace

from npucompat.model.facts import Status
from npucompat.model.records import NO_TABLE, CaseResult, CellKey, Run, by_operator

_INDEX, _TRAITS, _CASES, _NEXT, _END = b'"index":', b'"traits":', b',"cases":[\n', b",\n", b'\n],"checksum":"%08x"}\n'
_END_SIZE = len(_END % 0)
# This much is read at a time, which fits the processor's cache.
_CHUNK = 2**18


class Block(msgspec.Struct, frozen=True, array_like=True, gc=False):
    op: str
    # It is counted from the start of the first block.
    start: int
    size: int
    # Equal blocks have equal digests.
    digest: str


class Index(msgspec.Struct, forbid_unknown_fields=True):
    traits_size: int
    traits_digest: str
    # These operators have cases that were not run, so the run is not complete.
    unfinished: list[str]
    # These are a list of Blocks, and each operator's kernels. They take far less memory until they are decoded.
    blocks: msgspec.Raw
    kernels: msgspec.Raw


class Layout(NamedTuple):
    """Tells where the parts of a file lie."""

    contents: Index
    traits_start: int

    def blocks(self) -> Iterator[tuple[int, Block]]:
        """Yields each block after its offset in the file."""
        first = self.traits_start + self.contents.traits_size + len(_CASES)
        return ((first + block.start, block) for block in msgspec.json.decode(self.contents.blocks, type=list[Block]))

    def kernels(self) -> dict[str, list[str]]:
        return msgspec.json.decode(self.contents.kernels, type=dict[str, list[str]])


def _usual_kernels(cases: Iterable[CaseResult]) -> list[str]:
    """Returns the kernels of the ordinary cases. Where a cell has no such case, its other cases count."""
    ordinary: dict[CellKey, set[str]] = defaultdict(set)
    others: dict[CellKey, set[str]] = defaultdict(set)
    for case in cases:
        if not case.invalid and case.status is not Status.ABSENT:
            (others if case.edge else ordinary)[case.cell].update(case.kernels)
    kernels: set[str] = set().union(*(others | ordinary).values())
    return sorted(kernels)


def kernels_of(cases: Iterable[CaseResult]) -> dict[str, list[str]]:
    """Returns each operator with the kernels by which people look it up."""
    return {op: _usual_kernels(own) for op, own in by_operator(cases).items()}


def unfinished_in(cases: Iterable[CaseResult]) -> list[str]:
    return sorted({case.op for case in cases if case.is_missing})


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def laid_out(run: Run) -> bytes:
    """Returns the content of a run's file. The run must already have its table of traits."""
    encode, traits = msgspec.json.encode, bytes(run.traits)
    blocks, lines, start = [], [], 0
    for op, neighbours in itertools.groupby(run.cases, attrgetter("op")):
        lines.append(line := encode(list(neighbours))[1:-1])
        blocks.append(Block(op, start, len(line), _digest(line)))
        start += len(line) + len(_NEXT)
    lists = (msgspec.Raw(encode(part)) for part in (blocks, kernels_of(run.cases)))
    index = encode(Index(len(traits), _digest(traits), unfinished_in(run.cases), *lists))
    head = encode(replace(run, cases=[], traits=NO_TABLE)).removesuffix(b"}")
    content = b"".join([head, _NEXT, _INDEX, index, _NEXT, _TRAITS, traits, _CASES, _NEXT.join(lines)])
    return content + _END % zlib.crc32(content)


def _is_as_written(stream: BinaryIO, size: int) -> bool:
    # Most files without an index are told by their end, before they are read.
    stream.seek(max(size - _END_SIZE, 0))
    if not (end := stream.read()).startswith(_END.partition(b"%")[0]):
        return False
    stream.seek(0)
    checksum = 0
    for left in range(size - _END_SIZE, 0, -_CHUNK):
        checksum = zlib.crc32(stream.read(min(left, _CHUNK)), checksum)
    return end == _END % checksum


def head_and_layout(stream: BinaryIO, size: int) -> tuple[bytes, Layout] | None:
    """The head is the run without its cases. A file that has changed, or has no index of this kind, gives None."""
    if not _is_as_written(stream, size):
        return None
    stream.seek(0)
    head = stream.readline().removesuffix(_NEXT) + b"}"
    try:
        index = msgspec.json.decode(stream.readline().removeprefix(_INDEX).removesuffix(_NEXT), type=Index)
    except msgspec.DecodeError:
        return None
    return head, Layout(index, stream.tell() + len(_TRAITS))
