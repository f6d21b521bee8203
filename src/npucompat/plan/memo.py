"""Keeps on disk what is the same for each release of torch_npu: an operator's cases, and what the CPU says of them.

A file's path stands for all that its facts depend on. A file that is missing, damaged or too old holds nothing.
"""

import contextlib
import copyreg
import hashlib
import io
import pickle
from collections.abc import Hashable
from pathlib import Path
from typing import Any

from npucompat.suite import catalogue
from npucompat.suite.cases import Operator, Sample

_CHECKSUM_SIZE = hashlib.sha256().digest_size


def _operator_named(name: str) -> Operator:
    return catalogue.built_in()[name]


def _by_name(operator: Operator) -> tuple[Any, ...]:
    if operator is not catalogue.built_in().get(operator.name):
        raise pickle.PicklingError(f"{operator.name} is not the catalogue's")
    return _operator_named, (operator.name,)


def _with_derived_facts(sample: Sample) -> tuple[Any, ...]:
    return *sample.__reduce__(), sample.__dict__


def _checksum(file: Path, content: memoryview) -> bytes:
    """It covers the file's name too, so that a file counts only where it was written."""
    checksum = hashlib.sha256(f"{file.parent.name}/{file.name}".encode())
    checksum.update(content)
    return checksum.digest()


def _read(file: Path, since: float) -> dict[Hashable, Any]:
    # Unpickling may raise anything, as under another version of a library.
    with contextlib.suppress(Exception):
        content = memoryview(file.read_bytes() if file.stat().st_mtime >= since else b"")
        if content[:_CHECKSUM_SIZE] == _checksum(file, content[_CHECKSUM_SIZE:]):
            return dict(pickle.loads(content[_CHECKSUM_SIZE:]))
    return {}


class Memo:
    """A memo without a file keeps nothing. A file that was written before the time `since` is not read."""

    def __init__(self, file: Path | None = None, since: float = 0.0) -> None:
        self.file, self._is_changed = file, False
        self._facts = _read(file, since) if file else {}

    def get(self, key: Hashable) -> Any:
        return self._facts.get(key)

    def put(self, key: Hashable, fact: object) -> None:
        if self.file:
            self._facts[key], self._is_changed = fact, True

    def save(self) -> None:
        """A write that fails or is cut short leaves a file whose checksum does not fit, and costs only time."""
        if self.file and self._is_changed:
            pickler = pickle.Pickler(stream := io.BytesIO(), 5)
            pickler.dispatch_table = copyreg.dispatch_table | {Operator: _by_name, Sample: _with_derived_facts}
            with contextlib.suppress(OSError, pickle.PicklingError):
                pickler.dump(self._facts)
                self.file.parent.mkdir(parents=True, exist_ok=True)
                self.file.write_bytes(_checksum(self.file, stream.getbuffer()) + stream.getbuffer())


NO_MEMO = Memo()
