"""Builds the emulator for the installed torch_npu wheel. This runs before torch is imported."""

import hashlib
import importlib.util
import os
import platform
import re
import shlex
import shutil
import subprocess
from collections.abc import Collection, Sequence
from pathlib import Path

from filelock import FileLock

from npucompat.emulator.library.functions import HARMLESS, WITHHELD, why_it_raises
from npucompat.emulator.library.interface import C_TYPES, PLANNER, RUNTIME, code_of, kernel_signatures, kinds_of
from npucompat.errors import SetupError
from npucompat.files import cache_folder
from npucompat.processes import last_lines
from npucompat.symbols import sections, symbols

_HERE = Path(__file__).parent
_SOURCES = sorted(_HERE.glob("*.c"))
LIBRARY = "libascendcl.so"
# torch_npu links or opens each of these; one file answers to all the names.
ALIASES = (
    "hccl", "acl_op_compiler", "ge_runner", "graph", "acl_tdt_channel", "opapi", "nnopbase", "atb", "msprofiler",
    "ascend_hal", "ascend_dump", "ascend_ml", "ascendsk", "hcomm", "lcal", "shmem", "fmk_parser", "ascend_protobuf",
)  # fmt: skip

# How the names of CANN's functions begin. A linker may store a string as the end of a longer one, so only the short
# beginnings must start a string.
_STARTS = (
    "acl[A-Za-z]", "Hccl", "Hcomm", "Msprof", "Atb", "Aml", "Lcal", "Lccl", "\0shmem_", "\0rt[A-Z]", "\0hal[A-Z]",
    "\0_ZNK?(?:2ge|3atb)", "\0(?:strcpy|v?snprintf)_(?=s\0)",
)  # fmt: skip
_FUNCTIONS = [re.compile(start.encode() + rb"\w+(?=\0)") for start in _STARTS]
_IMPLEMENTED_IN_C = re.compile(r"^API [^(]*\b(\w+)\([^;{]*\{", re.MULTILINE)


def _package() -> Path:
    spec = importlib.util.find_spec("torch_npu")
    if spec is None or spec.origin is None:
        raise SetupError("torch_npu is not installed in this environment.")
    return Path(spec.origin).parent


def _libraries(package: Path) -> list[Path]:
    return sorted([*package.glob("lib/*.so"), *package.glob("_C*.so"), *package.glob("dynamo/torchair/core/*.so")])


def entry_points(package: Path) -> set[str]:
    """Returns the functions of CANN that this torch_npu links or looks up. A few only look like functions."""
    texts = []
    for library in _libraries(package):
        # The names that it gives to dlsym are in its read-only data.
        texts += ["\0".join(["", *symbols(library, defined=False), ""]).encode(), sections(library, ".rodata")]
    names = {name.decode().lstrip("\0") for text in texts for pattern in _FUNCTIONS for name in pattern.findall(text)}
    # The others are ends of the mangled names of lambdas.
    return {name for name in names if "EUl" not in name}


def implemented() -> set[str]:
    return {name for source in _SOURCES for name in _IMPLEMENTED_IN_C.findall(source.read_text())} | RUNTIME.keys()


def kernels_among(names: Collection[str]) -> set[str]:
    planned = {name.removesuffix(PLANNER) for name in names if name.startswith("acl") and name.endswith(PLANNER)}
    return planned | (kernel_signatures().keys() & names)


def _forwarding(function: str, kinds: Sequence[str]) -> str:
    """Writes a C function that passes its arguments on as an array. The compiler knows where each one is."""
    declared = ", ".join(f"{C_TYPES.get(kind, 'long')} a{index}" for index, kind in enumerate(kinds)) or "void"
    words = "".join(f"{{.{code_of(kind)} = a{index}}}, " for index, kind in enumerate(kinds))
    return f"WEAK long {function}({declared}) {{ return npucompat_call(__func__, (word[]){{{words}{{0}}}}); }}"


def _generated_source(names: Collection[str], offered: Collection[str] | None, missing: Collection[str]) -> str:
    names = {name for name in names if not WITHHELD.fullmatch(name)}
    kernels = kernels_among(names)
    unknown = names - kernels - {name + PLANNER for name in kernels} - implemented() - HARMLESS
    if offered is None:
        kernels -= set(missing)
    else:
        kernels = {name for name in kernels if name in offered and name + PLANNER in offered}
    forwarded = kernels | {name + PLANNER for name in kernels} | RUNTIME.keys()
    lines = [
        "#define WEAK __attribute__((weak))",
        "typedef union { long q; double d; } word;",
        "long npucompat_call(const char *, const void *);",
        "void npucompat_not_emulated(const char *);",
        "static long inert(void) { return 0; }",
        *(f'WEAK long {name}(void) __attribute__((alias("inert")));' for name in sorted(HARMLESS)),
        *(f'WEAK void {name}(void) {{ npucompat_not_emulated("{why_it_raises(name)}"); }}' for name in sorted(unknown)),
        *(_forwarding(name, kinds_of(name)) for name in sorted(forwarded)),
    ]
    return "\n".join(lines) + "\n"


def _compile(library: Path, generated: str, sources: Sequence[Path]) -> None:
    compiler = shlex.split(os.environ.get("CC", "")) or [next(filter(shutil.which, ("cc", "gcc", "clang")), "cc")]
    if not shutil.which(compiler[0]):
        raise SetupError(
            f"A dry run needs a C compiler, and {compiler[0]!r} was not found. "
            "Install one (apt install gcc, or yum install gcc), or name yours in CC."
        )
    options = ["-shared", "-fPIC", "-O0", "-fexceptions", "-pthread"]
    command = [*compiler, *options, "-o", library, *sources, "-x", "c", "-", "-lm", "-ldl"]
    built = subprocess.run(list(map(str, command)), input=generated, capture_output=True, text=True, errors="replace")
    if built.returncode:
        raise SetupError(f"The C compiler could not build the emulator: {last_lines(built.stderr, 1000)}")


def compile_runtime(
    folder: Path,
    offered: Collection[str] | None = None,
    missing: Collection[str] = (),
    sources: Sequence[Path] = (),
    names: Collection[str] = (),
) -> None:
    """`offered` limits the kernels, as `missing` does. Functions in `sources` replace the emulator's own.

    The library has the entry points in `names`, or else those of the installed torch_npu.
    """
    folder.mkdir(parents=True, exist_ok=True)
    generated = _generated_source(names or entry_points(_package()), offered, missing)
    _compile(folder / LIBRARY, generated, [*sources, *_SOURCES])
    for alias in ALIASES:
        (folder / f"lib{alias}.so").symlink_to(LIBRARY)


def emulator_home(cann: str, offered: Collection[str] | None, missing: Collection[str]) -> Path:
    """Returns a folder that torch_npu accepts as ASCEND_HOME_PATH of that CANN version. It is built at first use."""
    wheel = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in _libraries(_package())]
    sources = [path.read_bytes() for path in sorted(_HERE.glob("*.*"))]
    recipe = (wheel, cann, offered is None or sorted(offered), sorted(missing), sources)
    home = cache_folder() / "emulator" / hashlib.sha256(repr(recipe).encode()).hexdigest()[:16]
    home.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(home.with_suffix(".lock")):
        # opp/ comes last, so a build that was cut short is made again.
        if not ((home / "opp").is_dir() and (home / "lib64" / LIBRARY).is_file()):
            shutil.rmtree(home, ignore_errors=True)
            compile_runtime(home / "lib64", offered, missing)
            # torch_npu reads this file, and turns the foreach optimisers off where it finds no version.
            (info := home / f"{platform.machine()}-linux/ascend_toolkit_install.info").parent.mkdir()
            if cann:
                info.write_text(f"package_name=Ascend-cann-toolkit\nversion={cann}\n")
            for name in ("runtime", "compiler", "opp"):
                (home / name).mkdir()
    return home
