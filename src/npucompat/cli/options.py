"""Defines the options that several commands share."""

import argparse
import contextlib
import gc
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from npucompat.files import write_atomically
from npucompat.model.facts import DeviceName
from npucompat.model.names import dtype_name, operator_name

RESULTS = Path("npucompat-results")
MAX_SHARDS, MAX_WORKERS = 1000, 256


def checked(read: Callable[[str], object]) -> Callable[[str], object]:
    """argparse would replace a ValueError's message with its own."""

    def convert(text: str) -> object:
        try:
            return read(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


def whole_number(most: int) -> Callable[[str], object]:
    def read(text: str) -> int:
        if not text.strip().isdecimal() or not 1 <= int(text) <= most:
            raise ValueError(f"write a number from 1 to {most}.")
        return int(text)

    return checked(read)


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d{1,4})\s*/\s*(\d{1,4})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]) <= MAX_SHARDS:
        raise ValueError(f"write I/N, such as 1/4, with I from 1 to N and N at most {MAX_SHARDS}.")
    return int(match[1]), int(match[2])


def add_matrix(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--matrix", type=Path, metavar="FILE", help="default: matrix.toml")


def add_selection(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--op", action="append", default=[], type=operator_name, metavar="NAME", help="only this operator (repeats)"
    )
    parser.add_argument(
        "--dtype", action="append", default=[], type=checked(dtype_name), help="only this dtype (repeats)"
    )
    parser.add_argument(
        "--workload",
        type=Path,
        metavar="FILE",
        help="the calls of a recording or of msprobe's dump.json, in place of the suite",
    )


def add_combinations(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--combination", action="append", default=[], metavar="ID", help="only this id or torch_npu version (repeats)"
    )


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        type=str.lower,
        choices=("auto", *DeviceName),
        default="auto",
        help="auto: npu with an Ascend driver, else dry; cpu without torch_npu",
    )
    add_licence(parser)


def add_shapes_only(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--shapes-only",
        action="store_true",
        help="dry run at full size: large kernels are only counted, no value is checked, and no file is changed",
    )


def add_packages(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--with", dest="packages", action="append", default=[], metavar="PACKAGE",
        help="also install this package, or this folder, such as . (repeats)",
    )  # fmt: skip
    parser.add_argument(
        "--with-requirements", dest="requirements", action="append", default=[], type=Path, metavar="FILE",
        help="also install what this requirements.txt or pyproject.toml lists (repeats)",
    )  # fmt: skip


def add_licence(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--accept-cann-licence",
        "--accept-cann-license",
        action="store_true",
        help="accept Huawei's licence, so that a missing CANN can be installed",
    )


def add_workers(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--workers",
        type=whole_number(MAX_WORKERS),
        metavar="N",
        help="default: one for each card, or for each core up to 8",
    )


def add_measuring(parser: argparse.ArgumentParser, shards: bool = True) -> None:
    add_matrix(parser)
    add_selection(parser)
    add_device(parser)
    parser.add_argument("--out", type=Path, default=RESULTS, metavar="DIR", help="default: %(default)s")
    add_workers(parser)
    parser.add_argument(
        "--no-smoke-test", dest="smoke_test", action="store_false", help="on an NPU, begin a long run without one"
    )
    parser.add_argument("--fresh", action="store_true", help="measure again, even if a stored result still counts")
    parser.set_defaults(shard=None)
    if shards:
        parser.add_argument("--shard", type=checked(_shard), metavar="I/N", help="measure one part of N")


def add_answer(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", type=str.lower, choices=("text", "md", "json"), default="text")
    parser.add_argument("--output", type=Path, metavar="PATH", help="default: standard output")


def add_betas(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--betas", action="store_true", help="also try betas and release candidates")


@contextlib.contextmanager
def without_gc() -> Iterator[None]:
    """A grid is a million objects and no cycle. Searching them for one takes a quarter of the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def emit(content: str | Iterable[str], output: Path | None) -> None:
    """Writes a text, or its pieces as they come."""
    # A file's name can have bytes that are no text.
    encoded = (piece.encode(errors="replace") for piece in ([content] if isinstance(content, str) else content))
    if output and output.exists() and not output.is_file() and not output.is_dir():
        # /dev/stdout and its kin must be written to, not replaced.
        with output.open("wb") as stream:
            stream.writelines(encoded)
    elif output:
        write_atomically(output.resolve(), encoded)
    else:
        sys.stdout.buffer.writelines(encoded)
        sys.stdout.flush()
