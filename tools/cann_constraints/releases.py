"""Gathers the constraints of each release, and the kernels that it lacks."""

import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from .declared import installed_operators, operators
from .evaluation.calls import CHIPS
from .kernels import Definition, KernelConstraints
from .parsing.program import Program, text
from .parsing.sources import Source
from .table import Release

# The sources of one state of a release's branch.
Snapshot = Sequence[Source]
_MAY_NAME_KERNELS = r"(^|/)(acl[^/]*\.(h|cpp|md)|op_api_list\.md)$|^op_plugin/.*\.(cpp|h|yaml)$"


def _text_of(definition: Definition) -> tuple[str, ...]:
    """Returns all that a definition's constraints depend on. Most are the same in each state of a branch."""
    function, operator = definition
    files = [*function.file.visible, *function.file.linked] if function else []
    return repr(operator), text(function and function.node), *(file.content for file in files)


def _definitions(snapshots: Sequence[Snapshot], installed: Mapping[str, set[str]]) -> dict[str, list[Definition]]:
    found = defaultdict(list)
    for sources in snapshots:
        program = Program(sources)
        declared = dict(pair for source in sources for pair in operators(source, installed))
        for name, files in program.entries.items():
            # A declaration may belong to only one of two definitions.
            operator = declared.get(name) if len(files) == 1 else None
            for function in (f for file in files for f in file.definitions.functions[f"{name}GetWorkspaceSize"]):
                found[name].append(Definition(function, operator))
        for name, operator in declared.items():
            if operator.is_generated and name not in program.entries:
                found[name].append(Definition(None, operator))
    return {name: list({_text_of(one): one for one in own}.values()) for name, own in found.items()}


def _named(sources: Iterable[Source]) -> set[str]:
    texts = (one for source in sources for one in source.read(_MAY_NAME_KERNELS).values())
    return {name.removesuffix("GetWorkspaceSize") for one in texts for name in re.findall(r"\bacl\w+", one)}


def _probed(sources: Iterable[Source]) -> set[str]:
    """Returns the kernels that torch_npu looks for, and does without if CANN lacks them."""
    texts = (one for source in sources for one in source.read(r"^op_plugin/.*\.cpp$").values())
    return {name for one in texts for name in re.findall(r"DO_COMPATIBILITY\(\s*(aclnn\w+)", one)}


def releases(
    snapshots: Mapping[str, Sequence[Snapshot]],
    witnesses: Mapping[str, Sequence[Source]],
    installed: Sequence[Source],
    derive: Callable[[str, Sequence[Definition]], KernelConstraints | None],
) -> list[Release]:
    """Returns the releases from the oldest to the newest."""
    found: list[Release] = []
    later: set[str] = set()
    operators_by_chip = installed_operators(installed)
    in_old_cann = _named(source for source in installed if not _probed([source]))
    never_shipped = _probed(installed) - in_old_cann
    for name in reversed(list(snapshots)):
        defined = _definitions(snapshots[name], operators_by_chip)
        read = {kernel: own for kernel in sorted(defined) if (own := derive(kernel, defined[kernel]))}
        named = set(defined) | in_old_cann | _named(source for sources in snapshots[name] for source in sources)
        never_shipped -= named
        missing = later - named - _named(witnesses[name]) if name in witnesses else set()
        # Support for the 950 was still being written in 8.5.
        chips = [chip for chip in CHIPS if chip != "950" or not name.startswith("8.")]
        found.insert(0, Release(name, chips, read, sorted(missing)))
        # A generated kernel leaves too few traces to show that it was not there before.
        later |= {kernel for kernel, definitions in defined.items() if any(one.function for one in definitions)}
        print(f"{name}: read {len(read)} of {len(defined)} kernels; {len(missing)} are missing", file=sys.stderr)
    return [release._replace(missing=sorted({*release.missing, *never_shipped})) for release in found]
