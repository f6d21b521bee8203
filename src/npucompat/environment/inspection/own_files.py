"""Finds the user's own Python files and libraries, and tells which of the files the command can reach."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

# A folder with more is no project, but perhaps a home folder or one of data.
MOST_ENTRIES = 200_000
_OF_INSTALLERS = ("site-packages", "dist-packages")
_NOT_OWN = ("__pycache__", "node_modules", *_OF_INSTALLERS)
_ENVIRONMENTS = ("pyvenv.cfg", "conda-meta")
_LIBRARY = re.compile(r".*\.so(\.\d+)*")
_IMPORT = re.compile(r"(?:^|[;:])[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(\([^)]*|[^\n;#]+)", re.MULTILINE)
_BY_NAME = re.compile(r"""(?:import_module|__import__|run_module)\(\s*["']([\w.]+)["']\s*[,)]|([\w-]+)\.py["']""")
_BY_COMPUTED_NAME = re.compile(r"""(?:import_module|__import__|run_module)\((?!\s*["'][\w.]+["']\s*[,)])""")
_NAMED_LIBRARY = re.compile(r"""["']([^"'\n]+\.so(?:\.\d+)*)["']""")


class OwnFiles(NamedTuple):
    reached: list[Path]
    nearby: list[Path]
    # Each has the line that names it, if one does.
    libraries: dict[Path, str]
    # These folders were not searched to their end.
    unsearched: list[Path]


def shown(path: Path) -> str:
    return str(path).removeprefix(f"{Path.cwd()}/")


def holds_installed_packages(folder: Path) -> bool:
    """An .egg-info does not tell, since setuptools leaves one beside the user's own source."""
    return folder.name in _OF_INSTALLERS or any(folder.glob("*.dist-info"))


def _walk(folder: Path, unsearched: list[Path]) -> Iterator[Path]:
    entries = 0
    for parent, folders, files in os.walk(folder, onerror=lambda error: unsearched.append(Path(error.filename))):
        if (entries := entries + len(folders) + len(files)) > MOST_ENTRIES:
            unsearched.append(folder)
            return
        if parent != str(folder) and any(name in files or name in folders for name in _ENVIRONMENTS):
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in _NOT_OWN)
        wanted = (Path(parent, name) for name in sorted(files) if name.endswith(".py") or _LIBRARY.fullmatch(name))
        yield from filter(Path.is_file, wanted)


def _text_of(file: Path) -> str:
    """Whoever reads the names reports a file that cannot be read."""
    return file.read_text("utf-8-sig", "replace") if os.access(file, os.R_OK) else ""


def _imported_in(text: str) -> Iterator[str]:
    for module, names in _IMPORT.findall(text):
        for name in [module] if module.strip(".") else names.strip("(").split(","):
            yield re.split(r"[.\s]", name.strip(" \t\r\n."))[0]
    for module, script in _BY_NAME.findall(text):
        yield script or module.strip(".").partition(".")[0]


def inline_code(command: Sequence[str]) -> str:
    """Returns the program of `python -c`."""
    is_python = bool(command) and Path(command[0]).name.startswith("python")
    return command[2] if is_python and len(command) > 2 and re.fullmatch(r"-[A-Za-z]*c", command[1]) else ""


def _package_of(file: Path) -> Path:
    while (file.parent / "__init__.py").is_file() and file.parent not in (Path.cwd(), file):
        file = file.parent
    return file


class _Search:
    """Follows imports by their first name alone. That takes in a whole package, with what it loads by itself."""

    def __init__(self, roots: Iterable[Path], search_path: Iterable[Path]) -> None:
        self.unsearched: list[Path] = []
        self.files: dict[Path, None] = {}
        self.by_name: dict[str, list[Path]] = {}
        self.search_path = list(search_path)
        self.reached: dict[Path, str] = {}
        self._followed: set[str] = set()
        for root in dict.fromkeys(roots):
            for file in _walk(root, self.unsearched):
                self.files[file] = None
                parts = file.relative_to(root).with_suffix("").parts
                # setuptools keeps old copies of the code there.
                if file.suffix == ".py" and parts[0] != "build":
                    top = _package_of(file)
                    for name in {top.stem, *parts[: len(top.relative_to(root).parts) if root in top.parents else 0]}:
                        self.by_name.setdefault(name, []).append(file)

    def files_of(self, name: str) -> list[Path]:
        if name in self._followed or name in ("", "torch", "torch_npu", "npucompat"):
            return []
        self._followed.add(name)
        found = list(self.by_name.get(name, ()))
        for folder in self.search_path:
            found += filter(Path.is_file, [folder / f"{name}.py"])
            found += _walk(folder / name, self.unsearched) if (folder / name).is_dir() else ()
        return found

    def follow(self, waiting: list[Path]) -> None:
        while waiting:
            self.files[file := waiting.pop()] = None
            if file.suffix == ".py" and file not in self.reached:
                text = self.reached[file] = _text_of(file)
                for name in (_package_of(file).stem, *_imported_in(text)):
                    waiting += self.files_of(name)


def _libraries(search: _Search, command: Sequence[str]) -> dict[Path, str]:
    found = {file: "" for file in search.files if file.suffix != ".py"}
    found |= {Path(word).absolute(): "" for word in command if _LIBRARY.fullmatch(word) and os.access(word, os.R_OK)}
    for file, text in search.reached.items():
        for name in _NAMED_LIBRARY.findall(text):
            found |= {path.resolve(): "" for path in (Path(name), file.parent / name) if os.access(path, os.R_OK)}
    for library in found:
        word = re.compile(rf"^[^#\n]*\b{re.escape(library.name.partition('.')[0])}\b.*", re.MULTILINE)
        for file, text in search.reached.items():
            if library.name.partition(".")[0] in text and (line := word.search(text)):
                found[library] = f"{shown(file)}:{text.count(chr(10), 0, line.start()) + 1}: {line[0].strip()}"
                break
    return found


def own_files(command: Sequence[str], folders: Sequence[Path], python_path: Sequence[Path]) -> OwnFiles:
    """`folders` are the user's projects that are installed. If the command names no code, it may run any file."""
    scripts = [Path(word).resolve() for word in command if word.endswith(".py") and os.access(word, os.R_OK)]
    search = _Search([Path.cwd(), *folders], [*(script.parent for script in scripts), *python_path])
    modules = [word.partition(".")[0] for before, word in itertools.pairwise(command) if before == "-m"]
    entries = [*scripts, *(file for name in modules for file in search.files_of(name))]
    code = inline_code(command)
    is_open = not (entries or code) or any(Path(word).name == "pytest" for word in command if not scripts)
    entries += [file for name in _imported_in(code) for file in search.files_of(name)]
    if any(Path(word).name == "pytest" for word in command):
        entries += search.files_of("conftest")
    search.follow(entries)
    sources = [file for files in search.by_name.values() for file in files]
    if is_open or any(map(_BY_COMPUTED_NAME.search, search.reached.values())):
        search.follow(list(sources))
    nearby = sorted(set(sources) - search.reached.keys())
    return OwnFiles(sorted(search.reached), nearby, _libraries(search, command), search.unsearched)
