"""npucompat disk: shows and frees the space that npucompat's cache takes."""

import argparse
import math
from pathlib import Path

from npucompat.cli import options
from npucompat.environment.disk import budget, storage
from npucompat.environment.python.recipe import recipe_for
from npucompat.environment.python.venv import Environment
from npucompat.errors import InputError
from npucompat.files import cache_folder
from npucompat.matrix.reader import read_optional_matrix
from npucompat.model.facts import DeviceName

_BY_PRODUCTS = {
    "unpacked wheels": storage.WHEELS,
    "compiled emulators": storage.EMULATORS,
    "CANN's compiled kernels": storage.KERNELS,
    "kept references": storage.MEMOS,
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
    with storage.changing("Waiting for an install to end."):
        for folder in unwanted:
            if storage.free_environments([folder]):
                count += 1
            else:
                print(f"{folder.name} is in use, and stays.")
        for torch in storage.torch_versions():
            if not storage.environments(torch):
                storage.free_torch(torch)
    print(f"Removed {count} environment{'' if count == 1 else 's'}.")


def _free_by_products(everything: bool) -> None:
    slow_to_rebuild = (*storage.KERNELS, *storage.MEMOS, *storage.NOTES) if everything else ()
    try:
        with storage.cache_in_use(alone=True):
            for path in storage.found(*storage.DOWNLOADS, *storage.EMULATORS, *slow_to_rebuild):
                storage.remove(path)
    except BlockingIOError:
        print("npucompat is running, so what it has compiled or is downloading stays.")


def run(args: argparse.Namespace) -> int:
    if args.all and not args.free:
        raise InputError("--all needs --free.")
    limit = budget.chosen_limit() or budget.DEFAULT_LIMIT
    matrix = read_optional_matrix(args.matrix)
    needed = {
        Environment(recipe_for(one, device, matrix.cpu_index)).folder
        for one in matrix.combinations
        for device in DeviceName
        if one.asked.cann or device is not DeviceName.NPU
    }
    if args.free:
        _free_environments([folder for folder in storage.environments() if args.all or folder not in needed])
        _free_by_products(args.all)
    tally = storage.Tally()
    for folder in storage.environments():
        _show(tally.add([folder]), folder.name + ("" if folder in needed else "  (not in the matrix)"))
    for name, patterns in _BY_PRODUCTS.items():
        if paths := storage.found(*patterns):
            _show(tally.add(paths), name)
    within = "no limit" if math.isinf(limit) else f"limit {limit / 1e9:g} GB"
    _show(tally.total, f"together, in {cache_folder()} ({within}); shared files count once")
    return 0
