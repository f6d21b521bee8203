"""Tells which torch, CANN and Python the vendor pairs with each torch_npu."""

import functools
from pathlib import Path

import msgspec
from packaging.version import Version


class Line(msgspec.Struct, frozen=True):
    name: str
    cann: str
    newest_python: str = ""
    torch_npu: tuple[str, ...] = ()
    inferred: tuple[str, ...] = ()


class _Table(msgspec.Struct):
    python: dict[str, list[str]]
    newest_python: dict[str, str]
    line: list[Line]


@functools.cache
def _table() -> _Table:
    return msgspec.toml.decode(Path(__file__).with_suffix(".toml").read_bytes(), type=_Table)


@functools.cache
def lines() -> dict[str, Line]:
    return {version: line for line in _table().line for version in (*line.torch_npu, *line.inferred)}


def torch_for(torch_npu: str) -> str:
    return Version(torch_npu).base_version


def _nearest_line(torch_npu: str) -> Line:
    """A release that the table lacks gets the line of the closest stable release before it."""
    if torch_npu in lines():
        return lines()[torch_npu]
    stable = sorted((version for version in lines() if not is_preview(version)), key=Version)
    version = Version(torch_npu)
    limit = Version(version.base_version) if version.is_prerelease else version
    return lines()[next((known for known in reversed(stable) if Version(known) <= limit), stable[0])]


def cann_for(torch_npu: str) -> str:
    return _nearest_line(torch_npu).cann


def newest_python(torch_npu: str) -> str:
    up_to_own = _table().line[_table().line.index(_nearest_line(torch_npu)) :]
    return _table().newest_python.get(torch_npu) or next(line.newest_python for line in up_to_own if line.newest_python)


def torch_npu_for(torch: str) -> list[str]:
    return sorted((v for v in lines() if torch_for(v) == torch and not is_preview(v)), key=release_order)


def is_preview(torch_npu: str) -> bool:
    line = lines().get(torch_npu)
    # A line such as 6.0.rc3 is a full release, as CANN's RCs are.
    return Version(torch_npu).is_prerelease or bool(line and "b" in line.name)


def release_order(torch_npu: str) -> tuple[Version, Version, Version]:
    """Sorts by torch, then by vendor line: a beta of the next line can have a lower .postN than a fix to this one."""
    return Version(torch_for(torch_npu)), Version(_nearest_line(torch_npu).name), Version(torch_npu)


def why_unlisted(torch: str, torch_npu: str, cann: str, python: str) -> str:
    """Returns why the vendor does not list this combination. It is empty if the vendor does."""
    if not torch_npu:
        return ""
    line, reasons = lines().get(torch_npu), []
    if line is None or torch_npu in line.inferred:
        reasons.append(f"the vendor publishes no pairing for torch_npu {torch_npu}")
    elif cann and cann != line.cann:
        reasons.append(f"the vendor pairs torch_npu {torch_npu} with CANN {line.cann}")
    if torch != torch_for(torch_npu):
        reasons.append(f"torch_npu {torch_npu} is built for torch {torch_for(torch_npu)}")
    pythons = _table().python.get(torch_for(torch_npu))
    if pythons and ".".join(python.split(".")[:2]) not in pythons:
        reasons.append(f"the vendor lists Python {pythons[0]} to {pythons[-1]}")
    return "; ".join(reasons)
