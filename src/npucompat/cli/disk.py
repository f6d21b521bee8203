"""npucompat disk: shows and frees the space that npucompat's cache takes."""

import argparse
import contextlib
import math
from pathlib import Path

from filelock import FileLock, Timeout

from npucompat.cli import options
from npucompat.environment import room, storage, wheels
from npucompat.environment.install import Environment
from npucompat.environment.requirements import recipe_for
from npucompat.errors import InputError
from npucompat.files import cache_folder
from npucompat.matrix.reader import read_optional_matrix
from npucompat.model.job import DeviceName

_DEVICES: tuple[DeviceName, ...] = ("npu", "dry", "cpu", "cuda")
_BY_PRODUCTS = {
    "compiled emulators": storage.EMULATORS,
    "CANN's compiled kernels": storage.KERNELS,
    "CANN downloads": storage.DOWNLOADS,
    "digests and notes": storage.NOTES,
}


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_matrix(parser)
    parser.add_argument("--free", action="store_true", help="remove the environments that the matrix does not need")
    parser.add_argument("--all", action="store_true", help="with --free: remove everything that is not in use")


def _show(size: int, name: str) -> None:
    print(f"{size / 1e9:6.2f} GB  {name}")


def _free_environments(unwanted: list[Path]) -> None:
    count = 0
    with storage.freeing():
        for folder in unwanted:
            try:
                storage.free_environment(folder)
            except BlockingIOError:
                print(f"{folder.name} is in use, and stays.")
            else:
                count += 1
        wheels.remove_unused()
        if not storage.environments():
            wheels.remove_all()
    print(f"Removed {count} environment{'' if count == 1 else 's'}.")


def _free_by_products(everything: bool) -> None:
    dear = (*storage.KERNELS, *storage.NOTES) if everything else ()
    # Whoever is downloading CANN holds the lock.
    with contextlib.suppress(Timeout), FileLock(cache_folder() / "cann.lock", timeout=0):
        for path in storage.found(*storage.DOWNLOADS):
            storage.remove(path)
        try:
            with storage.cache_in_use(alone=True):
                for path in storage.found(*storage.EMULATORS, *dear):
                    storage.remove(path)
        except BlockingIOError:
            print("npucompat is running, so what it has compiled stays.")


def run(args: argparse.Namespace) -> int:
    if args.all and not args.free:
        raise InputError("--all needs --free.")
    limit = room.chosen_limit() or room.DEFAULT_LIMIT
    matrix = read_optional_matrix(args.matrix)
    needed = {
        Environment(recipe_for(one, device, matrix.cpu_index)).folder
        for one in matrix.combinations
        for device in _DEVICES
        if one.asked.cann or device != "npu"
    }
    if args.free:
        _free_environments([folder for folder in storage.environments() if args.all or folder not in needed])
        _free_by_products(args.all)
    for folder in storage.environments():
        _show(storage.size([folder]), folder.name + ("" if folder in needed else "  (not in the matrix)"))
    parts = {"unpacked wheels": list(storage.wheels_folder().glob("*"))}
    for name, paths in (parts | {name: storage.found(*patterns) for name, patterns in _BY_PRODUCTS.items()}).items():
        if paths:
            _show(storage.size(paths), name)
    within = "no limit" if math.isinf(limit) else f"limit {limit / 1e9:g} GB"
    _show(storage.size(storage.everything()), f"together, in {cache_folder()} ({within}); shared files count once")
    return 0
