"""Runs collectives on a thread of their own, and makes the host wait for them where a card would."""

import asyncio
import contextlib
import ctypes
import functools
import os
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, NamedTuple

from npucompat.emulator.failures import CollectiveError, incident_of
from npucompat.emulator.hccl.communicator import Communicator
from npucompat.emulator.hccl.exchange import Exchange
from npucompat.emulator.launches import Collective, Copy, KernelLaunch, Launch, Memset
from npucompat.emulator.library.build import LIBRARY
from npucompat.emulator.memory import tensors_in

# These are HCCL's own variables, with its defaults in seconds.
_TIMEOUTS = {"HCCL_CONNECT_TIMEOUT": 120, "HCCL_EXEC_TIMEOUT": 1836}
# After a failure, the peers get this many seconds to find its first cause themselves.
_GRACE_SECONDS = 1


class _Transfer(NamedTuple):
    launch: Collective
    # The time is in microseconds, on the clock of the events.
    begun: int
    done: Future[None]


communicators: dict[int, Communicator] = {}
# Nothing has waited for these yet.
unfinished: list[_Transfer] = []
# This has the calls for which the program's main thread, or a backward pass, is waiting now.
awaited: list[str] = []
_running: set[asyncio.Task[None]] = set()


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.SelectorEventLoop()
    threading.Thread(target=loop.run_forever, name="npucompat-hccl", daemon=True).start()
    return loop


@functools.cache
def _count_in_c() -> ctypes.c_int:
    return ctypes.c_int.in_dll(ctypes.CDLL(LIBRARY), "npucompat_open_transfers")


def _forget_in_child() -> None:
    """A data loader's worker must not keep the sockets of a dead rank open."""
    for communicator in communicators.values():
        communicator.close()
    communicators.clear()
    unfinished.clear()
    _loop.cache_clear()


os.register_at_fork(after_in_child=_forget_in_child)


async def _within(variable: str, call: str, step: Coroutine[Any, Any, None]) -> None:
    """A limit of 0 means none."""
    given = os.environ.get(variable, "").strip()
    seconds = float(given) if given.replace(".", "", 1).isdecimal() else _TIMEOUTS[variable]
    _running.add(task := asyncio.ensure_future(step))
    try:
        await asyncio.wait_for(task, seconds or None)
    except asyncio.TimeoutError:
        raise CollectiveError(f"a peer has not come to {call} within {variable}, {seconds:g} seconds") from None
    except ConnectionError:
        raise CollectiveError(f"a peer has ended during {call}") from None
    finally:
        _running.remove(task)


async def _in_turn(communicator: Communicator, variable: str, call: str, step: Callable[[], Any]) -> None:
    async with communicator.turn:
        try:
            if not communicator.failure:
                await _within(variable, call, step())
        except asyncio.CancelledError:
            # `fail_all` has set the failure.
            pass
        except Exception as error:
            communicator.failure = communicator.failure or error
            # The program may never wait for this call.
            incident_of(call, communicator.failure).note()
            _loop().call_later(_GRACE_SECONDS, communicator.close)
        if communicator.failure:
            raise communicator.failure


def fail_all(error: CollectiveError) -> None:
    def cancel() -> None:
        for task in _running:
            task.cancel()

    for communicator in list(communicators.values()):
        communicator.failure = communicator.failure or error
    _loop().call_soon_threadsafe(_loop().call_later, _GRACE_SECONDS, cancel)


def _wait(call: str, done: Future[None]) -> None:
    # Python calls a thread a dummy if C has started it, as it does for the main thread's calls and for autograd.
    calls = awaited if threading.current_thread().name.startswith(("Dummy", "MainThread")) else []
    calls.append(call)
    try:
        done.result()
    finally:
        calls.remove(call)


def join(handle: int, communicator: Communicator) -> None:
    communicators[handle], call = communicator, f"the first call of a group of {communicator.size} ranks"
    joining = _in_turn(communicator, "HCCL_CONNECT_TIMEOUT", call, communicator.join)
    _wait(call, asyncio.run_coroutine_threadsafe(joining, _loop()))


def leave(handle: int) -> None:
    """This does not wait, since the garbage collector may call it on any thread."""

    async def close(communicator: Communicator) -> None:
        async with communicator.turn:
            communicator.close()
            del communicators[handle]

    if handle in communicators:
        asyncio.run_coroutine_threadsafe(close(communicators[handle]), _loop())


def _finish(is_needed: Callable[[_Transfer], bool]) -> None:
    for transfer in list(filter(is_needed, unfinished.copy())):
        try:
            _wait(transfer.launch.call, transfer.done)
        finally:
            # Another thread may have waited for it too.
            with contextlib.suppress(ValueError):
                unfinished.remove(transfer)
            _count_in_c().value = len(unfinished)


def finish_stream(stream: int, before: int) -> None:
    """Waits for what the stream was given up to that time. The stream 0 stands for all streams."""
    _finish(lambda transfer: stream in (0, transfer.launch.stream) and transfer.begun <= before)


def _memory_of(arguments: tuple[Any, ...]) -> list[range]:
    return [tensor.span for tensor in tensors_in(arguments) if 0 not in tensor.shape]


def _read_and_written(launch: Launch) -> tuple[list[range], list[range]]:
    if isinstance(launch, KernelLaunch):
        return _memory_of(launch.inputs), _memory_of(launch.outputs)
    if isinstance(launch, Collective):
        return [part.span for part in launch.sends], [part.span for part in launch.receives]
    if isinstance(launch, Copy | Memset):
        read = [range(launch.source, launch.source + launch.size)] if isinstance(launch, Copy) else []
        return read, [range(launch.target, launch.target + launch.size)]
    return [], []


def _overlap(first: list[range], second: list[range]) -> bool:
    return any(max(a.start, b.start) < min(a.stop, b.stop) for a in first for b in second)


def finish_before(launch: Launch) -> None:
    """Waits for the collectives that come before the launch: those of its memory, and those of its stream."""
    read, written = _read_and_written(launch)

    def is_needed(transfer: _Transfer) -> bool:
        # Those that have ended are cleared away, and their errors come out early.
        if transfer.done.done():
            return True
        if isinstance(launch, Collective) and launch.communicator == transfer.launch.communicator:
            return False
        if isinstance(launch, Collective) and launch.stream == transfer.launch.stream:
            return True
        sent, received = _read_and_written(transfer.launch)
        return _overlap(read + written, received) or _overlap(written, sent)

    _finish(is_needed)


def begin(launch: Collective) -> None:
    communicator = communicators[launch.communicator]
    running = _in_turn(communicator, "HCCL_EXEC_TIMEOUT", launch.call, Exchange(communicator, launch).run)
    unfinished.append(
        _Transfer(launch, time.monotonic_ns() // 1000, asyncio.run_coroutine_threadsafe(running, _loop()))
    )
    _count_in_c().value = len(unfinished)
