"""Installs environments one at a time, within the disk's budget."""

from msgspec.structs import replace

from npucompat.environment.disk import storage
from npucompat.environment.disk.budget import DiskBudget, NoSpaceError
from npucompat.environment.python.recipe import Recipe
from npucompat.environment.python.venv import Environment
from npucompat.matrix.model import Combination

# It took a download to find that these do not fit. The other releases for the same torch are spared that.
_too_large: dict[tuple[Recipe, str], NoSpaceError] = {}


def ensure(combination: Combination, environment: Environment, measuring: str = "") -> None:
    """Installs the environment unless it is ready. `measuring` is the torch version in use, if this one comes later."""
    if environment.is_ready():
        return
    waiting = "" if measuring else f"{combination.id}: waiting for another install"
    with storage.changing(waiting), storage.in_use(environment.folder):
        if environment.is_ready():
            return
        attempt = replace(environment.recipe, torch_npu=""), measuring
        if attempt in _too_large:
            raise _too_large[attempt]
        try:
            _install(combination, environment, DiskBudget(combination, measuring))
        except NoSpaceError as error:
            _too_large[attempt] = error
            raise


def _install(combination: Combination, environment: Environment, budget: DiskBudget) -> None:
    while True:
        try:
            budget.before_install()
            combination.say("installing")
            environment.install()
            budget.make_room()
            return
        except NoSpaceError:
            storage.remove(environment.folder)
            if not budget.free_all_idle():
                raise
