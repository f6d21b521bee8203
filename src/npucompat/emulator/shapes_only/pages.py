"""Keeps large tensors without values at zero, since a page that was never written costs the host nothing."""

import ctypes
import mmap
import os
from collections.abc import Iterator

import numpy as np

from npucompat.emulator.memory import MEMORY

_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
_PAGE, _CHUNK = mmap.PAGESIZE, 2**18
# /proc/self/pagemap has these bits for each page.
_IN_MEMORY_OR_SWAPPED, _OF_A_FILE = np.uint64(3 << 62), np.uint64(1 << 61)

# These are the addresses of large floats that were computed. Their content would not tell, if they are all zero.
computed: set[int] = set()
# These are the addresses of the host's tensors whose values a copy that is under way need not move.
not_to_copy: set[int] = set()


def _is_zero(span: range) -> bool:
    return not np.frombuffer(MEMORY, np.uint8, len(span), span.start).max(initial=0)


def _chunks(span: range) -> Iterator[range]:
    return (span[start : start + _CHUNK] for start in range(0, len(span), _CHUNK))


def _overwrite(span: range) -> None:
    for chunk in _chunks(span):
        if not _is_zero(chunk):
            ctypes.memset(chunk.start, 0, len(chunk))


def clear(span: range, only_if_free: bool = False) -> None:
    """Makes the bytes zero, and gives their pages back to the host. That is not free for a file's or shared memory."""
    first, end = -(-span.start // _PAGE) * _PAGE, span.stop // _PAGE * _PAGE
    if first >= end:
        _overwrite(span)
    # The first call fails unless the memory is the process's own, where the second one gives zeros.
    elif not any(_madvise(first, end - first, advice) for advice in (mmap.MADV_FREE, mmap.MADV_DONTNEED)):
        _overwrite(range(span.start, first))
        _overwrite(range(end, span.stop))
    elif not only_if_free:
        _overwrite(span)


def _written(span: range) -> Iterator[range]:
    """Yields the parts that this process may have written. Reading the others would cost a fault for each page."""
    first, end = span.start // _PAGE, -(-span.stop // _PAGE)
    pagemap = os.open("/proc/self/pagemap", os.O_RDONLY)
    try:
        entries = np.frombuffer(os.pread(pagemap, 8 * (end - first), 8 * first), np.uint64)
    finally:
        os.close(pagemap)
    if entries.any():
        is_written = (entries & _IN_MEMORY_OR_SWAPPED != 0) & (entries & _OF_A_FILE == 0)
        edges = np.flatnonzero(np.diff(is_written, prepend=False, append=False)) + first
        for start, stop in (edges * _PAGE).reshape(-1, 2).tolist():
            yield from _chunks(range(max(start, span.start), min(stop, span.stop)))


def is_blank(span: range) -> bool:
    return all(map(_is_zero, _written(span)))


def has_values(storage: int, span: range) -> bool:
    """What lies in a mapped file does not count, since that is how weights are loaded."""
    return storage in computed or not is_blank(span)


def copy(source: int, target: int, size: int, is_from_card: bool) -> None:
    """Copies the bytes, and writes no page that stays zero."""
    if source == target:
        return
    clear(range(target, target + size))
    (computed.add if source in computed else computed.discard)(target)
    if source not in not_to_copy:
        for chunk in (_written if is_from_card else _chunks)(range(source, source + size)):
            if not _is_zero(chunk):
                ctypes.memmove(target + chunk.start - source, chunk.start, len(chunk))
