"""Moves the data of one collective between the ranks, after each pair has agreed on the call."""

import functools
from collections.abc import Awaitable, Sequence

import msgspec
import numpy as np
import torch

from npucompat.emulator.failures import CollectiveError
from npucompat.emulator.formats import ND
from npucompat.emulator.hccl.communicator import Communicator, Link, all_or_none
from npucompat.emulator.launches import Collective, Part
from npucompat.emulator.memory import MEMORY, Tensor

# A reduction takes this many elements from each rank at a time, which bounds its memory.
_PIECE = 2**18
_REDUCTIONS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


class _Offer(msgspec.Struct, frozen=True):
    """Both ends of a link say this before any data moves."""

    call: str
    terms: str
    amount: str
    moves_data: bool


def _bytes_of(part: Part) -> memoryview:
    view: memoryview = MEMORY[part.address : part.address + part.size]
    return view


def _piece_of(part: Part, start: int) -> Part:
    count = max(min(_PIECE, part.count - start), 0)
    return Part(part.peer, part.address + start * part.item_size, count, part.dtype, part.item_size)


def _reduce(reduction: str, pieces: Sequence[memoryview], target: Part) -> None:
    """Floats are reduced in float64 and rounded once, in the order of the ranks. So every rank gets the same bits."""
    shape = (target.count,)
    addresses = [np.frombuffer(piece, np.uint8).ctypes.data for piece in pieces]
    values = (Tensor(shape, target.dtype, ND, shape, address).read().numpy() for address in addresses)
    with np.errstate(all="ignore"):
        result = functools.reduce(_REDUCTIONS[reduction], values)
        Tensor(shape, target.dtype, ND, shape, target.address).write(torch.from_numpy(result))


class Exchange:
    def __init__(self, communicator: Communicator, launch: Collective) -> None:
        self.communicator, self.launch, self.rank = communicator, launch, communicator.rank
        self.moves_data = launch.moves_data

    async def _with(self, peer: int, step: Awaitable[None]) -> None:
        try:
            await step
        except ConnectionError:
            gone = f"{self.communicator.name_of(peer)} has ended or left its group"
            raise CollectiveError(f"{gone}, while a peer needs it for {self.launch.call}") from None

    def _disagreement(self, peer: int, own: _Offer, other: _Offer, sends: bool) -> CollectiveError:
        """Both ranks word it alike, so that `exec` shows it once."""
        names = self.communicator.name_of(self.rank), self.communicator.name_of(peer)
        if own.terms != other.terms:
            first, second = sorted(f"{name} calls {one.call}" for name, one in zip(names, (own, other), strict=True))
            return CollectiveError(f"{first}, but {second}")
        (sender, sent), (receiver, expected) = [(names[0], own), (names[1], other)][:: 1 if sends else -1]
        return CollectiveError(f"{sender} sends {sent.amount} in {sent.call}, but {receiver} expects {expected.amount}")

    async def _agree(self, link: Link, part: Part, sends: bool) -> bool:
        """Returns whether the part's data is moved."""
        own = _Offer(self.launch.call, self.launch.terms, part.amount, self.launch.moves_data)
        other = await link.swap(own)
        if (own.terms, own.amount) != (other.terms, other.amount):
            raise self._disagreement(part.peer, own, other, sends)
        self.moves_data = self.moves_data and other.moves_data
        return own.moves_data and other.moves_data

    async def _use_link(self, link: Link, parts: Sequence[Part], sends: bool) -> None:
        for part in parts:
            if await self._agree(link, part, sends) and part.count and not self.launch.reduction:
                await (link.write if sends else link.read_into)(_bytes_of(part))

    def _copy_own_parts(self) -> None:
        sent, expected = (
            [part for part in parts if part.peer == self.rank] for parts in (self.launch.sends, self.launch.receives)
        )
        if [part.amount for part in sent] != [part.amount for part in expected]:
            name = self.communicator.name_of(self.rank)
            raise CollectiveError(f"in {self.launch.call}, {name} does not send to itself what it expects")
        if self.launch.moves_data and not self.launch.reduction:
            for source, target in zip(sent, expected, strict=True):
                _bytes_of(target)[:] = _bytes_of(source)

    async def _reduce_in_pieces(self) -> None:
        """A piece is sent before its result is written, so the input may be the output."""
        launch, communicator = self.launch, self.communicator
        for start in range(0, max(part.count for part in (*launch.sends, *launch.receives)), _PIECE):
            sent = [_piece_of(part, start) for part in launch.sends]
            target = _piece_of(launch.receives[self.rank], start)
            pieces = [memoryview(bytearray(target.size)) for _ in sent]
            pieces[self.rank] = _bytes_of(sent[self.rank])
            await all_or_none(
                *(self._with(peer, link.write(_bytes_of(sent[peer]))) for peer, link in communicator.to.items()),
                *(self._with(peer, link.read_into(pieces[peer])) for peer, link in communicator.of.items()),
            )
            if target.count:
                _reduce(launch.reduction, pieces, target)

    async def run(self) -> None:
        self._copy_own_parts()
        directions = (
            (self.communicator.to, self.launch.sends, True),
            (self.communicator.of, self.launch.receives, False),
        )
        await all_or_none(
            *(
                self._with(peer, self._use_link(link, [part for part in parts if part.peer == peer], sends))
                for links, parts, sends in directions
                for peer, link in links.items()
            )
        )
        if self.launch.reduction and self.moves_data:
            await self._reduce_in_pieces()
