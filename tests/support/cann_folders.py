"""Folders laid out as CANN's are, in both layouts."""

import platform
import shutil
from pathlib import Path

ARCH = f"{platform.machine()}-linux"
DEVICE = Path(__file__).with_name("device.c")
WITH_PLANTED_FAULTS = f'[suite]\noperators = "{Path(__file__).with_name("planted_faults.py")}"\n'


def set_env(home):
    return (
        f'export ASCEND_HOME_PATH="{home}" ASCEND_OPP_PATH="{home}/opp"\n'
        f'export LD_LIBRARY_PATH="{home}/lib64:$LD_LIBRARY_PATH" PYTHONPATH="{home}/python/site-packages:$PYTHONPATH"\n'
    )


def _fill(home, version, libraries):
    for folder in ("runtime", "compiler", "opp", f"{ARCH}/script"):
        (home / folder).mkdir(parents=True)
    (home / ARCH / "ascend_toolkit_install.info").write_text(
        f"package_name=Ascend-cann-toolkit\ninnerversion=V100R001C21\nversion={version}\ncompatible_version=[V100R001C15]\n"
    )
    if libraries:
        shutil.copytree(libraries, home / ARCH / "lib64", symlinks=True)
    else:
        (home / ARCH / "lib64").mkdir()
        (home / ARCH / "lib64" / "libopapi.so").touch()
    (home / "lib64").symlink_to(f"{ARCH}/lib64")


def old_layout(prefix, version, libraries=None):
    """Like an install, it takes the `latest` pointer."""
    toolkit = prefix / "ascend-toolkit"
    home, latest = toolkit / version, toolkit / "latest"
    _fill(home, version, libraries)
    (home / ARCH / "script" / "set_env.sh").write_text(set_env(home))
    (home / "opp_kernel").mkdir()
    (home / "opp_kernel" / "version.info").write_text(f"Version=7.7.0.1.238\nversion_dir={version}\n")
    shutil.rmtree(latest, ignore_errors=True)
    latest.mkdir()
    for part in home.iterdir():
        (latest / part.name).symlink_to(part)
    (toolkit / "set_env.sh").write_text(set_env(latest))
    return home


def new_layout(prefix, version, libraries=None, ops_version=None):
    """Like an install, it takes the `cann` pointer."""
    home = prefix / f"cann-{version}"
    _fill(home, version, libraries)
    (home / "set_env.sh").write_text(set_env(home))
    (home / ARCH / "ascend_ops_install.info").write_text(
        f"package_name=Ascend-cann-910b-ops\nversion={ops_version or version}\n"
    )
    (prefix / "cann").unlink(missing_ok=True)
    (prefix / "cann").symlink_to(home.name)
    return home


def nnal(prefix, version):
    """Like an install, it takes the `latest` pointer."""
    (folder := prefix / "nnal/atb" / version / "atb").mkdir(parents=True)
    (folder / "set_env.sh").write_text(
        f'export ATB_HOME_PATH="{folder}/cxx_abi_${{1#--cxx_abi=}}"\n'
        'export LD_LIBRARY_PATH="$ATB_HOME_PATH/lib:$LD_LIBRARY_PATH" ATB_MATMUL_SHUFFLE_K_ENABLE=1\n'
    )
    (prefix / "nnal/atb/latest").unlink(missing_ok=True)
    (prefix / "nnal/atb/latest").symlink_to(version)


def variables_of(home):
    """What sourcing its set_env.sh gives."""
    return {
        "ASCEND_HOME_PATH": str(home),
        "ASCEND_OPP_PATH": f"{home}/opp",
        "LD_LIBRARY_PATH": f"{home}/lib64",
    }
