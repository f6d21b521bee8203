"""Connects the ranks of a communicator.

The sockets have abstract Unix addresses. These are neither files nor ports, and end with their process.
"""

import asyncio
import os
import socket
import struct
from collections.abc import Awaitable
from typing import TypeVar

import msgspec
import torch

from npucompat.emulator.failures import CollectiveError

_Message = TypeVar("_Message")
_LENGTH, _CREDENTIALS = struct.Struct("I"), struct.Struct("3I")
_RETRY_SECONDS = 0.05


class Member(msgspec.Struct, frozen=True):
    rank: int
    # Messages name a process by its rank in the whole job.
    global_rank: int
    card: int


class Link:
    """Carries data in one direction between two ranks. Short messages go both ways."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self.socket = connection

    def is_to_own_user(self) -> bool:
        """Every user of the host can reach an abstract address."""
        _, user, _ = _CREDENTIALS.unpack(self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        return bool(user == os.geteuid())

    async def write(self, data: bytes | memoryview) -> None:
        await asyncio.get_running_loop().sock_sendall(self.socket, data)

    async def read_into(self, buffer: memoryview) -> None:
        while buffer:
            if not (size := await asyncio.get_running_loop().sock_recv_into(self.socket, buffer)):
                raise ConnectionResetError
            buffer = buffer[size:]

    async def swap(self, own: _Message) -> _Message:
        """Sends a message, and returns the peer's message of the same type."""
        data = msgspec.msgpack.encode(own)
        await self.write(_LENGTH.pack(len(data)) + data)
        await self.read_into(length := memoryview(bytearray(_LENGTH.size)))
        await self.read_into(answer := memoryview(bytearray(*_LENGTH.unpack(length))))
        return msgspec.msgpack.decode(answer, type=type(own))


class Communicator:
    def __init__(self, name: str, size: int, rank: int, card: int) -> None:
        self.name, self.size, self.rank = name, size, rank
        global_rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else rank
        self.members = {rank: Member(rank, global_rank, card)}
        self.to: dict[int, Link] = {}
        self.of: dict[int, Link] = {}
        # Its collectives run in the order of their launches, and none runs after one has failed.
        self.turn = asyncio.Lock()
        self.failure: Exception | None = None
        self._sockets: list[socket.socket] = []

    def name_of(self, rank: int) -> str:
        return f"rank {self.members[rank].global_rank}"

    def _address(self, rank: int) -> str:
        return f"\0npucompat-{self.name}-{rank}"

    async def _greet(self, link: Link, links: dict[int, Link]) -> None:
        self._sockets.append(link.socket)
        if link.is_to_own_user():
            peer = await link.swap(self.members[self.rank])
            self.members[peer.rank], links[peer.rank] = peer, link

    async def _connect(self, peer: int) -> None:
        link = Link(socket.socket(socket.AF_UNIX))
        while link.socket.connect_ex(self._address(peer)):
            await asyncio.sleep(_RETRY_SECONDS)
        await self._greet(link, self.to)
        if peer not in self.to:
            raise CollectiveError("a process of another user has taken the address of a rank")

    async def _accept(self, listener: socket.socket) -> None:
        while len(self.of) < self.size - 1:
            connection, _ = await asyncio.get_running_loop().sock_accept(listener)
            await self._greet(Link(connection), self.of)

    async def join(self) -> None:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(self._address(self.rank))
            listener.listen()
            listener.setblocking(False)
            peers = set(range(self.size)) - {self.rank}
            await all_or_none(self._accept(listener), *map(self._connect, peers))
        cards = [member.card for member in self.members.values()]
        if shared := [card for card in cards if cards.count(card) > 1]:
            ranks = [self.name_of(rank) for rank in range(self.size) if self.members[rank].card == min(shared)]
            raise CollectiveError(
                f"{' and '.join(ranks)} use the same card, {min(shared)}, but HCCL needs a card for each rank. "
                "Call torch.npu.set_device(local_rank) first"
            )

    def close(self) -> None:
        for connection in self._sockets:
            connection.close()


async def all_or_none(*steps: Awaitable[object]) -> None:
    """Runs the steps side by side. If one fails, the others are cancelled."""
    tasks = list(map(asyncio.ensure_future, steps))
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
