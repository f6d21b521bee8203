"""What `check` learns of one side without running the program: its packages, its names and its libraries."""

from msgspec import Struct

from npucompat.model.facts import Text
from npucompat.model.requirements import Conflict


class Call(Struct, frozen=True):
    """Tells how a name is called."""

    positional: int
    keywords: tuple[str, ...]
    # The call has `*args` or `**kwargs`, which may bring what seems to be missing.
    is_open: bool = False


class Query(Struct, frozen=True):
    """Asks whether a dotted name exists, and whether a call fits it."""

    name: str
    call: Call | None = None


class State(Text):
    PRESENT = "present"
    MISSING = "missing"
    # Looking for it raised another error, crashed or hung.
    UNKNOWN = "unknown"


class Reply(Struct, frozen=True):
    state: State
    # This is the first part of the name that is missing, or else the error, or else why the call does not fit.
    detail: str = ""
    # This is None if the parameters cannot be read, as for most functions that are written in C++.
    fits: bool | None = None
    # These are the parameters that can be given by position, if there is only one signature.
    positional: tuple[str, ...] = ()
    # Another module has a member of the missing name.
    namesake: str = ""


class Request(Struct, frozen=True):
    """Tells the runner what to look up, and which modules to import."""

    queries: list[Query]
    modules: list[str]
    # One lookup or import may take this many seconds.
    timeout: float


class Owner(Text):
    # The command can reach this file.
    PROGRAM = "program"
    # It lies in the user's folder, and nothing that the command runs imports it.
    NEARBY = "nearby"
    PACKAGE = "package"


class Condition(Struct, frozen=True):
    """A line is reached only if this name exists, or only if it does not. With None, it depends on more."""

    name: str
    exists: bool | None


class Use(Struct, frozen=True, kw_only=True):
    """One line uses one name of torch or torch_npu."""

    query: Query
    # This is "file:number: text".
    place: str
    conditions: tuple[Condition, ...] = ()
    # A `try` around it catches the error of a name that is missing, or that of a call that does not fit.
    may_be_missing: bool = False
    may_not_fit: bool = False
    # The line assigns to the name.
    is_patch: bool = False
    # Only a `from ... import *` suggests that it is torch's.
    is_guess: bool = False


class Source(Struct, frozen=True):
    """Holds what was read in one Python file."""

    owner: Owner
    uses: list[Use]
    # On these lines, a name is computed when the program runs.
    computed: list[str]
    # This counts the uses that a version test guards.
    guarded: int = 0
    package: str = ""


class Package(Struct, frozen=True):
    version: str
    # This has the versions that it allows of each package that it needs.
    needs: dict[str, str]


class Imported(Struct, frozen=True):
    package: str
    place: str
    reply: Reply


class Library(Struct, frozen=True, kw_only=True):
    """Describes a compiled library that is built against torch."""

    path: str
    # This is empty for the user's own.
    package: str
    place: str
    digest: str
    # These are the symbols and the libraries that it needs, by whether torch, torch_npu or a neighbour has them.
    found: frozenset[str]
    # Each of these comes with its demangled name.
    lacking: dict[str, str]
    # These of the lacking ones are torch's by their names.
    lacking_of_torch: frozenset[str]
    uses_cpp: bool


class Inspection(Struct, frozen=True, kw_only=True):
    # The requirements could not be installed. The rest was then learnt from torch and torch_npu alone.
    install_failed: bool = False
    conflicts: list[Conflict] = []
    replaced_pins: tuple[str, ...] = ()
    # These are empty if not even torch could be installed.
    import_path: list[str] = []
    packages: dict[str, Package] = {}
    # The keys are modules.
    imports: dict[str, Imported] = {}
    # The running environment lacks these requirements.
    absent: list[str] = []
    sources: list[Source] = []
    # This has why each of these files could not be read, and whose it is.
    unread: dict[str, tuple[Owner, str]] = {}
    replies: dict[Query, Reply] = {}
    # This tells why no name could be looked up.
    lookup_error: str = ""
    libraries: list[Library] = []
    unread_libraries: list[str] = []
    has_cxx11_abi: bool | None = None
