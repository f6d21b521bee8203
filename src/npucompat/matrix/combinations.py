"""Multiplies one [[combination]] entry out, and fills in what it leaves to the vendor's pairing."""

import hashlib
import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from npucompat.errors import suggestion
from npucompat.matrix import pairings
from npucompat.matrix.model import Combination
from npucompat.matrix.published import Published
from npucompat.matrix.ranges import Range, release_or_range
from npucompat.matrix.tables import Table
from npucompat.matrix.versions import cann_version, package_version, python_version
from npucompat.model.chips import CHIPS, DEFAULT_SOC
from npucompat.model.job import Settings
from npucompat.model.records import Asked

MAX_COMBINATIONS = 1000


def _soc(text: str) -> str:
    name = "ascend" + text.lower().replace(" ", "").removeprefix("ascend")
    for chip in CHIPS:
        if chip.lower() == name:
            return chip
    # The 950 series has many models, which torch_npu treats alike.
    if re.fullmatch(r"ascend950\w{1,12}", name, re.ASCII):
        return "Ascend" + name.removeprefix("ascend").upper()
    raise ValueError(
        f"{text!r} is not a chip that torch_npu knows.{suggestion(text, CHIPS)} Write it as {DEFAULT_SOC!r}."
    )


def _id(text: str) -> str:
    if not re.fullmatch(r"\w[\w.+-]*", text) or len(text.encode()) > 80:
        raise ValueError(f"{text!r} cannot be an id. Use at most 80 bytes of letters, digits and . _ + -")
    return text


def requirement(text: str) -> str:
    try:
        parsed = Requirement(text)
    except InvalidRequirement:
        raise ValueError(f'{text!r} is not a requirement such as "numpy<2". Installer options are not taken.') from None
    if canonicalize_name(parsed.name) in ("torch", "torch-npu"):
        raise ValueError(f"{parsed.name} has a key of its own. Remove it from this list.")
    return str(parsed)


_AXES: dict[str, Callable[[str], object]] = {
    "torch": package_version,
    "torch_npu": release_or_range,
    "cann": cann_version,
    "python": python_version,
    "soc": _soc,
}
_SWITCHES = Settings.__struct_fields__
KEYS = ("id", *_AXES, *_SWITCHES, "packages", "env", "betas")


def _variables(table: Table) -> dict[str, str]:
    env = table.table("env", None, "env")
    for name, value in env.values.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise table.error("env", f"{name!r} cannot be the name of an environment variable.")
        if type(value) is int:
            env.values[name] = str(value)
    return {name: env.text(name) for name in env.values}


def _axes(table: Table) -> dict[str, list[Any]]:
    axes: dict[str, list[Any]] = {key: table.texts(key, read) for key, read in _AXES.items() if key in table.values}
    axes |= {key: table.flags(key) for key in _SWITCHES if key in table.values}
    for key, values in axes.items():
        if not values:
            raise table.error(key, "the list is empty. Give a value, or remove the key.")
    return {key: list(dict.fromkeys(values)) for key, values in axes.items()}


def _id_part(key: str, value: object) -> str:
    if isinstance(value, bool):
        return f"{key}.{'on' if value else 'off'}"
    return {"torch_npu": "npu", "python": "py", "soc": ""}.get(key, key) + str(value).removeprefix("Ascend")


def _combination(chosen: dict[str, Any], name: str, published: Published, **more: Any) -> Combination:
    torch_npu, cann = chosen.get("torch_npu", ""), chosen.get("cann", "")
    python = chosen.get("python") or published.python_for(torch_npu)
    asked = Asked(
        id=name,
        torch=chosen["torch"],
        torch_npu=torch_npu,
        cann=cann,
        python=python,
        soc=chosen.get("soc", DEFAULT_SOC if torch_npu else ""),
        unlisted=pairings.why_unlisted(chosen["torch"], torch_npu, cann, python),
    )
    return Combination(
        asked=asked, settings=Settings(**{key: chosen[key] for key in _SWITCHES if key in chosen}), **more
    )


class Entry:
    """An entry is one [[combination]], with [defaults] filled in."""

    def __init__(self, table: Table, defaults: Table) -> None:
        self.table, self._own = table, _axes(table)
        self._axes = _axes(defaults) | self._own
        if "torch_npu" not in self._axes and "torch" not in self._axes:
            raise table.error("torch_npu", 'this is missing. Add torch_npu = "2.9.0", or torch alone for plain torch.')
        if "torch_npu" not in self._axes and "cann" in self._own:
            raise table.error("cann", "CANN has no use without torch_npu. Add torch_npu, or remove cann.")
        self._packages = tuple((table if "packages" in table.values else defaults).texts("packages", requirement))
        self._env = _variables(defaults) | _variables(table)
        self.name = table.text("id", _id) or defaults.text("id", _id)
        self.betas = table.flag("betas", defaults.flag("betas"))
        self.pythons: list[str] = self._axes.get("python", [""])
        self.ranges = [value for value in self._axes.get("torch_npu", ()) if isinstance(value, Range)]
        self.exact = [value for value in self._axes.get("torch_npu", ()) if isinstance(value, str)]

    def releases_in(self, wanted: Range, published: Published) -> list[str]:
        matching = filter(wanted.admits, published.releases(self.betas))
        return [release for release in matching if any(published.has_wheel(release, one) for one in self.pythons)]

    def _id(self, chosen: dict[str, Any]) -> str:
        # A range counts as a list however few releases it has today, so that a new one changes no id.
        multiplied = [key for key, values in self._axes.items() if values[1:] or isinstance(values[0], Range)]
        shown = multiplied if self.name else ["torch", "torch_npu", "cann", *self._own, *multiplied]
        parts = [_id_part(key, chosen[key]) for key in (*_AXES, *_SWITCHES) if key in shown and key in chosen]
        if not self.name and self.table.values.keys() & {"packages", "env"}:
            parts.append(hashlib.sha256(repr((self._packages, sorted(self._env.items()))).encode()).hexdigest()[:6])
        return "-".join(filter(None, [self.name, *parts]))

    def combinations(self, published: Published) -> Iterator[Combination]:
        axes = self._axes
        if self.ranges:
            releases = {*self.exact, *(one for wanted in self.ranges for one in self.releases_in(wanted, published))}
            axes = axes | {"torch_npu": sorted(releases, key=pairings.release_order)}
        if math.prod(map(len, axes.values())) > MAX_COMBINATIONS:
            raise self.table.error(
                "lists", f"they multiply to more than {MAX_COMBINATIONS} combinations. Shorten them."
            )
        for values in itertools.product(*axes.values()):
            chosen = dict(zip(axes, values, strict=True))
            if torch_npu := chosen.get("torch_npu", ""):
                chosen = {"torch": pairings.torch_for(torch_npu), "cann": pairings.cann_for(torch_npu)} | chosen
            else:
                chosen = {key: chosen[key] for key in ("torch", "python") if key in chosen}
            if not self.ranges or torch_npu in self.exact or published.has_wheel(torch_npu, chosen.get("python", "")):
                yield _combination(chosen, self._id(chosen), published, packages=self._packages, env=self._env)


def from_command_line(
    entry: Mapping[str, object], defaults: Mapping[str, object], published: Published | None = None
) -> Combination:
    """Fills in the defaults that do not contradict the entry. Of a default that is a list, the first value counts."""
    kept = {key: value for key, value in defaults.items() if key not in ("id", "torch", "torch_npu")}
    tables = Table(entry, "the command line", KEYS), Table(kept, "[defaults]", KEYS)
    return next(Entry(*tables).combinations(published or Published()))
