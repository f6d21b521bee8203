"""Every launch passes through here, in order: the watchers see it, and then the executor gets it."""

from collections.abc import Callable, Sequence

from npucompat.emulator.computing import compute
from npucompat.emulator.failures import tell_exec
from npucompat.emulator.launches import Launch
from npucompat.emulator.memory import Tensor
from npucompat.model.job import Incident

# An executor raises if the launch fails. It returns the outputs to which the kernel gave a new shape, if there are any.
executor: Callable[[Launch], Sequence[Tensor] | None] = compute
# A watcher also sees an incident for each call that fails, whether at its planning or at its launch.
watchers: list[Callable[[Launch | Incident], None]] = [tell_exec]


def announce(event: Launch | Incident) -> None:
    for watcher in watchers:
        watcher(event)


def submit(launch: Launch) -> Sequence[Tensor]:
    announce(launch)
    return executor(launch) or ()
