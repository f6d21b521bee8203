"""Turns the calls of HCCL into launches. A collective is what this rank sends to each peer, and gets from each."""

import ctypes
import secrets
import struct
import threading
from collections.abc import Callable, Sequence

from npucompat.emulator import SOC
from npucompat.emulator.failures import CannError, incident_of
from npucompat.emulator.graphs import streams
from npucompat.emulator.hccl import constraints, stalls, transfers
from npucompat.emulator.hccl.communicator import Communicator
from npucompat.emulator.launches import Collective, Part
from npucompat.emulator.memory import MEMORY, numbers_at

# The keys are the values of HcclDataType. Each dtype has its size in bytes.
_DTYPES = {
    0: ("int8", 1), 1: ("int16", 2), 2: ("int32", 4), 3: ("float16", 2), 4: ("float32", 4), 5: ("int64", 8),
    6: ("uint64", 8), 7: ("uint8", 1), 8: ("uint16", 2), 9: ("uint32", 4), 10: ("float64", 8), 11: ("bfloat16", 2),
    12: ("int128", 16), 14: ("hifloat8", 1), 15: ("float8_e4m3fn", 1), 16: ("float8_e5m2", 1), 17: ("float8_e8m0", 1),
}  # fmt: skip
_REDUCTIONS = dict(enumerate(("sum", "prod", "max", "min")))
_NOT_SUPPORTED = 5
# This is an HcclSendRecvItem: whether it receives, its address, count, dtype and peer.
_ITEM = struct.Struct("iPQiI")
_POINT_TO_POINT = "point to point"


class _Grouped(threading.local):
    """The sends and receives between HcclGroupStart and HcclGroupEnd run side by side."""

    def __init__(self) -> None:
        self.depth = 0
        self.launches: list[Collective] = []


_grouped = _Grouped()


class _Call:
    """Each public method has the parameters of one function of HCCL, less its last two."""

    def __init__(self, name: str, handle: int, on_stream: int) -> None:
        self.name, self.handle, self.stream = name, handle, on_stream
        self.communicator = transfers.communicators[handle]
        self.rank, self.size = self.communicator.rank, self.communicator.size

    def _refuse(self, reason: str) -> None:
        error = CannError(_NOT_SUPPORTED, f"{self.name}: {reason} (documented in {constraints.SOURCE}, not measured)")
        # The tracer does not see every collective.
        incident_of(self.name, error).note()
        raise error

    def _part(self, peer: int, address: int, count: int, dtype: int, offset: int = 0) -> Part:
        name, size = _DTYPES.get(dtype, (f"dtype {dtype}", 0))
        return Part(peer, address + offset * size, count, name, size)

    def _whole(self, address: int, count: int, dtype: int, only: int | None = None) -> list[Part]:
        """Every rank has the whole buffer as its part. If `only` names a rank, the parts of the others are empty."""
        return [self._part(peer, address, count if only in (None, peer) else 0, dtype) for peer in range(self.size)]

    def _blocks(self, address: int, count: int, dtype: int) -> list[Part]:
        return [self._part(peer, address, count, dtype, peer * count) for peer in range(self.size)]

    def _uneven(self, address: int, counts: int, offsets: int, dtype: int) -> list[Part]:
        sizes = zip(numbers_at(counts, self.size), numbers_at(offsets, self.size), strict=True)
        return [self._part(peer, address, count, dtype, offset) for peer, (count, offset) in enumerate(sizes)]

    def _name_of(self, rank: int) -> str:
        if not 0 <= rank < self.size:
            self._refuse(f"a group of {self.size} ranks has no rank {rank}")
        return self.communicator.name_of(rank)

    def _launch(self, sends: Sequence[Part], receives: Sequence[Part], what: str = "", op: int | None = None) -> None:
        reduction = "" if op is None else _REDUCTIONS.get(op, f"reduction {op}")
        for dtype in {part.dtype for part in (*sends, *receives)}:
            if reason := constraints.refusal(self.name, dtype, reduction, self.size, SOC):
                self._refuse(reason)
        call = f"{self.name}({reduction} of {what})" if reduction else f"{self.name}({what})".removesuffix("()")
        terms = _POINT_TO_POINT if self.name in ("HcclSend", "HcclRecv", "HcclBatchSendRecv") else call
        launch = Collective(self.name, self.handle, self.stream, call, terms, tuple(sends), tuple(receives), reduction)
        if _grouped.depth and terms == _POINT_TO_POINT:
            _grouped.launches.append(launch)
        else:
            streams.submit(self.stream, launch)

    def all_reduce(self, source: int, target: int, count: int, dtype: int, op: int) -> None:
        sends = self._whole(source, count, dtype)
        self._launch(sends, self._whole(target, count, dtype), sends[0].amount, op)

    def reduce(self, source: int, target: int, count: int, dtype: int, op: int, root: int) -> None:
        what = f"{self._part(root, source, count, dtype).amount} to {self._name_of(root)}"
        receives = self._whole(target, count if self.rank == root else 0, dtype)
        self._launch(self._whole(source, count, dtype, only=root), receives, what, op)

    def reduce_scatter(self, source: int, target: int, count: int, dtype: int, op: int) -> None:
        sends = self._blocks(source, count, dtype)
        self._launch(sends, self._whole(target, count, dtype), f"{sends[0].amount} for each rank", op)

    def reduce_scatter_v(
        self, source: int, counts: int, offsets: int, target: int, count: int, dtype: int, op: int
    ) -> None:
        sends = self._uneven(source, counts, offsets, dtype)
        self._launch(sends, self._whole(target, count, dtype), sends[0].dtype, op)

    def broadcast(self, buffer: int, count: int, dtype: int, root: int) -> None:
        what = f"{self._part(root, buffer, count, dtype).amount} from {self._name_of(root)}"
        sends = self._whole(buffer, count if self.rank == root else 0, dtype)
        self._launch(sends, self._whole(buffer, count, dtype, only=root), what)

    def scatter(self, source: int, target: int, count: int, dtype: int, root: int) -> None:
        what = f"{self._part(root, target, count, dtype).amount} for each rank, from {self._name_of(root)}"
        sends = self._blocks(source, count if self.rank == root else 0, dtype)
        self._launch(sends, self._whole(target, count, dtype, only=root), what)

    def all_gather(self, source: int, target: int, count: int, dtype: int) -> None:
        sends = self._whole(source, count, dtype)
        self._launch(sends, self._blocks(target, count, dtype), f"{sends[0].amount} from each rank")

    def all_gather_v(self, source: int, count: int, target: int, counts: int, offsets: int, dtype: int) -> None:
        self._launch(self._whole(source, count, dtype), self._uneven(target, counts, offsets, dtype))

    def all_to_all(self, source: int, count: int, dtype: int, target: int, to_count: int, to_dtype: int) -> None:
        self._launch(self._blocks(source, count, dtype), self._blocks(target, to_count, to_dtype))

    def all_to_all_v(self, *buffers: int) -> None:
        self._launch(self._uneven(*buffers[:4]), self._uneven(*buffers[4:]))

    def _to_peer(self, address: int, count: int, dtype: int, peer: int) -> Part:
        if peer == self.rank:
            self._refuse("a rank cannot be its own peer")
        return self._part(peer, address, count, dtype)

    def send(self, source: int, count: int, dtype: int, peer: int) -> None:
        part = self._to_peer(source, count, dtype, peer)
        self._launch([part], [], f"{part.amount} to {self._name_of(peer)}")

    def receive(self, target: int, count: int, dtype: int, peer: int) -> None:
        part = self._to_peer(target, count, dtype, peer)
        self._launch([], [part], f"{part.amount} from {self._name_of(peer)}")

    def batch(self, items: int, item_count: int) -> None:
        parts: tuple[list[Part], list[Part]] = [], []
        for receives, address, count, dtype, peer in _ITEM.iter_unpack(MEMORY[items : items + item_count * _ITEM.size]):
            self._name_of(peer)
            parts[receives].append(self._part(peer, address, count, dtype))
        self._launch(*parts)


def _answer_with(name: str, method: Callable[..., None]) -> Callable[..., None]:
    return lambda *arguments: method(_Call(name, *arguments[-2:]), *arguments[:-2])


def _start_group() -> None:
    _grouped.depth += 1


def _end_group() -> None:
    _grouped.depth = max(_grouped.depth - 1, 0)
    if _grouped.depth:
        return
    launches, _grouped.launches = _grouped.launches, []
    for handle, on_stream in dict.fromkeys((one.communicator, one.stream) for one in launches):
        own = [one for one in launches if (one.communicator, one.stream) == (handle, on_stream)]
        sends = tuple(part for one in own for part in one.sends)
        receives = tuple(part for one in own for part in one.receives)
        call = " and ".join(dict.fromkeys(one.name for one in own))
        streams.submit(on_stream, Collective("HcclGroupEnd", handle, on_stream, call, _POINT_TO_POINT, sends, receives))


def _write_root_info(address: int) -> None:
    struct.pack_into("33s", MEMORY, address, secrets.token_hex(16).encode())


def _join(handle: int, root_info: int, size: int, rank: int, card: int) -> None:
    transfers.join(handle, Communicator(ctypes.string_at(root_info).decode(), size, rank, card))


def _join_part(handle: int, parent: int, number: int, size: int, rank: int, card: int) -> None:
    transfers.join(handle, Communicator(f"{transfers.communicators[parent].name}-{number}", size, rank, card))


_COLLECTIVES: dict[str, Callable[..., None]] = {
    "HcclAllReduce": _Call.all_reduce,
    "HcclReduce": _Call.reduce,
    "HcclReduceScatter": _Call.reduce_scatter,
    "HcclReduceScatterV": _Call.reduce_scatter_v,
    "HcclBroadcast": _Call.broadcast,
    "HcclScatter": _Call.scatter,
    "HcclAllGather": _Call.all_gather,
    "HcclAllGatherV": _Call.all_gather_v,
    "HcclAlltoAll": _Call.all_to_all,
    "HcclAlltoAllV": _Call.all_to_all_v,
    "HcclSend": _Call.send,
    "HcclRecv": _Call.receive,
    "HcclBatchSendRecv": _Call.batch,
}
ANSWERS: dict[str, Callable[..., None]] = {
    **{name: _answer_with(name, method) for name, method in _COLLECTIVES.items()},
    "HcclGroupStart": _start_group,
    "HcclGroupEnd": _end_group,
    "HcclGetRootInfo": _write_root_info,
    "npucompat_join": _join,
    "npucompat_join_part": _join_part,
    "npucompat_leave": transfers.leave,
    "npucompat_finish": transfers.finish_stream,
    # torch_npu calls this when it makes a process group, which is long before it first calls HCCL.
    "aclrtSetOpWaitTimeout": stalls.watch,
}
