"""Reads the symbols and the strings of libraries, without loading them."""

import contextlib
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from npucompat.errors import SetupError

# Of an Elf64_Sym: where its name is, and the section that defines it, or 0.
_SYMBOL = struct.Struct("<I2xH16x")


@contextlib.contextmanager
def _opened(library: Path) -> Iterator[Any]:
    # Slow to import, and seldom needed.
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    try:
        with library.open("rb") as stream:
            yield ELFFile(stream)
    except (ELFError, OSError, ValueError, struct.error) as error:
        raise SetupError(f"Cannot read the symbols of {library}: {error}") from None


def _symbols(library: Path, defined: bool) -> set[str]:
    with _opened(library) as elf:
        if not (table := elf.get_section_by_name(".dynsym")):
            return set()
        # pyelftools takes seconds to walk a large table.
        entries, names = _SYMBOL.iter_unpack(table.data()), elf.get_section(table["sh_link"]).data()
        return {names[at : names.index(0, at)].decode() for at, section in entries if bool(section) == defined}


def constants_of(library: Path) -> bytes:
    """Its read-only data, which has the names that it gives to dlsym."""
    with _opened(library) as elf:
        return b"\0".join(section.data() for section in elf.iter_sections() if section.name.startswith(".rodata"))


def imported_by(libraries: Iterable[Path]) -> set[str]:
    return {name for library in libraries for name in _symbols(library, defined=False)}


def kernels_of(libraries: Iterable[str]) -> set[str]:
    return {name for library in libraries for name in _symbols(Path(library), defined=True) if name.startswith("acl")}
