"""Gets a combination its CANN. A missing one is installed, unattended, into a prefix of its own."""

import os
import platform
import shutil
import sys
import tempfile
import urllib.parse
from pathlib import Path

from filelock import FileLock

from npucompat import processes
from npucompat.environment import host
from npucompat.environment.cann import npu_smi, toolkit
from npucompat.environment.cann.toolkit import Cann
from npucompat.errors import SetupError
from npucompat.files import cache_folder
from npucompat.hashing import content_digest
from npucompat.matrix.model import CannSource, Matrix
from npucompat.model.chips import package_family
from npucompat.model.facts import DeviceName
from npucompat.model.records import Asked

_VENDOR = "https://ascend-repo.obs.cn-east-2.myhuaweicloud.com/CANN"


def _vendor_url(stem: str, version: str) -> str:
    return f"{_VENDOR}/CANN%20{version}/{stem}_{version}_linux-{platform.machine()}.run"


def vendor_urls(version: str, soc: str) -> tuple[str, ...]:
    """Returns the address of the toolkit, and then that of the operators for this chip."""
    if any(mark in version for mark in ("alpha", "beta", "rc", "T")):
        raise SetupError(
            f"The address of a preview such as CANN {version} cannot be derived. Set installers under "
            f'[cann."{version}"].'
        )
    if not soc:
        raise SetupError(
            "`npu-smi info -m` and `npu-smi info -t board` do not name one known kind of chip, so the operator package "
            f'of CANN {version} cannot be chosen. Make npu-smi work, or set installers under [cann."{version}"].'
        )
    operators = toolkit.operator_package(version, package_family(soc))
    return _vendor_url("Ascend-cann-toolkit", version), _vendor_url(operators, version)


def _file_name(installer: str) -> str:
    return Path(urllib.parse.unquote(urllib.parse.urlsplit(installer).path) if "://" in installer else installer).name


def _download(url: str, target: Path) -> None:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import track

    from npucompat.environment.indexes import pages

    headers = {"Referer": "https://www.hiascend.com/"} if url.startswith(_VENDOR) else {}
    try:
        with pages.client(url) as session, session.stream("GET", url, headers=headers) as reply:
            if reply.is_error:
                raise OSError(f"HTTP error {reply.status_code}")
            blocks = int(reply.headers.get("Content-Length", 0)) / 2**20 or None
            with target.open("wb") as file:
                file.writelines(
                    track(reply.iter_bytes(2**20), escape(target.name), blocks, console=Console(stderr=True))
                )
    except pages.FAILURES as error:
        raise SetupError(
            f"Cannot download {target.name}: {error}. The vendor answers 403 for a file it lacks."
        ) from None


def _obtain(installer: str, scratch: Path, checksums: dict[str, str]) -> Path:
    file = Path(installer)
    if "://" in installer:
        file = scratch / _file_name(installer)
        _download(installer, file)
    if not file.is_file():
        raise SetupError(f"The installer {file} is not there.")
    if file.name in checksums and (digest := content_digest(file)) != checksums[file.name]:
        raise SetupError(f"{file.name} has the SHA-256 {digest}, not the one in matrix.toml.")
    return file


def _run_installers(version: str, files: list[Path], prefix: Path, variables: dict[str, str]) -> None:
    for file in files:
        print(f"CANN {version}: running {file.name}", file=sys.stderr, flush=True)
        # NNAL's installer looks for an active toolkit.
        toolkits = toolkit.homes_under(prefix) if "nnal" in file.name.lower() else []
        own = toolkit.activated(toolkits[0], variables, []) if toolkits else variables
        # --quiet is what accepts the licence.
        code, output = processes.run(["bash", file, "--quiet", "--install", f"--install-path={prefix}"], own)
        if code:
            raise SetupError(f"{file.name} failed ({processes.ending(code)}): {processes.last_lines(output, 600)}")


def _add_nnal(version: str, scratch: Path, prefix: Path, variables: dict[str, str]) -> None:
    """Only ATB operators need NNAL, so its failure must not cost the rest."""
    try:
        _run_installers(version, [_obtain(_vendor_url("Ascend-cann-nnal", version), scratch, {})], prefix, variables)
    except SetupError as error:
        shutil.rmtree(prefix / "nnal", ignore_errors=True)
        print(f"CANN {version} goes without NNAL, so ATB operators will not run. {error}", file=sys.stderr, flush=True)


def install(version: str, source: CannSource, soc: str, prefix: Path, variables: dict[str, str]) -> Cann:
    """The user must have accepted the licence. CANN cannot be moved, so it is installed in place, beside a marker."""
    installers = source.installers or vendor_urls(version, soc)
    if unused := source.sha256.keys() - set(map(_file_name, installers)):
        raise SetupError(f"sha256 names {min(unused)}, which is not among the installers of CANN {version}.")
    marker = Path(f"{prefix}{toolkit.UNFINISHED}")
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(cache_folder() / "cann.lock"):
        if marker.exists():
            shutil.rmtree(prefix, ignore_errors=True)
        elif ready := [cann for cann in toolkit.installed_under(prefix) if cann.version == version]:
            return ready[0]
        elif prefix.exists() and any(prefix.iterdir()):
            raise SetupError(
                f"{prefix} holds other files, but no CANN {version}. Set path to an empty or a new folder."
            )
        marker.touch()
        try:
            with tempfile.TemporaryDirectory(dir=cache_folder(), prefix="download-") as scratch:
                files = [_obtain(installer, Path(scratch), source.sha256) for installer in installers]
                _run_installers(version, files, prefix, toolkit.without_cann(variables))
                if not source.installers:
                    _add_nnal(version, Path(scratch), prefix, toolkit.without_cann(variables))
            found = {cann.version: cann for cann in toolkit.homes_under(prefix)}
            if version not in found:
                raise SetupError(f"The installers gave CANN {', '.join(found) or 'nothing'}, not {version}.")
            marker.unlink()
            return found[version]
        except BaseException:
            shutil.rmtree(prefix, ignore_errors=True)
            marker.unlink(missing_ok=True)
            raise


def cann_for(asked: Asked, device: DeviceName, matrix: Matrix) -> Cann | None:
    """On an NPU, returns the CANN to load, and installs it if need be. A dry run needs none."""
    if not device.uses_torch_npu:
        return None
    if not asked.torch_npu:
        raise SetupError(f"--device {device} needs torch_npu, and this combination has none. Use --device cpu.")
    source = matrix.cann.get(asked.cann, CannSource())
    present = toolkit.installed_under(source.path) if source.path else toolkit.installed()
    found = next((one for one in present if one.version == asked.cann), None)
    if device is DeviceName.DRY:
        # If this CANN is installed, the emulator offers the kernels that it has.
        return found if found and found.kernel_libraries else None
    if found is None:
        if not (source.installers or host.has_driver()):
            raise SetupError(f"{host.NO_DRIVER} CANN {asked.cann} is not here either. Use --device dry.")
        if not matrix.accept_cann_licence:
            others = ", ".join(one.version for one in present) or "none"
            raise SetupError(
                f'CANN {asked.cann} is not installed (found: {others}). Give its path under [cann."{asked.cann}"], or '
                "accept Huawei's licence with --accept-cann-licence, and it will be installed."
            )
        prefix = source.path or toolkit.default_prefix() / f"npucompat-{asked.cann}"
        found = install(asked.cann, source, npu_smi.installed_soc(), prefix, dict(os.environ))
    return with_kernels(found)


def with_kernels(found: Cann) -> Cann:
    """Returns the CANN, or raises if it has no operator package for this host's chip."""
    if not found.kernel_libraries:
        raise SetupError(
            f"CANN {found.version} in {found.home} has no operator package. Install the one for this chip."
        )
    soc = npu_smi.installed_soc() if found.operators_family else ""
    if soc and package_family(soc).lower() != found.operators_family:
        raise SetupError(
            f"CANN {found.version} in {found.home} has the operators for {found.operators_family}, but this host's "
            f"chip is {soc}. Install Ascend-cann-{package_family(soc)}-ops. Container images follow `soc` in "
            "matrix.toml."
        )
    return found
