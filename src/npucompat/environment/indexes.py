"""Runs uv with the mirrors and wheel folders that the user has set, for uv or for pip."""

import configparser
import functools
import os
import ssl
import subprocess
import sys
import threading
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import uv

from npucompat import processes
from npucompat.errors import SetupError
from npucompat.matrix import toml

_INDEX_WAIT = 5
_YES = ("1", "true", "yes", "on")
_UV_INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL")


def _config_folders() -> list[Path]:
    """From the least to the most specific."""
    shared = os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg"
    return [*map(Path, shared.split(":")), Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")]


def pip_settings() -> dict[str, str]:
    """What `pip install` would use, by pip's rules of precedence."""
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


def _uv_settings() -> Iterator[dict[str, Any]]:
    """Those of each of uv's files."""
    files = [Path("/etc/uv/uv.toml"), *(folder / "uv" / "uv.toml" for folder in _config_folders())]
    files += [folder / name for folder in (Path.cwd(), *Path.cwd().parents) for name in ("uv.toml", "pyproject.toml")]
    for file in filter(Path.is_file, [*files, Path(os.environ.get("UV_CONFIG_FILE", ""))]):
        try:
            settings = toml.loads(file.read_text(encoding="utf-8-sig"))
        except (ValueError, RecursionError):
            # uv reports it.
            continue
        yield settings.get("tool", {}).get("uv", {}) if file.name == "pyproject.toml" else settings


def _uv_has_default_index() -> bool:
    return any(map(os.environ.get, _UV_INDEX_VARIABLES)) or any(
        "index-url" in settings | settings.get("pip", {}) or any(i.get("default") for i in settings.get("index", ()))
        for settings in _uv_settings()
    )


def _uv_switch(name: str) -> bool:
    variable = os.environ.get(f"UV_{name.upper().replace('-', '_')}", "")
    return variable.lower() in _YES or any(settings.get(name) for settings in _uv_settings())


def uv_has_cache_setting() -> bool:
    folders = (os.environ.get("UV_CACHE_DIR"), *(settings.get("cache-dir") for settings in _uv_settings()))
    return any(folders) or _uv_switch("no-cache")


def uv_is_offline() -> bool:
    return _uv_switch("offline")


def offline() -> bool:
    return pip_settings().get("no-index", "").lower() in _YES


def uv_variables() -> dict[str, str]:
    """pip's settings in uv's terms. As variables, credentials stay out of the process list. uv's own settings win."""
    pip = pip_settings()
    translated = {"SSL_CERT_FILE": pip.get("cert"), "SSL_CLIENT_CERT": pip.get("client-cert")}
    translated |= dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), pip.get("proxy"))
    translated["UV_HTTP_TIMEOUT"] = pip.get("timeout", pip.get("default-timeout", "")).partition(".")[0]
    if not _uv_has_default_index():
        translated["UV_DEFAULT_INDEX"] = pip.get("index-url")
    if "extra-index-url" in pip:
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
        if places:
            variables[name] = separator.join(filter(None, [variables.get(name), *places]))
    return variables


def run_uv(
    *arguments: object,
    timeout: float | None = None,
    watch: Callable[[subprocess.Popen[str]], None] | None = None,
    variables: dict[str, str] | None = None,
) -> tuple[int, str]:
    no_index = ["--no-index"] if offline() and arguments[0] == "pip" else []
    command = [uv.find_uv_bin(), "--color", "never", *arguments, *no_index]
    return processes.run(command, uv_variables() | (variables or {}), timeout, watch)


def opener(url: str) -> urllib.request.OpenerDirector:
    """With the proxy and the certificates that uv gets."""
    variables, place = uv_variables(), urllib.parse.urlsplit(url)
    context = ssl.create_default_context(cafile=variables.get("SSL_CERT_FILE") or None)
    if client := variables.get("SSL_CLIENT_CERT"):
        context.load_cert_chain(client)
    if {place.hostname, place.netloc} & set(variables.get("UV_INSECURE_HOST", "").split()):
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    proxies = {scheme: proxy for scheme in ("http", "https") if (proxy := variables.get(f"{scheme.upper()}_PROXY"))}
    return urllib.request.build_opener(
        urllib.request.ProxyHandler(urllib.request.getproxies() | proxies), urllib.request.HTTPSHandler(context=context)
    )


@functools.cache
def package_page(index: str, package: str) -> str:
    """The page of an index or of a flat mirror that lists a package's wheels; empty if it does not answer soon."""
    found: list[str] = []

    def ask() -> None:
        for page in (f"{index.rstrip('/')}/{package}/", index):
            if page.startswith("file://"):
                found.extend([page] if Path(urllib.request.url2pathname(page[7:])).is_dir() else [])
            # urllib cannot log in, so a page behind credentials is left for uv to try.
            elif "@" in page:
                found.append(page)
            else:
                try:
                    opener(page).open(page, timeout=_INDEX_WAIT).close()
                    found.append(page)
                except OSError:
                    continue
            if found:
                return

    # A name look-up that hangs ignores the socket's timeout.
    thread = threading.Thread(target=ask, daemon=True)
    thread.start()
    thread.join(_INDEX_WAIT)
    return found[0] if found else ""
