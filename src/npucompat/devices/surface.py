"""Lists torch_npu's public functions and operator schemas, so that two versions can be compared."""

import contextlib
import inspect
import pkgutil
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch_npu

from npucompat import torch_internals
from npucompat.model.records import Api

_MODULES = ("torch_npu", "torch_npu.npu", "torch_npu.npu.amp", "torch_npu.optim", "torch_npu.profiler")
_ADDRESS = re.compile(r" at 0x[0-9a-f]+| from '[^']*'")
_ATB_SCHEMA = re.compile(rb"\0(_?npu_[\w.]+)(\([ -~]*\) ?-> ?[ -~]+)")


def _atb() -> Api:
    """Lists ATB's operators. Their schemas are registered only beside NNAL, so they are read from the wheel's library.

    A compiler may have cut some of them into pieces. Those operators are known by their names alone.
    """
    homes = {"torch_npu": torch_npu, "torch_npu.atb": getattr(torch_npu, "atb", None)}
    paths = {
        name: f"{path}.{name}"
        for path, home in homes.items()
        for name, member in getattr(home, "__dict__", {}).items()
        if callable(member) and "atb" in str(getattr(member, "__module__", "")).split(".")
    }
    libraries = Path(torch_npu.__file__).parent.glob("lib/libop_plugin_atb.so")
    found = (map(bytes.decode, pair) for library in libraries for pair in _ATB_SCHEMA.findall(library.read_bytes()))
    schemas = {f"atb::{name}": f"atb::{name}{rest}" for name, rest in found if name.partition(".")[0] in paths}
    return Api(dict.fromkeys(paths.values(), "(...)"), schemas)


def _signature(member: Any) -> str:
    try:
        parameters = inspect.signature(member).parameters.values()
    except (TypeError, ValueError):
        return "(...)"
    # Annotations are respelt between releases without any effect on callers.
    bare = inspect.Signature([parameter.replace(annotation=inspect.Parameter.empty) for parameter in parameters])
    return _ADDRESS.sub("", str(bare))


def _public_members(module: Any) -> Iterator[tuple[str, Any]]:
    """Yields the public names, also those that are loaded on first use and so are not in the module's dictionary."""
    # A submodule is no function, and may take seconds to load.
    modules = {one.name for one in pkgutil.iter_modules(getattr(module, "__path__", ()))}
    for name in sorted({*dir(module), *getattr(module, "__all__", ())}):
        if not name.startswith("_"):
            with contextlib.suppress(AttributeError, ImportError):
                yield name, vars(module).get(name) if name in modules else getattr(module, name)


def describe_surface() -> Api:
    functions, others = {}, []
    for path in _MODULES:
        module: Any = torch_npu
        for name in path.split(".")[1:]:
            module = getattr(module, name, None)
        # A module that this release lacks is None, which has no public member.
        for name, member in _public_members(module):
            origin = str(getattr(member, "__module__", ""))
            if callable(member) and (origin.startswith("torch_npu") or "npu" in name):
                functions[f"{path}.{name}"] = _signature(member)
            else:
                others.append(f"{path}.{name}")
    schemas = {
        ".".join(filter(None, (schema.name, schema.overload_name))): str(schema)
        for schema in torch_internals.all_schemas()
        if schema.name.startswith("npu::")
    }
    atb = _atb()
    functions, schemas = (dict(sorted(one.items())) for one in (atb.functions | functions, atb.schemas | schemas))
    return Api(functions, schemas, tuple(others))
