"""Finds the constraints of kernels that have no source, since the build generates them from a declaration."""

import posixpath
import re
from collections.abc import Iterator

from .calls import CHIPS, DTYPES
from .kernels import KernelConstraints
from .parsing import macros
from .parsing.sources import Source

_CONFIGS = {
    "910b": "ascend910b", "A3": "ascend910_93", "310p": "ascend310p", "910": "ascend910", "310b": "ascend310b",
    "950": "ascend950",
}  # fmt: skip
_PARAMETER = re.compile(r'(this\s*->|\.)\s*(Input|Attr|Output)\(\s*"(\w+)"\s*\)([^;]*);')
_IS_GENERATED = re.compile(r"^[^#\n]*ACLNNTYPE\s+aclnn\b", re.M)
_NOT_A_TENSOR = re.compile(r"\.(ValueDepend|Scalar|ScalarList)\(")


def _listed(settings: str, code: str) -> set[str] | None:
    given = re.search(r"\.DataType\(\s*(?:\{([^{}]*)\}|(\w+))\s*\)", settings)
    if not given or (given[2] and re.search(rf"\b{given[2]}\s*(\.(?!size)|\[)", code)):
        return None
    lists = re.findall(rf"\b{given[2]}\s*=?\s*\{{([^{{}}]*)\}}", code) if given[2] else [given[1]]
    names = {name.strip().rpartition("::")[2] for listing in lists for name in listing.split(",")} - {""}
    return names if names and all(name.startswith("DT_") for name in names) else None


def _kernel(code: str) -> KernelConstraints:
    """A parameter takes what it takes on any chip. A chip that is not named may have a closed kernel."""
    found = _PARAMETER.findall(code)
    roles = ("Input", "Attr", "Output")
    # An output with the name of an input is that input.
    order = dict.fromkeys(name for role in roles for on, given, name, _ in found if given == role and on != ".")
    parameters, constraints = [], []
    for name in order:
        settings = [text for _, _, given, text in found if given == name]
        lists = [_listed(text, code) for text in settings]
        if None in lists or any(map(_NOT_A_TENSOR.search, settings)):
            parameters.append("_")
            continue
        taken = [short for short, (_, cann) in DTYPES.items() if any(f"DT_{cann}" in (one or ()) for one in lists)]
        parameters.append(name)
        if 0 < len(taken) < len(DTYPES):
            constraints.append(f"filled {name}^{','.join(taken)}")
    return KernelConstraints(
        tuple(parameters), {chip: constraints if f'"{_CONFIGS[chip]}"' in code else [] for chip in CHIPS}
    )


def generated_kernels(source: Source) -> Iterator[tuple[str, KernelConstraints]]:
    builds = source.read(r"/CMakeLists\.txt$")
    for path, text in source.read(r"/op_host/\w+_def\.cpp$").items():
        host = posixpath.dirname(path)
        build = "\n".join(builds.get(f"{folder}/CMakeLists.txt", "") for folder in (host, posixpath.dirname(host)))
        code = macros.without_comments(text)
        names = re.findall(r"\bOP_ADD\((\w+)", code)
        # Version() makes several kernels, each with some of the parameters.
        if _IS_GENERATED.search(build) and len(names) == 1 and ".Version(" not in code:
            yield f"aclnn{names[0]}", _kernel(code)
