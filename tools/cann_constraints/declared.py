"""Reads the declarations of operators, `*_def.cpp`: the chips that have each one, and its tuples of dtypes."""

import json
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from .evaluation.calls import CHIP, CHIPS, DTYPE, DTYPES, FILLED, PLACEHOLDERS, STATES, Call
from .evaluation.diagrams import Value, both, choice, either, select
from .parsing import macros
from .parsing.program import ENTRY, Variable
from .parsing.sources import Source

# Each family's names in declarations, and in the tables of the manuals.
_CONFIGS = {
    "910b": ("ascend910b",), "A3": ("ascend910_93",), "310p": ("ascend310p",), "910": ("ascend910",),
    "310b": ("ascend310b",), "950": ("ascend950", "ascend910_95"),
}  # fmt: skip
_PRODUCTS = {
    "910b": "Atlas ?A2|800I", "A3": "A3", "310p": "Atlas ?推理", "910": "Atlas ?训练", "310b": "200I/500",
    "950": "950|910_95",
}  # fmt: skip
_STATEMENT = re.compile(
    r'(?P<on>this\s*->|\w+\s*\.)\s*(?P<role>Input|Attr|Output)\(\s*"(?P<name>\w+)"\s*\)(?P<settings>[^;]*);'
    r'|AddConfig\(\s*"(?P<chip>\w+)"\s*(?:,\s*(?P<config>[^;]*?))?\s*\)\s*[;.]'
)
_FILES = r"/CMakeLists\.txt$|/op_api/\w+\.cpp$|/docs/acl[^/]*\.md$|/op_host/\w+_def\.cpp$"
_RUNS = re.compile(
    r"(?:l0op::(?=\w+\s*\()|\bADD_TO_LAUNCHER_LIST_\w+\(\s*|aclnnInner(?=\w+GetWorkspaceSize))"
    r"([A-Z]\w*?)(?:(?:Tensor)?GetWorkspaceSize)?\b"
)
_IS_GENERATED = re.compile(r"^[^#\n]*ACLNNTYPE\s+aclnn\b", re.M)
_NOT_A_TENSOR = re.compile(r"\.(ValueDepend|Scalar|ScalarList)\(")
# These operators only bring a tensor into shape.
_HELPERS = {
    "Contiguous", "ViewCopy", "Cast", "Reshape", "Transpose", "Pad", "Slice", "ReFormat", "TransData", "ZerosLike",
}  # fmt: skip
# A kernel that changes the dtype of a description takes the second dtype for the first.
_PACKED = {"DT_INT4": "DT_INT32", "DT_UINT64": "DT_INT64", "DT_FLOAT4_E2M1": "DT_FLOAT"}


class Parameter(NamedTuple):
    # The parameters of an operator have their dtypes in columns: the nth of each go together. None if they are unclear.
    dtypes: tuple[str, ...] | None
    is_optional: bool


class Declaration(NamedTuple):
    operator: str
    order: tuple[str, ...]
    # A chip that is not named may still have a kernel without source.
    chips: Mapping[str, Mapping[str, Parameter]]


def _listed(settings: str, code: str) -> tuple[str, ...] | None:
    given = re.search(r"\.DataType\(\s*(?:\{([^{}]*)\}|(\w+))\s*\)", settings)
    if (
        not given
        or _NOT_A_TENSOR.search(settings)
        or (given[2] and re.search(rf"\b{given[2]}\s*(\.(?!size)|\[)", code))
    ):
        return None
    lists = re.findall(rf"\b{given[2]}\s*=?\s*\{{([^{{}}]*)\}}", code) if given[2] else [given[1]]
    names = tuple(filter(None, (name.strip().rpartition("::")[2] for name in ",".join(lists).split(","))))
    return names if len(lists) == 1 and names and all(name.startswith("DT_") for name in names) else None


def _declaration(operator: str, code: str) -> Declaration:
    configs: dict[str, dict[str, Parameter]] = {"this": {}}
    roles: dict[str, list[str]] = {"Input": [], "Attr": [], "Output": []}
    added: dict[str, tuple[str, dict[str, Parameter]]] = {}
    for found in _STATEMENT.finditer(code):
        if found["chip"]:
            added[found["chip"]] = found["config"] or "", dict(configs.get(found["config"], {}))
            continue
        owner, settings = found["on"].rstrip("->. \t\n"), found["settings"]
        own = configs.setdefault(owner, {})
        # An output with the name of an input is that input.
        if found["role"] != "Output" or found["name"] not in roles["Input"] or found["name"] not in own:
            own[found["name"]] = Parameter(_listed(settings, code), "OPTIONAL" in settings)
        if owner == "this":
            roles[found["role"]].append(found["name"])
    chips: dict[str, Mapping[str, Parameter]] = {}
    for chip, names in _CONFIGS.items():
        for config, own in (added[name] for name in names if name in added):
            # A function may have made or changed the configuration.
            is_local = re.search(rf"OpAICoreConfig\s+{re.escape(config)}\s*;", code)
            is_plain = not config or (is_local and not re.search(r"OpAICoreConfig\s*[&*]", code))
            chips[chip] = configs["this"] | own if is_plain else {}
    return Declaration(operator, tuple(dict.fromkeys(name for names in roles.values() for name in names)), chips)


def _plain(name: str) -> str:
    return re.sub(r"(Optional|Ref|In)$|_", "", name).lower()


def _among(position: int, names: set[str]) -> Value:
    """An absent argument has no dtype to refuse."""
    return choice(DTYPE + position, [state not in DTYPES or f"DT_{DTYPES[state][1]}" in names for state in STATES])


class Operator(NamedTuple):
    """The operator that a kernel runs."""

    declaration: Declaration
    is_generated: bool
    lacking_chips: frozenset[str] = frozenset()
    # The kernel's own code may cast the tensors, or give them to another operator.
    casts: bool = False
    # It may describe packed values by another dtype.
    repacks: bool = False

    def parameters(self) -> list[Variable]:
        """Returns those of a generated kernel. What is no tensor everywhere gets no type."""
        chips = [own for own in self.declaration.chips.values() if own]
        return [
            Variable(name, "aclTensor" * any(own[name].dtypes is not None for own in chips), (), False, None)
            for name in self.declaration.order
        ]

    def _taken(self, dtypes: Sequence[str]) -> set[str]:
        return {*dtypes, *(_PACKED.get(name, name) for name in dtypes if self.repacks)}

    def _accepted_on(self, call: Call, declared: Mapping[str, Parameter]) -> Value:
        tensors = (p for p in call.typed if call.types[p].startswith("aclTensor") and call.names[p] not in PLACEHOLDERS)
        positions = {_plain(call.names[position]): position for position in tensors}
        accepted: Value = True
        columns: dict[int, tuple[str, ...]] = {}
        for name, (dtypes, is_optional) in declared.items():
            position = positions.get(_plain(name))
            # A kernel's own code may leave an optional tensor out.
            if position is None or dtypes is None or (is_optional and not self.is_generated):
                continue
            accepted = both(accepted, _among(position, self._taken(dtypes)))
            # CANN may choose the compiled kernel by the required tensors alone.
            if not is_optional:
                columns[position] = dtypes
        if len({len(column) for column in columns.values()}) != 1:
            return accepted
        rows = (
            reduce(both, (_among(position, self._taken([name])) for position, name in zip(columns, row, strict=True)))
            for row in dict.fromkeys(zip(*columns.values(), strict=True))
        )
        return both(accepted, reduce(either, rows))

    def accepted(self, call: Call) -> Value:
        """Returns the calls that the declaration allows. A call with an empty tensor may end before it is looked at."""
        accepted: Value = True
        for number, chip in enumerate(CHIPS):
            declared = {} if self.casts else self.declaration.chips.get(chip, {})
            own = False if chip in self.lacking_chips else self._accepted_on(call, declared)
            accepted = select(choice(CHIP, [n == number for n in range(len(CHIPS))]), own, accepted)
        return select(choice(FILLED, (False, True)), accepted, True)


def installed_operators(sources: Sequence[Source]) -> dict[str, set[str]]:
    """Returns the operators that each family of chips has in an installed CANN, those without source included."""
    found: dict[str, set[str]] = {chip: set() for chip in CHIPS}
    for source in sources:
        for chip, (config, *_) in _CONFIGS.items():
            for text in source.read(rf"/{config}/[\w-]+-ops-info\.json$|/(aicpu|tf)_kernel\.json$").values():
                found[chip] |= json.loads(text).keys()
    return found


def _lacking(run: Sequence[Declaration], manual: str, installed: Mapping[str, set[str]]) -> frozenset[str]:
    """A chip lacks a kernel only if the manual, the declarations and an installed CANN all leave it out."""
    supported = "\n".join(re.findall(r"^\s*\|.*√.*$", manual, re.M))
    return frozenset(
        chip
        for chip in CHIPS
        if supported
        and not re.search(_PRODUCTS[chip], supported)
        and all(one.chips and chip not in one.chips and one.operator not in installed[chip] for one in run)
    )


class _Folder(NamedTuple):
    declaration: Declaration
    api: str
    is_generated: bool
    manuals: Mapping[str, str]


def _folders(source: Source) -> Iterator[_Folder]:
    """Each operator has a folder, with its declaration, the code of its kernels, and a manual for each kernel."""
    folders: dict[str, dict[str, str]] = {}
    for path, text in source.read(_FILES).items():
        folders.setdefault(re.split(r"/(?:op_host/|op_api/|docs/|CMakeLists)", path)[0], {})[path] = text
    for files in folders.values():
        parts = ("_def.cpp", "/op_api/", "CMakeLists")
        code, api, build = ("\n".join(text for path, text in files.items() if part in path) for part in parts)
        code = macros.without_comments(code)
        if len(names := re.findall(r"\bOP_ADD\((\w+)", code)) == 1:
            # Version() makes several kernels, each with some of the parameters.
            is_generated = bool(_IS_GENERATED.search(build)) and ".Version(" not in code
            manuals = {name: files[path] for path in files for name in re.findall(r"acl\w+", posixpath.basename(path))}
            yield _Folder(_declaration(names[0], code), macros.without_comments(api), is_generated, manuals)


def operators(source: Source, installed: Mapping[str, set[str]]) -> Iterator[tuple[str, Operator]]:
    """Returns the kernels that are generated from a declaration, and those whose code runs declared operators alone."""
    folders = list(_folders(source))
    declared = {folder.declaration.operator: folder.declaration for folder in folders}
    for declaration, api, is_generated, manuals in folders:
        if is_generated:
            kernel = f"aclnn{declaration.operator}"
            yield kernel, Operator(declaration, True, _lacking([declaration], manuals.get(kernel, ""), installed))
        run = set(_RUNS.findall(api)) - _HELPERS
        if declaration.operator in run and run <= declared.keys() and "AICPU" not in api:
            for kernel in (name for name in ENTRY.findall(api) if not name.startswith("aclnnInner")):
                lacking = _lacking([declared[name] for name in run], manuals.get(kernel, ""), installed)
                yield (
                    kernel,
                    Operator(declaration, False, lacking, len(run) > 1 or "Cast(" in api, "SetDataType" in api),
                )
