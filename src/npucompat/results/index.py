"""Lays a result file out in lines, with an index, so that one operator's cases can be read alone.

    {"format":3,"asked":{...},...,
    "index":{"traits":SIZE,"blocks":[...]},
    "traits":[...],"cases":[
    {...},{...},                       one block: neighbouring cases of one operator
    {...},{...}
    ],"checksum":"1a2b3c4d"}

The file is still one JSON object. The index counts only while the checksum fits every byte before it.
"""

import itertools
import zlib
from collections import defaultdict
from collections.abc import Iterable
from operator import attrgetter
from typing import BinaryIO, NamedTuple

import msgspec
from msgspec.structs import replace

from npucompat.model.facts import Status
from npucompat.model.records import NO_TABLE, CaseResult, CellKey, Run

_INDEX, _TRAITS, _CASES, _NEXT, _END = b'"index":', b'"traits":', b',"cases":[\n', b",\n", b'\n],"checksum":"%08x"}\n'
_END_SIZE = len(_END % 0)
# This much is read at a time, which fits the processor's cache.
_CHUNK = 2**18


class Block(msgspec.Struct, frozen=True, array_like=True, gc=False):
    op: str
    size: int
    # People look an operator up by these too.
    kernels: tuple[str, ...]
    # Some of its cases were not run, so the run is not complete.
    is_unfinished: bool


class _Index(msgspec.Struct, forbid_unknown_fields=True):
    traits: int
    blocks: list[Block]


class Layout(NamedTuple):
    """Tells where the parts of a file lie."""

    # This is the run without its cases, as JSON.
    head: bytes
    traits_start: int
    traits_size: int
    # Each block comes after its offset.
    blocks: list[tuple[int, Block]]


def _usual_kernels(cases: Iterable[CaseResult]) -> tuple[str, ...]:
    """Returns the kernels of the ordinary cases. Where a cell has no such case, its other cases count."""
    ordinary: dict[CellKey, set[str]] = defaultdict(set)
    others: dict[CellKey, set[str]] = defaultdict(set)
    for case in cases:
        if not case.invalid and case.status is not Status.ABSENT:
            (others if case.edge else ordinary)[case.cell].update(case.kernels)
    kernels: set[str] = set().union(*(others | ordinary).values())
    return tuple(sorted(kernels))


def block_of(op: str, cases: list[CaseResult], size: int = 0) -> Block:
    return Block(op, size, _usual_kernels(cases), any(case.is_missing for case in cases))


def laid_out(run: Run) -> bytes:
    """Returns the content of a run's file. The run must already have its table of traits."""
    blocks, lines = [], []
    for op, neighbours in itertools.groupby(run.cases, attrgetter("op")):
        cases = list(neighbours)
        lines.append(msgspec.json.encode(cases)[1:-1])
        blocks.append(block_of(op, cases, len(lines[-1])))
    head = msgspec.json.encode(replace(run, cases=[], traits=NO_TABLE)).removesuffix(b"}")
    index = msgspec.json.encode(_Index(len(run.traits), blocks))
    content = b"".join([head, _NEXT, _INDEX, index, _NEXT, _TRAITS, bytes(run.traits), _CASES, _NEXT.join(lines)])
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


def layout_of(stream: BinaryIO, size: int) -> Layout | None:
    """Returns None if the file has no index that this release knows, or if any of its bytes has changed."""
    if not _is_as_written(stream, size):
        return None
    stream.seek(0)
    head = stream.readline().removesuffix(_NEXT) + b"}"
    try:
        index = msgspec.json.decode(stream.readline().removeprefix(_INDEX).removesuffix(_NEXT), type=_Index)
    except msgspec.DecodeError:
        return None
    traits_start = stream.tell() + len(_TRAITS)
    sizes = [block.size + len(_NEXT) for block in index.blocks]
    starts = itertools.accumulate(sizes, initial=traits_start + index.traits + len(_CASES))
    return Layout(head, traits_start, index.traits, list(zip(starts, index.blocks, strict=False)))
