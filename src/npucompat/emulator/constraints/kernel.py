"""Applies the constraints of one kernel to a call, and words the refusal.

A constraint refuses a call that meets all its conditions. A list of tensors is judged by its first member.

    self=f64,i16     self has one of these dtypes
    self^f32,f16     self has a dtype other than these
    self!=out        their dtypes differ
    self.rank>8      self has more dimensions
    self.format=29   self is stored in one of these formats
    filled           no tensor is empty, placeholders aside
    always           any call

The line `narrows self f64 f32` refuses nothing. It says that the kernel casts a float64 self to float32.
"""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

_CONDITION = re.compile(r"(\w+)(=|\^|!=|\.rank>|\.format=)(.*)")
_FORMATS = {3: "NC1HWC0", 4: "FRACTAL_Z", 29: "FRACTAL_NZ", 32: "NDC1HWC0", 33: "FRACTAL_Z_3D"}
# This gives the dtype of each parameter, or None for a null pointer.
_Dtypes = Mapping[str, str | None]


class Head(NamedTuple):
    """What the table says before its first kernel."""

    # The keys are the table's short names.
    dtypes: Mapping[str, str]
    # These parameters are empty in ordinary calls, which are checked all the same.
    placeholders: frozenset[str]

    @classmethod
    def of(cls, text: str) -> "Head":
        placeholders = text.partition("\nplaceholders ")[2].partition("\n")[0]
        return cls(dict(re.findall(r"(\w+)=(\w+)", text)), frozenset(placeholders.split()))


class Cast(NamedTuple):
    """The kernel casts its argument at `position` to a dtype that loses values, if it has the dtype `wide`."""

    position: int
    name: str
    wide: str
    narrow: str


class _DtypeConstraint(NamedTuple):
    among: dict[str, set[str]]
    differing: tuple[str, ...]
    needs_filled: bool

    @property
    def names(self) -> tuple[str, ...]:
        return self.differing or tuple(self.among)

    def matches(self, dtypes: _Dtypes) -> bool:
        if self.differing:
            first, second = (dtypes[name] for name in self.differing)
            return first is not None and second is not None and first != second
        return all(dtypes[name] in refused for name, refused in self.among.items())


class KernelConstraints:
    def __init__(self, parameters: Sequence[str], lines: Sequence[str], head: Head) -> None:
        self._parameters, self._dtypes, self._placeholders = parameters, head.dtypes, head.placeholders
        self.casts: list[Cast] = []
        self._on_dtypes: list[_DtypeConstraint] = []
        self._on_ranks: list[tuple[str, int, bool]] = []
        self._on_formats: list[tuple[str, set[int], bool]] = []
        for line in lines:
            match line.split():
                case "narrows", name, wide, narrow:
                    self.casts.append(Cast(parameters.index(name), name, self._dtypes[wide], self._dtypes[narrow]))
                case conditions:
                    self._add(conditions)
        self._on_dtypes.sort(key=lambda one: len(one.names))
        self._dtype_refusal = cache(self._find_dtype_refusal)

    def _add(self, conditions: Sequence[str]) -> None:
        needs_filled = "filled" in conditions
        among: dict[str, set[str]] = {}
        differing: tuple[str, ...] = ()
        for name, relation, rest in (found.groups() for found in map(_CONDITION.fullmatch, conditions) if found):
            if relation == ".rank>":
                return self._on_ranks.append((name, int(rest), needs_filled))
            if relation == ".format=":
                return self._on_formats.append((name, set(map(int, rest.split(","))), needs_filled))
            if relation == "!=":
                differing = (name, rest)
            else:
                listed = {self._dtypes[short] for short in rest.split(",") if short}
                among[name] = listed if relation == "=" else set(self._dtypes.values()) - listed
        return self._on_dtypes.append(_DtypeConstraint(among, differing, needs_filled))

    def casts_of(self, arguments: Sequence[Any]) -> list[Cast]:
        if len(arguments) != len(self._parameters):
            return []
        return [cast for cast in self.casts if getattr(arguments[cast.position], "dtype", "") == cast.wide]

    def refusal(self, arguments: Sequence[Any]) -> str:
        if len(arguments) != len(self._parameters):
            return ""
        given, is_filled = {}, True
        for name, argument in zip(self._parameters, arguments, strict=True):
            # Some releases of torch_npu pass an empty list for an optional one that is not given.
            is_list = type(argument) is tuple and (argument or not name.endswith("Optional"))
            items = argument if is_list else (None if type(argument) is tuple else argument,)
            for item in items:
                if 0 in getattr(item, "shape", ()) and name not in self._placeholders:
                    is_filled = False
            if name != "_":
                if items is argument and (not items or items[0] is None):
                    return ""
                given[name] = items[0]
        reason = self._dtype_refusal(is_filled, *[getattr(one, "dtype", one) for one in given.values()])
        if reason is None:
            return ""
        if reason:
            return reason
        for name, most, needs_filled in self._on_ranks:
            if (rank := len(getattr(given[name], "shape", ()))) > most and (is_filled or not needs_filled):
                return f"{name} has {rank} dimensions; it takes at most {most}"
        for name, refused, needs_filled in self._on_formats:
            if (number := getattr(given[name], "format", -1)) in refused and (is_filled or not needs_filled):
                return f"{name} is stored as {_FORMATS[number]}; it takes a base format such as ND"
        return ""

    def _find_dtype_refusal(self, is_filled: bool, *given: str | None) -> str | None:
        """Returns None for a dtype that the table does not have. No constraint is known for such a call."""
        if not set(given) <= {*self._dtypes.values(), None}:
            return None
        dtypes = dict(zip((name for name in self._parameters if name != "_"), given, strict=True))
        broken = (one for one in self._on_dtypes if one.matches(dtypes) and (is_filled or not one.needs_filled))
        return next((self._sentence(one, dtypes) for one in broken), "")

    def _sentence(self, broken: _DtypeConstraint, dtypes: _Dtypes) -> str:
        if not broken.names:
            return "this chip does not have this kernel"
        *others, name = broken.names
        if broken.differing:
            return f"{name} is {dtypes[name]}; it takes the dtype of {others[0]}, {dtypes[others[0]]}"
        related = [one for one in self._on_dtypes if name in one.names and set(one.names) <= set(broken.names)]
        taken = [d for d in self._dtypes.values() if not any(one.matches({**dtypes, name: d}) for one in related)]
        setting = "with " + " and ".join(f"{other} in {dtypes[other]}" for other in others) + " " if others else ""
        return f"{name} is {dtypes[name]}; {setting}it takes {', '.join(taken) or 'no dtype that torch has'}"
