"""Builds the emulator for the installed torch_npu wheel. Runs before torch is imported."""

import hashlib
import importlib.util
import mmap
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from filelock import FileLock

from npucompat.emulator.interface import C_TYPES, PLANNER, RUNTIME, Parameter, kernel_signatures
from npucompat.emulator.symbols import imported_by
from npucompat.errors import SetupError
from npucompat.files import cache_folder
from npucompat.processes import last_lines

RUNTIME_SOURCE = Path(__file__).with_name("runtime.c")
LIBRARY = "libascendcl.so"
# torch_npu links or opens each of these; one file answers to all the names.
ALIASES = ("hccl", "acl_op_compiler", "ge_runner", "graph", "acl_tdt_channel", "opapi", "nnopbase")

# Undefined symbols and the names kept for dlsym are both plain strings in the wheel's libraries.
_ENTRY_POINTS = [re.compile(start + rb"\w+(?=\0)") for start in (rb"acl", rb"Hccl", rb"Msprof", rb"\0rt[A-Z]")]
# Older releases declare graph operators as they load, through the C++ classes of CANN's graph engine.
_GRAPH_ENGINE = re.compile(r"_ZNK?2ge\w+")
_LAUNCHER = re.compile(r"aclrtLaunchKernel.*|rtKernelLaunch.*|aclopExecute.*")
# Functions that would have to return data. Without them torch_npu takes the path it has for an older CANN.
_WITHHELD = re.compile(
    r"aclGetCannAttribute|aclrtPointerGetAttributes|aclrtMemcpyBatch.*|aclrtDeviceGetUuid|aclsysGetVersionNum"
    r"|aclnnCalculate.*"
)


def wheel_libraries() -> list[Path]:
    spec = importlib.util.find_spec("torch_npu")
    if spec is None or spec.origin is None:
        raise SetupError("torch_npu is not installed in this environment.")
    package = Path(spec.origin).parent
    return sorted([*package.glob("lib/*.so"), *package.glob("_C*.so")])


def _entry_points(libraries: Sequence[Path]) -> set[str]:
    names = set(filter(_GRAPH_ENGINE.fullmatch, imported_by(libraries)))
    for library in libraries:
        with library.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
            names.update(name.decode().lstrip("\0") for pattern in _ENTRY_POINTS for name in pattern.findall(content))
    return names


def _forwarding(function: str, parameters: Sequence[Parameter]) -> str:
    """The compiler knows where each argument is, on any architecture."""
    declared = ", ".join(f"{C_TYPES.get(one.kind, 'long')} a{place}" for place, one in enumerate(parameters)) or "void"
    words = "".join(
        f"{{.{'d' if one.kind in ('float', 'double') else 'i'} = a{at}}}, " for at, one in enumerate(parameters)
    )
    return f"WEAK long {function}({declared}) {{ return npucompat_call(__func__, (word[]){{{words}{{0}}}}); }}"


def _generated_source(names: set[str], offers: Callable[[str], bool]) -> str:
    # A few kernels, such as aclStft, lack the prefix.
    kernels = {name.removesuffix(PLANNER) for name in names if name.startswith("aclnn") or name.endswith(PLANNER)}
    others = {name for name in names if name.removesuffix(PLANNER) not in kernels and not _WITHHELD.fullmatch(name)}
    kernels = {name for name in kernels if offers(name) and not _WITHHELD.fullmatch(name)}
    # With the task queue off, a kernel can do its work when it is planned.
    forwarded = {name + PLANNER: kernel_signatures().get(name, ()) for name in kernels}
    forwarded |= {name: () for name in others if _LAUNCHER.fullmatch(name)} | RUNTIME
    lines = [
        "#define WEAK __attribute__((weak))",
        "typedef union { long i; double d; } word;",
        "long npucompat_call(const char *, const void *);",
        "static long inert(void) { return 0; }",
        *(
            f'WEAK long {name}(void) __attribute__((alias("inert")));'
            for name in sorted((others | kernels) - forwarded.keys())
        ),
        *(_forwarding(name, forwarded[name]) for name in sorted(forwarded)),
    ]
    return "\n".join(lines) + "\n"


def _compile(library: Path, generated: str, sources: Sequence[Path]) -> None:
    compiler = shlex.split(os.environ.get("CC", "")) or [next(filter(shutil.which, ("cc", "gcc", "clang")), "cc")]
    if not shutil.which(compiler[0]):
        raise SetupError(
            f"A dry run needs a C compiler, and {compiler[0]!r} was not found. "
            "Install one (apt install gcc, or yum install gcc), or name yours in CC."
        )
    command = [*compiler, "-shared", "-fPIC", "-O0", "-o", library, *sources, "-x", "c", "-", "-lm", "-ldl"]
    built = subprocess.run(list(map(str, command)), input=generated, capture_output=True, text=True, errors="replace")
    if built.returncode:
        raise SetupError(f"The C compiler could not build the emulator: {last_lines(built.stderr, 1000)}")


def compile_runtime(
    folder: Path, offered: Collection[str] | None = None, missing: Collection[str] = (), sources: Sequence[Path] = ()
) -> None:
    """`offered` limits the kernels, as `missing` does. Functions in `sources` replace the emulator's own."""

    def offers(kernel: str) -> bool:
        return kernel not in missing if offered is None else kernel in offered and kernel + PLANNER in offered

    folder.mkdir(parents=True, exist_ok=True)
    generated = _generated_source(_entry_points(wheel_libraries()), offers)
    _compile(folder / LIBRARY, generated, [*sources, RUNTIME_SOURCE, RUNTIME_SOURCE.with_name("allocator_options.c")])
    for alias in ALIASES:
        (folder / f"lib{alias}.so").symlink_to(LIBRARY)


def emulator_home(offered: Collection[str] | None, missing: Collection[str]) -> Path:
    """A folder that torch_npu accepts as ASCEND_HOME_PATH, built at first use."""
    wheel = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in wheel_libraries()]
    sources = [path.read_bytes() for path in (*sorted(RUNTIME_SOURCE.parent.glob("*.[ct]*")), Path(__file__))]
    recipe = (wheel, offered is None or sorted(offered), sorted(missing), RUNTIME, sources)
    home = cache_folder() / "emulator" / hashlib.sha256(repr(recipe).encode()).hexdigest()[:16]
    home.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(home.with_suffix(".lock")):
        # opp/ comes last, so a build that was cut short is made again.
        if not ((home / "opp").is_dir() and (home / "lib64" / LIBRARY).is_file()):
            shutil.rmtree(home, ignore_errors=True)
            compile_runtime(home / "lib64", offered, missing)
            for name in ("runtime", "compiler", "opp"):
                (home / name).mkdir()
    return home
