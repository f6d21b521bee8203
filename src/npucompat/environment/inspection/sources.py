"""Reads the names in the user's own files, and in the installed packages that use torch_npu."""

import ast
import functools
import importlib.util
import re
import warnings
from collections.abc import Iterable
from pathlib import Path

from npucompat.environment.inspection import packages
from npucompat.environment.inspection.guards import NO_TEST
from npucompat.environment.inspection.names import Exports, Names
from npucompat.environment.inspection.own_files import OwnFiles, shown
from npucompat.environment.inspection.scopes import Binding
from npucompat.model.inspection import Owner, Source

_MOST_BYTES = 2**23
_FAULTS = (OSError, SyntaxError, ValueError, RecursionError, MemoryError)


def names_in(text: str, file: str, exports: Exports) -> Names:
    # Python warns of a bad escape when it parses a string.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return Names(ast.parse(text), file, text.split("\n"), exports)


@functools.lru_cache(maxsize=2**14)
def _alone(text: str, file: str) -> Names:
    """Both sides have mostly the same files."""
    return names_in(text, file, {})


def _text_of(file: Path) -> str:
    if file.stat().st_size > _MOST_BYTES:
        raise ValueError(f"it has more than {_MOST_BYTES // 2**20} MiB")
    return importlib.util.decode_source(file.read_bytes())


def _exported(names: Names) -> dict[str, Binding]:
    return {key: one for key, one in names.variables.items() if one.name or one.test != NO_TEST}


def _imports_from(text: str, exports: Exports) -> bool:
    for module, listed in re.findall(r"^[ \t]*(?:from ([\w.]+) )?import (\([^)]*|.*)", text, re.MULTILINE):
        known, words = exports.get(module.rpartition(".")[2], {}), re.findall(r"\w+|\*", listed)
        if any(word in known or word in exports or (word == "*" and known) for word in words):
            return True
    return False


class Reading:
    def __init__(self) -> None:
        self.sources: list[Source] = []
        self.unread: dict[str, tuple[Owner, str]] = {}

    def _failed(self, label: str, owner: Owner, error: BaseException) -> None:
        reason = f"{error.msg}, line {error.lineno}" if isinstance(error, SyntaxError) else ""
        self.unread[label] = owner, reason or getattr(error, "strerror", "") or str(error)[:100]

    def _read(self, files: Iterable[tuple[Path | str, str, Owner]], package: str = "") -> None:
        """A file that takes an alias or a test from another is read again, once all are known."""
        read, exports = [], dict[str, dict[str, Binding]]()
        for file, label, owner in files:
            try:
                text = _text_of(file) if isinstance(file, Path) else file
                names = _alone(text if "torch" in text else "", label)
            except _FAULTS as error:
                self._failed(label, owner, error)
                continue
            read.append((text, label, owner, names))
            if exported := _exported(names):
                path = Path(label)
                exports.setdefault(path.parent.name if path.stem == "__init__" else path.stem, {}).update(exported)
        # A file of the user's may be named like one of torch's modules.
        exports = {module: exported for module, exported in exports.items() if not module.startswith("torch")}
        for text, label, owner, names in read:
            try:
                names = names_in(text, label, exports) if _imports_from(text, exports) else names
            except _FAULTS as error:
                self._failed(label, owner, error)
            self.sources.append(Source(owner, names.uses, names.computed, names.guarded, package))

    def add_own(self, files: OwnFiles, inline_code: str) -> None:
        own: list[tuple[Path | str, str, Owner]] = [(inline_code, "<string>", Owner.PROGRAM)] if inline_code else []
        own += [(file, shown(file), Owner.PROGRAM) for file in files.reached]
        self._read([*own, *((file, shown(file), Owner.NEARBY) for file in files.nearby)])
        for folder in files.unsearched:
            self.unread[f"{shown(folder)}/"] = Owner.NEARBY, "it could not be searched to its end"

    def add_package(self, installed: packages.Installed) -> None:
        files = packages.files_for_npu(installed)
        self._read(((file, str(file.relative_to(installed.root)), Owner.PACKAGE) for file in files), installed.name)
