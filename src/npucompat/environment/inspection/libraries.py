"""Resolves the undefined symbols of compiled extensions against a side's torch and torch_npu. None is loaded."""

import ctypes
import functools
import re
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from npucompat.errors import SetupError
from npucompat.hashing import content_digest
from npucompat.model.inspection import Library
from npucompat.symbols import sections, symbols

_OF_TORCH = re.compile(
    r"_Z(?:T[VISTH]|GV|Thn\d+_)?N[KRO]*(?:3c10|2at|5torch|4c10d|6caffe2|6at_npu|7c10_npu|8c10d_npu|9torch_npu|9op_plugin)\d"
    r"|aoti_torch_|lib(?:torch|c10)\w*\.so"
)
# An Elf64_Dyn has a tag and a value. With this tag, the value is the offset of a needed library's name.
_DYNAMIC, _NEEDED = struct.Struct("<qQ"), 1


class Candidate(NamedTuple):
    file: Path
    label: str
    package: str = ""
    place: str = ""


def demangled(symbol: str) -> str:
    """Asks the C++ runtime, without which no torch runs."""
    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.c_char_p
    name = demangle(symbol.encode(), None, None, None) if symbol.startswith("_Z") else None
    return (
        re.sub(r"std::(?:__cxx11::)?basic_string<char, [^>]*>, [^>]*> >", "std::string", name.decode())
        if name
        else symbol
    )


def _needs(file: Path) -> set[str]:
    names = sections(file, ".dynstr")
    starts = (value for tag, value in _DYNAMIC.iter_unpack(sections(file, ".dynamic")) if tag == _NEEDED)
    needed = {names[start : names.index(0, start)].decode(errors="replace") for start in starts}
    # A library loads without its weak symbols.
    return (needed | symbols(file, defined=False, with_weak=False)) - {""}


def _offered_by(files: Iterable[Path]) -> set[str]:
    return {name for file in files for name in (file.name, *symbols(file, defined=True))}


class Libraries:
    def __init__(self, import_path: list[str]) -> None:
        homes = (
            next(filter(Path.is_dir, (Path(one, name) for one in import_path)), None) for name in ("torch", "torch_npu")
        )
        self._of_torch = [file for home in homes if home for file in (*home.glob("lib/*.so*"), *home.glob("_C*.so"))]
        self.unread: list[str] = []

    @functools.cached_property
    def _offered(self) -> set[str]:
        return _offered_by(self._readable(Candidate(file, file.name) for file in self._of_torch))

    def _readable(self, candidates: Iterable[Candidate]) -> dict[Path, set[str]]:
        needs = {}
        for one in candidates:
            try:
                needs[one.file] = _needs(one.file)
            except (SetupError, ValueError, struct.error):
                self.unread.append(one.label)
        return needs

    def has_cxx11_abi(self) -> bool | None:
        """The two ABIs of libstdc++ give std::string, and each function that takes one, different names."""
        c10 = self._readable(Candidate(file, file.name) for file in self._of_torch if file.name == "libc10.so")
        return any("__cxx11" in name for name in _offered_by(c10)) if c10 else None

    def resolve(self, candidates: list[Candidate]) -> Iterator[Library]:
        """The candidates belong together, so each may define what another needs."""
        needs = self._readable(candidates)
        extensions = [one for one in candidates if any(map(_OF_TORCH.match, needs.get(one.file, ())))]
        beside = _offered_by(needs) if extensions else set()
        for one in extensions:
            found = needs[one.file] & self._offered
            lacking = needs[one.file] - found - beside
            yield Library(
                path=one.label,
                package=one.package,
                place=one.place,
                digest="" if one.package else content_digest(one.file),
                found=frozenset(found),
                lacking={name: demangled(name) for name in sorted(lacking)},
                lacking_of_torch=frozenset(filter(_OF_TORCH.match, lacking)),
                uses_cpp=any(name.startswith("_Z") and _OF_TORCH.match(name) for name in needs[one.file]),
            )
