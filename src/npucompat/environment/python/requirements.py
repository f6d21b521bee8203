"""Reads --with and --with-requirements.

uv cannot leave out the user's own pins of torch, or tell the line of a requirement. So the files are split into lines
here, and uv gets all other lines as they are.
"""

import codecs
import os
import re
import shlex
import tempfile
import urllib.parse
import urllib.request
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from npucompat.environment.indexes import settings
from npucompat.environment.python.recipe import summary
from npucompat.errors import InputError
from npucompat.model.privacy import for_publishing
from npucompat.model.requirements import OF_THE_COMBINATION, Line, Requirements

_MOST_BYTES = 2**22
_OPTION = re.compile(r"(--[a-z-]+|-[a-z])[\s=]*(.*)")
_LONG_NAMES = {"-r": "requirement", "-c": "constraint", "-e": "editable", "-i": "index-url", "-f": "find-links"}
_WITH_VALUE = ("index-url", "extra-index-url", "find-links", "trusted-host", "no-binary", "only-binary")
_SWITCHES = ("no-index", "pre")
# uv prefers wheels anyway. It checks each hash that is given, and the combination's own packages have none.
_WITHOUT_EFFECT = ("prefer-binary", "require-hashes", "use-feature")
_ARCHIVES = (".whl", ".tar.gz", ".zip")
_LOCATION = re.compile(r"(?P<where>.+?)(?P<extras>\[[\w\s,.-]*\])?(?:(?:\s+;|;\s)(?P<marker>.*))?")


def _text_of(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            content = stream.read(_MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from None
    if len(content) > _MOST_BYTES:
        raise InputError(f"{file} has more than {_MOST_BYTES // 2**20} MiB, so it is no list of requirements.")
    # PowerShell's `pip freeze >` writes UTF-16. In any other encoding, only the comments are not ASCII.
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")


def _toml_of(file: Path) -> dict[str, Any]:
    try:
        return msgspec.toml.decode(_text_of(file), type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{file} is not valid TOML: {error}") from None


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Joins the continued lines, and drops the comments. Each line comes with the number of its first part."""
    first, parts = 0, list[str]()
    for number, line in enumerate([*text.splitlines(), ""], 1):
        line = re.sub(r"(^|\s)#.*", "", line).strip()
        first = first if parts else number
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if whole := " ".join(parts).strip():
                yield first, whole
            parts = []


def _name_of_project(folder: Path) -> str:
    file = folder / "pyproject.toml"
    if file.is_file() and (name := _toml_of(file).get("project", {}).get("name")):
        return str(name)
    # Only the project's build backend can tell.
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as listing:
        print(folder.as_uri(), file=listing, flush=True)
        code, output = settings.run_uv("pip", "compile", "--no-deps", "--format", "pylock.toml", listing.name)
    if code or not (found := re.search(r'^name = "(.+)"', output, re.MULTILINE)):
        raise ValueError(f"{folder} cannot be installed: {summary(output)}")
    return found[1]


def _located(text: str) -> tuple[str, str]:
    """Returns the name and the text of a requirement that is a folder, a file or a URL."""
    parts = _LOCATION.fullmatch(text)
    assert parts
    where, name = parts["where"], ""
    if "://" not in where:
        path = Path(where.removeprefix("file:")).expanduser().resolve()
        if not path.exists():
            raise ValueError(f'{text!r} is no requirement such as "numpy<2", and no file or folder.')
        where, name = path.as_uri(), _name_of_project(path) if path.is_dir() else ""
    if found := re.search(r"[#&]egg=([\w.-]+)|/([\w.]+)-[^/]*\.whl(?:$|[?#])", where):
        name = name or found[1] or found[2]
    extras, marker = parts["extras"] or "", f" ; {parts['marker']}" if parts["marker"] else ""
    return name, f"{name}{extras} @ {where}{marker}" if name else text


def _line(text: str, place: str, is_constraint: bool) -> Line:
    text, *options = re.split(r"\s+(?=--[a-z])", text)
    if unknown := [option for option in options if not option.startswith("--hash")]:
        raise ValueError(f"{re.split('[ =]', unknown[0])[0]} is not taken after a requirement.")
    try:
        name, text = _located(text) if text.endswith(_ARCHIVES) and "@" not in text else (Requirement(text).name, text)
    except InvalidRequirement:
        name, text = _located(text)
    url = urllib.parse.urlsplit(name and (Requirement(text).url or ""))
    path = urllib.request.url2pathname(url.path) if url.scheme == "file" else ""
    return Line(
        name=canonicalize_name(name),
        text=text,
        hashes=tuple(options),
        is_constraint=is_constraint,
        place=place and for_publishing(f"{place}: {name if url.netloc or path else text}"),
        folder=path if path and Path(path).is_dir() else "",
    )


class _Reader:
    def __init__(self) -> None:
        self.lines: list[Line] = []
        self.options: list[tuple[str, str]] = []
        self._seen: set[tuple[Path, bool]] = set()

    def read_file(self, file: Path, is_constraint: bool = False) -> None:
        if (key := (file.resolve(), is_constraint)) in self._seen:
            return
        self._seen.add(key)
        if file.suffix.lower() == ".toml":
            self._read_project(file)
            return
        for number, text in _logical_lines(_text_of(file)):
            expanded = re.sub(r"\$\{(\w+)\}", lambda found: os.environ.get(found[1], found[0]), text)
            self.read_line(expanded, f"{os.path.relpath(file)}:{number}", file.parent, is_constraint)

    def read_line(self, text: str, place: str = "", folder: Path = Path(), is_constraint: bool = False) -> None:
        try:
            if option := _OPTION.fullmatch(text):
                name = _LONG_NAMES.get(option[1], option[1].removeprefix("--"))
                self._read_option(name, option[2], place, folder, is_constraint)
            else:
                self.lines.append(_line(text, place, is_constraint))
        except ValueError as error:
            raise InputError(f"{place or '--with'}: {for_publishing(str(error))}") from None

    def _read_option(self, name: str, rest: str, place: str, folder: Path, is_constraint: bool) -> None:
        if name == "editable" and rest:
            # It is installed as a copy, so that no side builds its extensions into the user's folder.
            self.lines.append(_line(rest.strip("'\""), place, is_constraint))
            return
        if not place:
            raise ValueError("Installer options are not taken. Put them into a file for --with-requirements.")
        words = shlex.split(rest)
        if name in (*_WITH_VALUE, "requirement", "constraint", "editable", "use-feature") and not words:
            raise ValueError(f"--{name} needs a value.")
        if name in ("requirement", "constraint"):
            if "://" in words[0]:
                raise ValueError(f"--{name} takes a file, and no URL. Download it first.")
            self.read_file(folder / words.pop(0), is_constraint=name == "constraint")
        elif name == "find-links" and "://" not in words[0]:
            beside = folder / (where := Path(words.pop(0)).expanduser())
            self.options.append((name, str((beside if beside.exists() else where).resolve())))
        elif name in _WITH_VALUE:
            self.options.append((name, words.pop(0)))
        elif name in _SWITCHES:
            self.options.append((name, "true"))
        elif name not in _WITHOUT_EFFECT:
            raise ValueError(f"--{name} is not an option of a requirements file.")
        if words and name != "use-feature":
            self.read_line(shlex.join(words), place, folder, is_constraint)

    def _read_project(self, file: Path) -> None:
        content = _toml_of(file)
        project, tools = content.get("project", {}), content.get("tool", {})
        listed, place = project.get("dependencies", []), os.path.relpath(file)
        if not isinstance(listed, list) or not all(isinstance(text, str) for text in listed):
            raise InputError(f"{place}: `dependencies` must be a list of texts.")
        is_dynamic = "dependencies" in project.get("dynamic", ()) if project else "poetry" in tools
        files = tools.get("setuptools", {}).get("dynamic", {}).get("dependencies", {}).get("file")
        has_sources = set(map(canonicalize_name, tools.get("uv", {}).get("sources", ()))) - set(OF_THE_COMBINATION)
        if is_dynamic and files:
            for name in [files] if isinstance(files, str) else files:
                self.read_file(file.parent / name)
        elif is_dynamic or has_sources or (not project and file.with_name("setup.py").is_file()):
            # uv finds these dependencies, or where they come from, as it installs the project itself.
            self.read_line(str(file.parent.resolve()), f"{place}:1")
        else:
            lines = _text_of(file).splitlines()
            start = next((index for index, line in enumerate(lines) if re.match(r"\s*dependencies\s*=", line)), 0)
            for text in listed:
                quoted = re.compile(rf"""["']{re.escape(text.partition(";")[0])}["';]""")
                index = next((index for index in range(start, len(lines)) if quoted.search(lines[index])), start)
                self.read_line(text.strip(), f"{place}:{index + 1}")


def read_requirements(packages: Sequence[str], files: Sequence[Path]) -> Requirements:
    reader = _Reader()
    for text in packages:
        reader.read_line(text.strip() or "''")
    if own := [line.name for line in reader.lines if line.name in OF_THE_COMBINATION]:
        raise InputError(f"--with: the combination chooses {own[0]}. Name another combination instead.")
    for file in files:
        reader.read_file(file)
    return Requirements(
        lines=tuple(line for line in reader.lines if line.name not in OF_THE_COMBINATION),
        options=tuple(reader.options),
        replaced=tuple(dict.fromkeys(line.name for line in reader.lines if line.name in OF_THE_COMBINATION)),
    )
