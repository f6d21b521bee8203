"""Reads the mirrors and wheel folders that the user has set for uv or for pip, and runs uv with them."""

import configparser
import contextlib
import os
import re
import sys
import urllib.parse
import urllib.request
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import uv

from npucompat import processes
from npucompat.errors import SetupError

_PYPI = "https://pypi.org/simple"
_YES = ("1", "true", "yes", "on")


def _config_folders() -> list[Path]:
    """Returns the folders for settings, from the least to the most specific."""
    shared = os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg"
    return [*map(Path, shared.split(":")), Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")]


def pip_settings() -> dict[str, str]:
    """Returns what `pip install` would use, in pip's order of precedence."""
    *shared, own = (folder / "pip" / "pip.conf" for folder in _config_folders())
    chosen = os.environ.get("PIP_CONFIG_FILE", "")
    personal = [] if chosen and Path(chosen).exists() else [Path.home() / ".pip" / "pip.conf", own]
    files = [*shared, Path("/etc/pip.conf"), *personal, Path(sys.prefix, "pip.conf"), Path(chosen)]
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read([] if chosen == os.devnull else files, encoding="utf-8-sig")
    except (configparser.Error, UnicodeDecodeError) as error:
        raise SetupError(f"pip's configuration cannot be read: {error}") from None
    found = [item for section in ("global", "install") if parser.has_section(section) for item in parser.items(section)]
    found += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value.strip() for name, value in found if value.strip()}


def _uv_files() -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yields the folder and the settings of each of uv's files, the most specific first."""
    files = [folder / name for folder in (Path.cwd(), *Path.cwd().parents) for name in ("uv.toml", "pyproject.toml")]
    files += [folder / "uv" / "uv.toml" for folder in (*reversed(_config_folders()), Path("/etc"))]
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        files = [Path(chosen)]
    elif os.environ.get("UV_NO_CONFIG", "").lower() in _YES:
        return
    for file in filter(Path.is_file, files):
        # uv itself reports a file that cannot be read.
        with contextlib.suppress(msgspec.DecodeError, ValueError, RecursionError):
            settings = msgspec.toml.decode(file.read_text(encoding="utf-8-sig"))
            if file.name == "pyproject.toml":
                settings = settings.get("tool", {}).get("uv", {})
            yield file.parent, settings | settings.get("pip", {})


def _uv_setting(name: str) -> str:
    in_files = (str(settings[name]) for _, settings in _uv_files() if name in settings)
    return os.environ.get(f"UV_{name.upper().replace('-', '_')}") or next(in_files, "")


def uv_switch(name: str) -> bool:
    return _uv_setting(name).lower() in _YES


def uv_has_cache_setting() -> bool:
    return bool(_uv_setting("cache-dir")) or uv_switch("no-cache")


def _uv_has_default_index() -> bool:
    in_tables = any(index.get("default") for _, settings in _uv_files() for index in settings.get("index", ()))
    return in_tables or bool(_uv_setting("default-index") or _uv_setting("index-url"))


def pip_has_no_index() -> bool:
    return pip_settings().get("no-index", "").lower() in _YES


def uv_variables(options: Sequence[tuple[str, str]] = ()) -> dict[str, str]:
    """Translates pip's settings into uv's variables, which keep logins out of the process list. uv's own win.

    `options` are those of a requirements file. As in pip, they come before all settings.
    """
    pip, of_file = pip_settings(), dict(options)
    translated = {"SSL_CERT_FILE": pip.get("cert"), "SSL_CLIENT_CERT": pip.get("client-cert")}
    translated |= dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), pip.get("proxy"))
    translated["UV_HTTP_TIMEOUT"] = pip.get("timeout", pip.get("default-timeout", "")).partition(".")[0]
    if not _uv_has_default_index():
        translated["UV_DEFAULT_INDEX"] = pip.get("index-url")
    if "extra-index-url" in pip | of_file:
        # pip takes the best version of all indexes; uv would stop at the first that has the name.
        translated["UV_INDEX_STRATEGY"] = "unsafe-best-match"
    variables = {
        **os.environ,
        **{name: value for name, value in translated.items() if value and not os.environ.get(name)},
    }
    for name, key, separator in (
        ("UV_EXTRA_INDEX_URL", "extra-index-url", " "),
        ("UV_INSECURE_HOST", "trusted-host", " "),
        ("UV_FIND_LINKS", "find-links", ","),
    ):
        text = pip.get(key, "")
        places = [text] if key == "find-links" and text and Path(text).is_dir() else text.split()
        if key == "find-links":
            # pip passes over a folder that is not there; uv stops.
            places = [place for place in map(os.path.expanduser, places) if "://" in place or Path(place).exists()]
        places += [value for option, value in options if option == key]
        if places:
            variables[name] = separator.join(filter(None, [variables.get(name), *places]))
    if "index-url" in of_file:
        variables["UV_DEFAULT_INDEX"] = of_file["index-url"]
    if "pre" in of_file:
        variables["UV_PRERELEASE"] = "allow"
    return variables


def run_uv(
    *arguments: object, variables: dict[str, str] | None = None, timeout: float | None = None
) -> tuple[int, str]:
    no_index = ["--no-index"] if pip_has_no_index() and arguments[0] == "pip" else []
    command = [uv.find_uv_bin(), "--color", "never", *arguments, *no_index]
    return processes.run(command, uv_variables() | (variables or {}), timeout)


class Sources(NamedTuple):
    """Lists where uv looks for a package. uv has no command that tells this, or that lists a package's releases."""

    # They are in the order in which uv asks them.
    indexes: list[str]
    flat_pages: list[str]
    # This tells whether uv stops at the first index that has the package.
    stops_at_first: bool


def _url(place: str, folder: Path = Path(), name: str = "") -> str:
    """Makes a URL of a folder, and adds the login of a named index."""
    if "://" not in place:
        return (folder / place).absolute().as_uri()
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", name.upper())
    login = [urllib.parse.quote(os.environ.get(f"{prefix}_{part}", ""), safe="") for part in ("USERNAME", "PASSWORD")]
    return place.replace("://", f"://{':'.join(login)}@", 1) if any(login) else place


def _urls_in(variable: str) -> list[str]:
    """Each word of uv's variables for indexes is a URL, or NAME=URL."""
    return [_url(place, name=name) for name, place in re.findall(r"(?:([\w.-]+)=)?(\S+)", variable)]


def sources() -> Sources:
    variables = uv_variables()
    extra = _urls_in(f"{variables.get('UV_INDEX', '')} {variables.get('UV_EXTRA_INDEX_URL', '')}")
    default = _urls_in(f"{variables.get('UV_DEFAULT_INDEX', '')} {variables.get('UV_INDEX_URL', '')}")
    flat = [_url(place) for place in variables.get("UV_FIND_LINKS", "").split(",") if place]
    for folder, settings in _uv_files():
        for index in settings.get("index", ()):
            if index.get("explicit"):
                continue
            urls = default if index.get("default") else extra
            if index.get("format") == "flat":
                urls = flat
            urls.append(_url(index.get("url", ""), folder, index.get("name", "")))
        extra += [_url(place, folder) for place in settings.get("extra-index-url", ())]
        flat += [_url(place, folder) for place in settings.get("find-links", ())]
        if "index-url" in settings:
            default.append(_url(settings["index-url"], folder))
    indexes = [] if pip_has_no_index() or uv_switch("no-index") else [*extra, *(default or [_PYPI])[:1]]
    if uv_switch("offline"):
        indexes, flat = ([url for url in urls if url.startswith("file:")] for urls in (indexes, flat))
    return Sources(indexes, flat, "unsafe" not in variables.get("UV_INDEX_STRATEGY", _uv_setting("index-strategy")))
