"""Reads the symbols and the strings of libraries, without loading them."""

import struct
from collections.abc import Iterable
from pathlib import Path

from npucompat.errors import SetupError

# This reads three fields of an Elf64_Sym: the offset of its name, its binding, and the section that defines it, or 0.
_SYMBOL = struct.Struct("<IBxH16x")
_WEAK = 2


def sections(library: Path, prefix: str) -> bytes:
    """Returns the data of the sections whose names begin with `prefix`."""
    # pyelftools is slow to import, and seldom needed.
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    try:
        with library.open("rb") as stream:
            return b"\0".join(one.data() for one in ELFFile(stream).iter_sections() if one.name.startswith(prefix))
    except (ELFError, OSError, ValueError, struct.error) as error:
        raise SetupError(f"Cannot read the symbols of {library}: {error}") from None


def symbols(library: Path, defined: bool, with_weak: bool = True) -> set[str]:
    """pyelftools would take seconds to walk a large table."""
    entries, names = _SYMBOL.iter_unpack(sections(library, ".dynsym")), sections(library, ".dynstr")
    return {
        names[start : names.index(0, start)].decode(errors="replace")
        for start, info, section in entries
        if bool(section) == defined and (with_weak or info >> 4 != _WEAK)
    }


def kernels_of(libraries: Iterable[str]) -> set[str]:
    return {name for library in libraries for name in symbols(Path(library), defined=True) if name.startswith("acl")}
