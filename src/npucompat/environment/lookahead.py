"""Installs coming combinations while one is measured, and keeps them from being freed until their turn."""

import contextlib
import threading
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from npucompat.environment import storage
from npucompat.errors import SetupError

# An environment's folder, and what installs it unless the event is set.
Task = tuple[Path, Callable[[threading.Event], None]]


class Lookahead:
    def __init__(self) -> None:
        self.thread: threading.Thread | None = None
        self.stop, self.outdated = threading.Event(), threading.Event()
        self.held: dict[Path, contextlib.ExitStack] = {}

    def start(self, tasks: Iterable[Task]) -> None:
        """The install under way ends first. `tasks` is read in the background, since choosing them takes time."""
        self.outdated.set()
        self.outdated = threading.Event()
        self.thread = threading.Thread(target=self._work, args=(tasks, self.thread, self.outdated), daemon=True)
        self.thread.start()

    def _work(self, tasks: Iterable[Task], before: threading.Thread | None, outdated: threading.Event) -> None:
        if before:
            before.join()
        # What fails here is tried again, and reported, in its own turn.
        with contextlib.suppress(OSError):
            for folder, install in () if outdated.is_set() else tasks:
                if outdated.is_set():
                    return
                with contextlib.suppress(SetupError), contextlib.ExitStack() as hold:
                    hold.enter_context(storage.in_use(folder))
                    install(self.stop)
                    if folder not in self.held:
                        self.held[folder] = hold.pop_all()

    def release(self, but: Collection[Path] = ()) -> None:
        for folder in [folder for folder in list(self.held) if folder not in but]:
            self.held.pop(folder).close()

    def cancel(self) -> bool:
        """Whether there was anything to give up."""
        was_busy = bool(self.held or (self.thread and self.thread.is_alive()))
        self.outdated.set()
        self.stop.set()
        if self.thread:
            self.thread.join()
        self.stop.clear()
        self.release()
        return was_busy
