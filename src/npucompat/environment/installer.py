"""Makes combinations ready to measure: installs them, the next ones in the background, and activates them."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple

from msgspec.structs import replace

from npucompat.environment import bytecode, host, stack, storage
from npucompat.environment.install import Environment
from npucompat.environment.lookahead import Lookahead, Task
from npucompat.environment.requirements import Recipe, recipe_for
from npucompat.environment.room import NoRoomError, Room, chosen_limit
from npucompat.errors import SetupError
from npucompat.matrix.model import Combination, Matrix


def _bulk(environment: Environment) -> Recipe:
    """What decides its size."""
    return replace(environment.recipe, torch_npu="")


class Coming(NamedTuple):
    """The combinations after the one that is measured, in their order."""

    combinations: Sequence[Combination]
    will_be_reused: Callable[[Combination], bool]
    # Gets the modules that are worth compiling.
    warm_up: Callable[[Combination, stack.Stack, list[Path]], None]


class Installer:
    """It takes combinations whose device is chosen, and leaves the current environment untouched."""

    # A command may have several installers, but it has one disk.
    lookahead = Lookahead()
    # Finding that out took a download, which the other releases for that torch are spared.
    too_large: ClassVar[dict[Recipe, str]] = {}
    too_large_ahead: ClassVar[set[Recipe]] = set()

    def __init__(self, matrix: Matrix, announce: Callable[[Combination, str], None]) -> None:
        self.matrix, self.announce = matrix, announce
        self.repaired: set[Path] = set()
        # A wrong limit is refused before anything is measured.
        chosen_limit()

    def _environment(self, combination: Combination) -> Environment:
        return Environment(recipe_for(combination, combination.device, self.matrix.cpu_index))

    def _ensure(self, combination: Combination, stop: threading.Event | None = None) -> None:
        tell = functools.partial(self.announce, combination)
        self._environment(combination).ensure(lambda: tell("installing"), Room(tell, stop))

    def _installed(self, combination: Combination) -> Environment:
        environment = self._environment(combination)
        if (cause := self.too_large.get(_bulk(environment))) and not environment.is_ready():
            raise NoRoomError(cause)
        try:
            self._ensure(combination)
        except NoRoomError as error:
            # Its turn comes before that of the ones installed ahead.
            if self.lookahead.cancel():
                return self._installed(combination)
            self.too_large[_bulk(environment)] = str(error)
            raise
        return environment

    @contextlib.contextmanager
    def using(self, combination: Combination) -> Iterator[None]:
        with storage.cache_in_use(), contextlib.ExitStack() as held:
            if not combination.current:
                held.enter_context(storage.in_use(self._environment(combination).folder))
            yield

    def expect(self, ahead: Sequence[Combination]) -> None:
        """Any other that was installed ahead may be freed again."""
        self.lookahead.release(but={self._environment(one).folder for one in ahead if not one.current})

    def activate(self, combination: Combination) -> stack.Stack:
        if combination.current:
            return stack.current_stack(combination, self.matrix)
        # First, since a host that cannot have this CANN needs no environment.
        cann = stack.cann_for(combination.asked, combination.device, self.matrix)
        return stack.installed_stack(combination, cann, self._installed(combination))

    def at_hand(self, combination: Combination) -> stack.Stack | None:
        """Installs nothing. The stack of an environment that was freed serves only to look for stored results."""
        if combination.current:
            return None
        environment = self._environment(combination)
        freed = None if (is_ready := environment.is_ready()) else environment.as_freed()
        if not (is_ready or freed):
            return None
        try:
            cann = stack.cann_for(
                combination.asked, combination.device, replace(self.matrix, accept_cann_licence=False)
            )
        except SetupError:
            return None
        if is_ready:
            environment.note_build()
        return stack.installed_stack(combination, cann, environment, freed)

    def before_measuring(self, combination: Combination, coming: Coming | None = None) -> None:
        if not combination.current:
            bytecode.before_running(self._environment(combination).folder)
        if coming:
            self.lookahead.start(self._tasks(combination, coming))

    def _tasks(self, combination: Combination, coming: Coming) -> Iterator[Task]:
        """The next to be measured, and the first with another torch, whose download may outlast several runs."""
        own = None if combination.current else self._environment(combination)
        has_next = False
        for following in coming.combinations:
            if following.current or (following.device == "npu" and not host.has_driver()):
                continue
            environment = self._environment(following)
            is_sibling = own is not None and _bulk(environment) == _bulk(own)
            if (own and environment.folder == own.folder) or (has_next and is_sibling):
                continue
            if coming.will_be_reused(following):
                continue
            fits = is_sibling or not own or environment.is_ready() or Room().could_hold(2 * storage.size([own.folder]))
            if fits and _bulk(environment) not in self.too_large_ahead:
                yield (
                    environment.folder,
                    functools.partial(self._install_ahead, following, None if has_next else coming),
                )
            if not is_sibling:
                return
            has_next = True

    def _install_ahead(self, combination: Combination, next_of: Coming | None, stop: threading.Event) -> None:
        environment = self._environment(combination)
        try:
            self._ensure(combination, stop)
        except NoRoomError:
            self.too_large_ahead.add(_bulk(environment))
            raise
        if next_of and not bytecode.has_run(environment.folder) and (ready := self.at_hand(combination)):
            next_of.warm_up(combination, ready, bytecode.borrow(environment.folder))

    def discard_if_damaged(self, combination: Combination) -> bool:
        """Once for each environment."""
        environment = self._environment(combination)
        if combination.current or environment.folder in self.repaired or not environment.discard_if_damaged():
            return False
        self.repaired.add(environment.folder)
        self.announce(combination, "its environment is damaged")
        return True
