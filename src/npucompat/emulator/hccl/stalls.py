"""Ends a job under `exec` in which no rank can go on.

A communicator sees only its own calls. It cannot see ranks that wait for each other in different groups, or for a rank
that ended before its first collective. So each rank tells the others where it waits, in a file beside `exec`'s notes.
"""

import contextlib
import functools
import itertools
import os
import sys
import threading
import time
import traceback
from pathlib import Path

import msgspec
import torch

from npucompat.emulator.failures import CollectiveError, incident_of
from npucompat.emulator.hccl import transfers
from npucompat.model.notes import INCIDENTS_VARIABLE, Notes

_TICK_SECONDS = 0.5
# A rank is stalled if it has waited for this many ticks, with less than this share of a processor in each.
_TICKS_TO_STALL, _IDLE_SHARE = 8, 0.03
# A rank may have been woken since it wrote its file, so the finding must last.
_TICKS_TO_CONFIRM = 4
_DISTRIBUTED_FILES = (
    "distributed/distributed_c10d.py",
    "distributed/utils.py",
    "distributed/_functional_collectives.py",
)


class _State(msgspec.Struct):
    process: int
    written: float
    rank: int | None = None
    stalled_in: str = ""


def _now() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def _status(process: int) -> list[str]:
    """Returns the fields of /proc/PID/stat that follow the name, or none if the process has ended."""
    with contextlib.suppress(OSError):
        fields = Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].decode().split()
        return [] if fields[0] in "ZX" else fields
    return []


def _waits_in() -> str:
    """torch_npu waits outside HCCL too, for the rank that names a new communicator."""
    if calls := transfers.awaited.copy():
        return calls[0]
    main = sys._current_frames().get(threading.main_thread().ident or 0)
    frames = traceback.walk_stack(main) if main else ()
    names = [frame.f_code.co_name for frame, _ in frames if frame.f_code.co_filename.endswith(_DISTRIBUTED_FILES)]
    return f"torch.distributed's {names[-1]}" if names else ""


def _deadlock(folder: Path, size: int) -> str:
    """Describes the job, if all its ranks have begun and each has stalled or ended."""
    started = int(_status(os.getpid())[19]) / os.sysconf("SC_CLK_TCK")
    states = [msgspec.json.decode(file.read_bytes(), type=_State) for file in folder.glob("*.rank")]
    # The others belong to a job that the program ran earlier.
    states = [state for state in states if state.written > started]
    living = [state for state in states if _status(state.process)]
    if len(states) < size or not all(one.stalled_in and _now() - one.written < 2 * _TICK_SECONDS for one in living):
        return ""
    places = {state.rank: f"waits in {state.stalled_in}" for state in living}
    by_place = itertools.groupby(range(size), lambda rank: places.get(rank, "has ended"))
    text = "; ".join(f"rank {', '.join(map(str, ranks))} {place}" for place, ranks in by_place)
    advice = ". A send waits for its receive: use batch_isend_irecv" if text.count("HcclSend") > 1 else ""
    return f"no rank can go on: {text}{advice}"


def _end(reason: str) -> None:
    incident_of("", error := CollectiveError(reason)).note()
    if transfers.awaited:
        transfers.fail_all(error)
    else:
        # Nothing can raise inside torch's own wait.
        print(f"npucompat: {reason}.", file=sys.stderr, flush=True)
        os._exit(1)


def _write(file: Path, state: _State) -> None:
    (draft := file.with_suffix(".draft")).write_bytes(msgspec.json.encode(state))
    draft.replace(file)


def _keep_watching(file: Path) -> None:
    idle_ticks, deadlocked_ticks, rank, size = 0, 0, None, 0
    # exec removes the folder when the program has ended.
    with contextlib.suppress(OSError):
        while True:
            used = time.process_time()
            time.sleep(_TICK_SECONDS)
            is_idle = time.process_time() - used < _IDLE_SHARE * _TICK_SECONDS
            with contextlib.suppress(ValueError, RuntimeError):
                rank, size = torch.distributed.get_rank(), torch.distributed.get_world_size()
            place = _waits_in() if is_idle and size else ""
            idle_ticks = idle_ticks + 1 if place else 0
            _write(file, state := _State(os.getpid(), _now(), rank, place if idle_ticks >= _TICKS_TO_STALL else ""))
            reason = _deadlock(file.parent, size) if state.stalled_in else ""
            deadlocked_ticks = deadlocked_ticks + 1 if reason else 0
            if deadlocked_ticks == _TICKS_TO_CONFIRM:
                _end(reason)


@functools.cache
def _watch_once(process: int) -> None:
    if notes := Notes.named_by(INCIDENTS_VARIABLE):
        with contextlib.suppress(OSError):
            _write(file := notes.file.with_name(f"{process}.rank"), _State(process, _now()))
            threading.Thread(target=_keep_watching, args=(file,), name="npucompat-stalls", daemon=True).start()


def watch() -> None:
    _watch_once(os.getpid())
