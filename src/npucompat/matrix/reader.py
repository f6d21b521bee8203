"""Reads matrix.toml. docs/matrix.md describes the file."""

import glob
import os
import re
import sys
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from npucompat.errors import InputError, suggestion
from npucompat.matrix.combinations import KEYS
from npucompat.matrix.expansion import Index, expand
from npucompat.matrix.model import CPU_INDEX, CannSource, Matrix, Remark
from npucompat.matrix.tables import Table, Unquoted
from npucompat.matrix.versions import cann_version
from npucompat.model.facts import BROKEN, Check, Failure, Loss, Status, Variant
from npucompat.model.job import Extras, Tolerance
from npucompat.model.names import dtype_name, operator_name

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_BYTES = 2**20
DEFAULT_PATH = Path("matrix.toml")
_SECTIONS = ("defaults", "combination", "cann", "install", "suite", "tolerance", "note", "accept")
_ABOUT = ("op", "variant", "dtype", "combination", "case", "link")
_FAILURES: dict[str, Failure] = {
    **{str(check): check for check in Check if check not in (Check.NONE, Check.NOW_ACCEPTED, Check.RIGHTLY_REFUSED)},
    **{str(status): status for status in sorted(BROKEN | {Status.DISPATCHED, Status.NEEDS_DEVICE})},
    **{str(loss): loss for loss in Loss},
}


def _parse(path: Path) -> Table:
    if not path.is_file():
        raise InputError(f"{path}: there is no such file. `npucompat init` writes one.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: a matrix may have at most {MAX_BYTES // 2**20} MiB.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        return Table(tomllib.loads(text, parse_float=Unquoted), str(path), _SECTIONS)
    except UnicodeDecodeError:
        raise InputError(f"{path}: the file is not UTF-8. Save it as UTF-8.") from None
    except RecursionError:
        raise InputError(f"{path}: lists or tables are nested too deeply.") from None
    except tomllib.TOMLDecodeError as error:
        number = re.search(r"line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1].strip()[:200] if number else ""
        hint = ' Versions and other text need straight quotes, as in torch = "2.9.0".' if "=" in line else ""
        if odd := re.search(r"[\u00a0\u200b\u3000\uff00-\uffef]", line):
            hint = (
                f" The line holds a {unicodedata.name(odd[0], 'full-width character').lower()}. Type it again in ASCII."
            )
        raise InputError(f"{path}: not valid TOML: {error}" + (f": {line}" if line else "") + f".{hint}") from None


def _url(text: str) -> str:
    if not re.fullmatch(r"(https?|file)://\S+", text):
        raise ValueError(f"{text!r} is not a URL. Begin it with https://.")
    return text


def _located(folder: Path, text: str) -> Path:
    return folder / os.path.expanduser(text)  # noqa: PTH111 (Path.expanduser raises for an unknown user)


def _checksum(text: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{64}", text.lower()):
        raise ValueError("write the 64 hexadecimal digits that sha256sum prints.")
    return text.lower()


def _cann_sources(top: Table, folder: Path) -> dict[str, CannSource]:
    section, sources = top.table("cann", None), {}
    for typed in section.values:
        try:
            version = cann_version(typed)
        except ValueError as error:
            raise section.error(typed, f'{error} The heading needs quotes, as in [cann."8.5.0"].') from None
        if version in sources:
            raise section.error(typed, f"{version} is given twice. Remove one.")
        table = Table(section.values[typed], f'{top.where}: [cann."{typed}"]', ("path", "installers", "sha256"))
        installers = table.texts(
            "installers", lambda text: _url(text) if "://" in text else str(_located(folder, text))
        )
        sums = table.table("sha256", None, "sha256")
        sources[version] = CannSource(
            path=_located(folder, table.text("path")) if table.text("path") else None,
            installers=tuple(installers) or None,
            sha256={name: sums.text(name, _checksum) for name in sums.values},
        )
    return sources


def _cpu_index(install: Table) -> str:
    if (chosen := os.environ.get("NPUCOMPAT_CPU_INDEX")) is not None:
        if chosen.strip().lower() in ("", "0", "off", "no", "false", "none"):
            return ""
        return Table({"NPUCOMPAT_CPU_INDEX": chosen}, "environment", None).text("NPUCOMPAT_CPU_INDEX", _url)
    if isinstance(value := install.values.get("cpu_index", True), bool):
        return CPU_INDEX if value else ""
    return install.text("cpu_index", _url)


def _files(table: Table, key: str, folder: Path) -> tuple[str, ...]:
    def matching(text: str) -> list[Path]:
        path = _located(folder, text)
        if path.is_dir():
            found = sorted(
                {*path.rglob("test_*.py"), *path.rglob("*_test.py")} if key == "tests" else path.glob("*.py")
            )
        else:
            pattern = _located(Path(glob.escape(str(folder))), text)
            found = [path] if path.is_file() else sorted(Path("/").glob(str(pattern.relative_to("/"))))
        if not found:
            raise ValueError(f"{text!r} names no file. Paths start from the folder of the matrix.")
        return found

    return tuple(dict.fromkeys(str(path.resolve()) for found in table.texts(key, matching) for path in found))


def _variant(text: str) -> str:
    name = text.lower().rstrip("=").replace("-", "")
    if name not in list(Variant):
        raise ValueError(f"there is no variant {text!r}.{suggestion(name, Variant)} They are {', '.join(Variant)}.")
    return name


def _failure(text: str) -> Failure:
    name = text.lower().replace("_", "-")
    if name not in _FAILURES:
        raise ValueError(f"there is no failure {text!r}.{suggestion(name, _FAILURES)} They are {', '.join(_FAILURES)}.")
    return _FAILURES[name]


def _remarks(top: Table, section: str, text_key: str, *more_keys: str) -> tuple[Remark, ...]:
    return tuple(
        Remark(
            text=entry.text(text_key, required=True),
            op=entry.text("op", operator_name, required="case" not in entry.values) or "*",
            variant=entry.text("variant", _variant),
            dtype=entry.text("dtype", dtype_name),
            combination=entry.text("combination"),
            case=entry.text("case"),
            link=entry.text("link", _url),
            failure=_FAILURES.get(entry.text("failure", _failure), Check.NONE),
        )
        for entry in top.entries(section, (text_key, *_ABOUT, *more_keys))
    )


def _tolerances(entries: Sequence[Table]) -> tuple[Tolerance, ...]:
    for entry in entries:
        if not entry.values.keys() & {"rtol", "atol"}:
            raise entry.error("rtol", "give rtol, atol or both.")
    return tuple(
        Tolerance(
            op=entry.text("op", operator_name, required=True),
            dtype=entry.text("dtype", dtype_name),
            rtol=entry.number("rtol", 0),
            atol=entry.number("atol", 0),
        )
        for entry in entries
    )


def _read(top: Table, path: Path | None, index: Index | None) -> Matrix:
    folder = (path or DEFAULT_PATH).absolute().parent
    defaults = top.table("defaults", KEYS)
    install = top.table("install", ("cpu_index", "accept_cann_licence", "accept_cann_license"))
    suite = top.table("suite", ("tests", "operators", "timeout"))
    if not (timeout := suite.number("timeout", Matrix().timeout)):
        raise suite.error("timeout", "write the seconds that one case may take, above 0.")
    tolerances = _tolerances(top.entries("tolerance", ("op", "dtype", "rtol", "atol")))
    matrix = Matrix(
        path=path,
        defaults=defaults.values,
        cann=_cann_sources(top, folder),
        cpu_index=_cpu_index(install),
        accept_cann_licence=any([install.flag("accept_cann_licence"), install.flag("accept_cann_license")]),
        extras=Extras(
            operators=_files(suite, "operators", folder), tests=_files(suite, "tests", folder), tolerances=tolerances
        ),
        timeout=timeout,
        notes=_remarks(top, "note", "text"),
        accepted=_remarks(top, "accept", "reason", "failure"),
    )
    # This comes last, so that a mistake in the file is told without a wait for the index.
    combinations, ranges = expand(top, defaults, index)
    return replace(matrix, combinations=combinations, ranges=ranges)


def read_matrix(path: Path | None, index: Index | None = None) -> Matrix:
    """Reads a matrix that must have combinations. Without `index`, a range has the remembered releases, if any."""
    matrix = _read(_parse(path or DEFAULT_PATH), path or DEFAULT_PATH, index)
    if not (matrix.combinations or matrix.ranges):
        raise InputError(f'{matrix.path}: there is no combination. Add [[combination]] with torch_npu = "2.9.0".')
    return matrix


def read_optional_matrix(path: Path | None, index: Index | None = None) -> Matrix:
    """Reads the matrix, or returns an empty one if the folder has no matrix.toml."""
    path = path or (DEFAULT_PATH if DEFAULT_PATH.is_file() else None)
    return _read(_parse(path) if path else Table({}, "", ()), path, index)
