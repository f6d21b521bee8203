"""Makes tasks of launches. Such a task may run long after its call, when its memory is no longer the program's."""

import ctypes
from collections.abc import Iterator
from typing import Any

from msgspec.structs import astuple

from npucompat.emulator import stream
from npucompat.emulator.failures import LaunchFailed, ProgramFault
from npucompat.emulator.graphs.backlog import Task
from npucompat.emulator.launches import Copy, Launch, Memset, Part
from npucompat.emulator.library.build import LIBRARY
from npucompat.emulator.memory import Tensor

# This gives the number of the block of card memory or pinned memory at an address, or 0. No number is used twice.
block_at = ctypes.CDLL(LIBRARY).npucompat_block_at
block_at.argtypes, block_at.restype = [ctypes.c_void_p], ctypes.c_long


def _addresses(value: Any) -> Iterator[int]:
    if isinstance(value, Copy):
        yield from (value.source, value.target)
    elif isinstance(value, Memset):
        yield value.target
    elif isinstance(value, Tensor | Part):
        yield value.address
    elif isinstance(value, Launch | tuple):
        for item in astuple(value) if isinstance(value, Launch) else value:
            yield from _addresses(item)


class LaunchTask(Task):
    def __init__(self, launch: Launch) -> None:
        super().__init__(self._submit)
        self.take(launch)

    def take(self, launch: Launch) -> None:
        """A task update gives another launch to a task of a graph."""
        self.launch = launch
        self._blocks = {block: address for address in _addresses(launch) if (block := block_at(address))}

    def _submit(self) -> None:
        if any(block_at(address) != block for block, address in self._blocks.items()):
            raise ProgramFault(f"a replayed graph runs {self.launch.name} on memory that was freed after the capture")
        try:
            stream.submit(self.launch)
        except Exception as error:
            raise LaunchFailed(self.launch.name, error) from None
