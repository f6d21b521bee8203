"""Holds the packages that the user asks for with --with and --with-requirements."""

from msgspec import Struct

# The combination chooses these, whatever the user's files pin.
OF_THE_COMBINATION = ("torch", "torch-npu")


class Line(Struct, frozen=True, kw_only=True):
    """Holds one requirement or constraint."""

    # The name is normalised. It is empty for a URL that does not tell its package.
    name: str
    # This is what uv gets, without the hashes. A URL in it may hold a login.
    text: str
    hashes: tuple[str, ...] = ()
    is_constraint: bool = False
    # This is "file:number: text", or empty for the command line.
    place: str = ""
    # The package is built from this folder of the user's own code.
    folder: str = ""


class Requirements(Struct, frozen=True, kw_only=True):
    lines: tuple[Line, ...] = ()
    # These are the files' options under pip's names, such as ("index-url", URL). A URL may hold a login.
    options: tuple[tuple[str, str], ...] = ()
    # These pins of torch and torch_npu were left out.
    replaced: tuple[str, ...] = ()


class Conflict(Struct, frozen=True, kw_only=True):
    """Tells why requirements cannot be installed together."""

    # This is the package that has the other pin, and how the user asked for it.
    name: str = ""
    asked: str = ""
    place: str = ""
    # It needs the first of these, and the combination has the second. If they are empty, only `detail` tells.
    needs: str = ""
    has: str = ""
    # This version of the package resolves in the combination.
    fitting: str = ""
    detail: str = ""
