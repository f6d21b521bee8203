"""Finding, activating and installing CANN."""

import functools
import hashlib
import http.server
import os
import platform
import sys
import threading

import pytest
from msgspec.structs import replace
from support import cann_folders
from support.commands import ROOT

from npucompat.environment import host
from npucompat.environment.cann import npu_smi, provision, toolkit
from npucompat.environment.cann.provision import cann_for, install, vendor_urls
from npucompat.environment.launching.stack import current_stack
from npucompat.errors import SetupError
from npucompat.matrix.model import CannSource, Combination, Matrix
from npucompat.model.facts import DeviceName
from npucompat.model.records import Asked

ASKED = Asked(id="x", torch="2.9.0", torch_npu="2.9.0", cann="8.5.0", soc="Ascend910B3")


def test_versions_are_found_in_the_home_prefix_in_both_layouts(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    homes = [
        cann_folders.old_layout(tmp_path / "Ascend", "8.1.RC1"),
        cann_folders.new_layout(tmp_path / "Ascend", "9.0.0"),
    ]
    assert [one for one in toolkit.installed() if one.home.is_relative_to(tmp_path)] == [
        ("8.1.RC1", homes[0]),
        ("9.0.0", homes[1]),
    ]
    assert toolkit.cann_at(tmp_path / "Ascend/ascend-toolkit/latest").home == homes[0]


def test_activation_clears_every_other_cann(tmp_path):
    wanted = toolkit.cann_at(cann_folders.old_layout(tmp_path / "a $(touch x) b", "8.1.RC1"))
    other = cann_folders.new_layout(tmp_path / "other", "9.0.0")
    before = {
        "PATH": os.defpath,
        **cann_folders.variables_of(other),
        "PYTHONPATH": f"{other}/python/site-packages:/mine",
    }
    wanted.script.write_text(cann_folders.set_env(str(wanted.home).replace("$", "\\$")))
    after = toolkit.activated(wanted, before, [])
    assert str(other) not in repr(after) and after["PYTHONPATH"].endswith(":/mine")


def test_a_script_that_activates_another_version_is_refused(tmp_path):
    wanted = toolkit.cann_at(cann_folders.new_layout(tmp_path, "8.5.0"))
    wanted.script.write_text(cann_folders.set_env(cann_folders.new_layout(tmp_path, "9.0.0")))
    with pytest.raises(SetupError, match=r"activates CANN 9\.0\.0"):
        toolkit.activated(wanted, {"PATH": os.defpath}, [])


def installer(folder, version="8.5.0", ending="exit 0"):
    make = (
        "import sys, pathlib; from support.cann_folders import new_layout; new_layout(pathlib.Path(sys.argv[1]), "
        f"'{version}')"
    )
    file = folder / "toolkit.run"
    file.write_text(
        f'[ "$1 $2" = "--quiet --install" ] || exit 9\nPYTHONPATH="{ROOT}/tests" "{sys.executable}" -c "{make}" '
        f'"${{3#*=}}"\n{ending}\n'
    )
    return file


def test_nothing_is_installed_until_the_licence_is_accepted(tmp_path):
    sources = {"8.5.0": CannSource(path=tmp_path / "prefix", installers=(str(installer(tmp_path)),))}
    with pytest.raises(SetupError, match="licence"):
        cann_for(ASKED, DeviceName.NPU, Matrix(cann=sources))
    assert not (tmp_path / "prefix").exists()
    assert (
        cann_for(ASKED, DeviceName.NPU, Matrix(cann=sources, accept_cann_licence=True)).home
        == tmp_path / "prefix/cann-8.5.0"
    )
    assert cann_for(ASKED, DeviceName.NPU, Matrix(cann=sources)).version == "8.5.0"


def test_an_installer_is_downloaded_and_checked(tmp_path):
    digest = hashlib.sha256(installer(tmp_path).read_bytes()).hexdigest()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        base = f"http://127.0.0.1:{server.server_port}"
        for name, checksum, complaint in (("toolkit.run", "0" * 64, "SHA-256"), ("gone.run", digest, "404")):
            with pytest.raises(SetupError, match=complaint):
                install(
                    "8.5.0",
                    CannSource(installers=(f"{base}/{name}",), sha256={name: checksum}),
                    "",
                    tmp_path / "p",
                    dict(os.environ),
                )
        source = CannSource(installers=(f"{base}/toolkit.run",), sha256={"toolkit.run": digest})
        assert install("8.5.0", source, "", tmp_path / "p", dict(os.environ)).version == "8.5.0"
        server.shutdown()


@pytest.mark.parametrize("flaw", [{"ending": "exit 1"}, {"version": "9.0.0"}])
def test_a_failed_install_leaves_no_prefix(tmp_path, flaw):
    with pytest.raises(SetupError):
        install(
            "8.5.0", CannSource(installers=(str(installer(tmp_path, **flaw)),)), "", tmp_path / "p", dict(os.environ)
        )
    assert [path.name for path in tmp_path.iterdir()] == ["toolkit.run"]


def test_a_killed_install_is_not_found_and_is_made_again(tmp_path):
    cann_folders.new_layout(tmp_path / "p", "8.5.0")
    (tmp_path / "p.unfinished").touch()
    assert toolkit.installed_under(tmp_path / "p") == []
    assert install("8.5.0", CannSource(installers=(str(installer(tmp_path)),)), "", tmp_path / "p", dict(os.environ))


def test_a_folder_with_other_files_is_never_installed_into(tmp_path):
    with pytest.raises(SetupError, match="other files"):
        install("8.5.0", CannSource(installers=(str(installer(tmp_path)),)), "", tmp_path, dict(os.environ))
    assert (tmp_path / "toolkit.run").exists()


@pytest.mark.parametrize(
    ("version", "soc", "stem"),
    [
        ("8.3.RC1", "Ascend910B3", "Ascend-cann-kernels-910b"),
        ("8.3.RC1", "Ascend910B", "Ascend-cann-kernels-910"),
        ("8.2.RC1", "Ascend910_9382", "Atlas-A3-cann-kernels"),
        ("8.5.0", "Ascend310P3", "Ascend-cann-310p-ops"),
    ],
)
def test_the_vendors_file_names(version, soc, stem):
    assert f"/CANN/CANN%20{version}/{stem}_{version}_linux-" in vendor_urls(version, soc)[1]


@pytest.fixture
def with_npu_smi(tmp_path, monkeypatch):
    """Puts an npu-smi on PATH that has these rows, and answers for these boards alone."""

    def make(rows, boards):
        answers = {"-m": "NPU ID\tChip ID\tChip Logic ID\tChip Name\n" + "".join(f"\t{row}\n" for row in rows)}
        answers |= {f"-t board {place}": f"\tNPU ID : 1\n\t{fields}" for place, fields in boards.items()}
        branches = "".join(f"'info {words}') echo '{text}';;\n" for words, text in answers.items())
        (tmp_path / "npu-smi").write_text(f'#!/bin/sh\ncase "$*" in\n{branches}*) echo Invalid id; exit 215;;\nesac\n')
        (tmp_path / "npu-smi").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
        npu_smi.installed_soc.cache_clear()

    yield make
    npu_smi.installed_soc.cache_clear()


A_310P = (["8  0  0  Ascend 310P3", "8  1  -  Mcu"], {"-i 8 -c 0": "Chip Type : Ascend\n\tChip Name : 310P3"})
A2_BOARD = {"-i 0 -c 0": "Chip Type : Ascend\n\tChip Name : 910B3"}


@pytest.mark.parametrize(
    ("rows", "boards", "soc"),
    [
        (*A_310P, "Ascend310P3"),
        (["0  0  0  Ascend 910B3"], A2_BOARD, "Ascend910B3"),
        (["3  1  7  7  Ascend910"], {"-i 3 -c 1": "NPU Name : 9382\n\tChip Name : Ascend910"}, "Ascend910_9382"),
        (["0  0  0  Ascend950PR"], {"-i 0": "NPU Name : 9579\n\tChip Name : Ascend950PR"}, "Ascend950PR_9579"),
        (["3  1  7  7  Ascend910"], {"-i 3 -c 1": "Chip Name : Ascend910"}, ""),
        (["0  0  1  Ascend 910B3", *A_310P[0]], A2_BOARD | A_310P[1], ""),
        (A_310P[0], {}, ""),
        ([], {}, ""),
    ],
)
def test_the_chip_is_read_from_npu_smi_and_never_guessed(with_npu_smi, rows, boards, soc):
    with_npu_smi(rows, boards)
    assert npu_smi.installed_soc() == soc


def test_nothing_is_downloaded_for_an_unknown_chip(tmp_path, monkeypatch, with_npu_smi):
    with_npu_smi([], {})
    monkeypatch.setattr(host, "has_driver", lambda: True)
    monkeypatch.setattr(provision, "_VENDOR", (tmp_path / "vendor").as_uri())
    with pytest.raises(SetupError, match="do not name one known kind of chip"):
        cann_for(
            ASKED, DeviceName.NPU, Matrix(cann={"8.5.0": CannSource(path=tmp_path / "p")}, accept_cann_licence=True)
        )


def test_the_operators_of_another_chip_are_refused(tmp_path, with_npu_smi):
    with_npu_smi(*A_310P)
    with pytest.raises(SetupError, match="for 910b, but this host's chip is Ascend310P3"):
        cann_for(
            ASKED, DeviceName.NPU, Matrix(cann={"8.5.0": CannSource(path=cann_folders.new_layout(tmp_path, "8.5.0"))})
        )


@pytest.mark.parametrize("ending", ["exit 0", "exit 1"])
def test_nnal_is_installed_with_the_toolkit_active_and_may_fail(tmp_path, monkeypatch, ending):
    (vendor := tmp_path / "vendor/CANN 8.5.0").mkdir(parents=True)
    scripts = {
        "toolkit": installer(tmp_path).read_text(),
        "910b-ops": "",
        "nnal": f'cd "$ASCEND_HOME_PATH/.." && mkdir -p nnal/atb/8.5.0/atb && touch $_/set_env.sh && {ending}',
    }
    for name, script in scripts.items():
        (vendor / f"Ascend-cann-{name}_8.5.0_linux-{platform.machine()}.run").write_text(script)
    monkeypatch.setattr(provision, "_VENDOR", vendor.parent.as_uri())
    found = install("8.5.0", CannSource(), "Ascend910B3", tmp_path / "p", dict(os.environ))
    assert found.components().get("nnal") == ("8.5.0" if ending == "exit 0" else None)


def test_each_cann_gets_its_own_nnal_and_its_own_compiler_cache(tmp_path, monkeypatch):
    homes = {version: cann_folders.new_layout(tmp_path, version) for version in ("8.5.0", "9.0.0")}
    cann_folders.nnal(tmp_path, "8.5.0")
    monkeypatch.setenv("ACL_OP_COMPILER_CACHE_DIR", str(tmp_path / "mine"))
    found = []
    for version, home in homes.items():
        monkeypatch.setenv("ASCEND_HOME_PATH", str(home))
        asked = replace(ASKED, cann=version, device=DeviceName.NPU)
        combination = Combination(asked=asked, env={"ATB_MATMUL_SHUFFLE_K_ENABLE": "0"})
        found.append(current_stack(combination, Matrix()).variables)
    assert [one.get("ATB_HOME_PATH") for one in found] == [f"{tmp_path}/nnal/atb/8.5.0/atb/cxx_abi_1", None]
    assert found[0]["ATB_MATMUL_SHUFFLE_K_ENABLE"] == "0"
    assert [one["ACL_OP_COMPILER_CACHE_DIR"] for one in found] == sorted(map(str, (tmp_path / "mine").iterdir()))


def test_nnal_follows_torchs_abi(tmp_path):
    found = toolkit.cann_at(cann_folders.new_layout(tmp_path, "9.0.0-beta.1"))
    cann_folders.nnal(tmp_path, "9.0.T2")
    (tmp_path / "torch/lib").mkdir(parents=True)
    (tmp_path / "torch/lib/libc10.so").write_bytes(b"_ZN3c105ErrorC2ENS_14SourceLocationESs")
    assert toolkit.with_nnal(found, {"PATH": os.defpath}, [str(tmp_path)])["ATB_HOME_PATH"].endswith("T2/atb/cxx_abi_0")


def test_there_are_never_more_workers_than_visible_cards():
    assert [
        host.worker_count(DeviceName.NPU, wanted, {"ASCEND_RT_VISIBLE_DEVICES": "2,5,7"}) for wanted in (None, 2, 8)
    ] == [
        3,
        2,
        3,
    ]
