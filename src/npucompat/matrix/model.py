"""Holds what matrix.toml says, once it is read."""

import functools
import re
import sys
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec import Struct

from npucompat.errors import InputError, suggestion
from npucompat.model.facts import Check, DeviceName, Failure
from npucompat.model.job import Extras, Settings
from npucompat.model.privacy import Redactor
from npucompat.model.records import Asked, CellKey
from npucompat.model.requirements import Requirements

CPU_INDEX = "https://download.pytorch.org/whl/cpu"


class Combination(Struct, frozen=True, kw_only=True):
    asked: Asked
    packages: tuple[str, ...] = ()
    # These come from the command line, beside the matrix's `packages`.
    requirements: Requirements = Requirements()
    env: dict[str, str] = {}
    settings: Settings = Settings()
    # This combination is the running environment.
    current: bool = False

    @property
    def device(self) -> DeviceName:
        assert self.asked.device, "only `Pipeline.resolve` chooses the device"
        return self.asked.device

    @property
    def id(self) -> str:
        return self.asked.id

    def say(self, text: str) -> None:
        """Tells the user how the work on this combination is going."""
        # One write keeps the line whole while another thread installs.
        sys.stderr.write(f"{self.id}: {Redactor(self.env).without_secrets(text)}\n")


class Expansion(Struct, frozen=True):
    """Tells what one range of torch_npu releases became."""

    range: str
    releases: tuple[str, ...]
    combinations: tuple[str, ...]
    # If the index did not answer, this is the day of the remembered list that was used.
    remembered_on: str = ""


class CannSource(Struct, frozen=True, kw_only=True):
    """Tells where one CANN version is, or how to install it."""

    path: Path | None = None
    # The installers are paths or URLs, in the order in which they run. None stands for the vendor's.
    installers: tuple[str, ...] | None = None
    # The keys are file names.
    sha256: dict[str, str] = {}


@functools.cache
def _case_pattern(text: str) -> re.Pattern[str]:
    """Only `*` is a wildcard, since the ids of tests hold brackets. A backslash before it makes it a plain star."""
    parts = (part.replace("\\*", "*") for part in re.split(r"(?<!\\)\*+", text))
    return re.compile(".*".join(map(re.escape, parts)), re.DOTALL)


class Remark(Struct, frozen=True, kw_only=True):
    """A remark is a note or an accepted regression. Its fields choose cases, and an empty field matches all."""

    text: str
    op: str
    variant: str = ""
    dtype: str = ""
    # This is a combination's id or its torch_npu version.
    combination: str = ""
    case: str = ""
    link: str = ""
    failure: Failure = Check.NONE

    def covers(self, asked: Asked) -> bool:
        return self.combination in ("", asked.id, asked.torch_npu)

    def matches(self, cell: CellKey, case_id: str) -> bool:
        op, variant, dtype = cell
        return (
            fnmatchcase(op, self.op)
            and self.variant in ("", variant)
            and self.dtype in ("", dtype)
            and (not self.case or bool(_case_pattern(self.case).fullmatch(case_id)))
        )


class Matrix(Struct, frozen=True, kw_only=True):
    path: Path | None = None
    combinations: tuple[Combination, ...] = ()
    ranges: tuple[Expansion, ...] = ()
    # The [defaults] table also serves combinations that are named on the command line.
    defaults: dict[str, object] = {}
    cann: dict[str, CannSource] = {}
    # This is empty if the CPU index is switched off.
    cpu_index: str = CPU_INDEX
    accept_cann_licence: bool = False
    extras: Extras = Extras()
    timeout: float = 120.0
    notes: tuple[Remark, ...] = ()
    accepted: tuple[Remark, ...] = ()

    def with_id(self, name: str) -> Combination | None:
        return next((entry for entry in self.combinations if entry.id.casefold() == name.casefold()), None)

    def named(self, name: str) -> list[Combination]:
        """Finds combinations by id, or else by torch_npu version."""
        if by_id := self.with_id(name):
            return [by_id]
        found = [entry for entry in self.combinations if entry.asked.torch_npu == name]
        if not found:
            hint = suggestion(name, [entry.id for entry in self.combinations]) or " `npucompat list` shows the ids."
            raise InputError(f"{self.path} has no combination {name!r}.{hint}")
        return found
