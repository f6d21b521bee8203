"""Every C function that a release of torch_npu can call is implemented, harmless, withheld or raising."""

import ctypes
import importlib.util
import json
import sys
from pathlib import Path

import pytest
from support.commands import ROOT, run

from npucompat.emulator.library.build import LIBRARY, compile_runtime, entry_points, implemented, kernels_among
from npucompat.emulator.library.functions import HARMLESS, why_it_raises
from npucompat.emulator.library.interface import PLANNER

LINES = (ROOT / "tests/data/c_functions.txt").read_text().splitlines()[1:]
KINDS = {name: kind for kind, name in map(str.split, LINES)}
UNHEARD_OF = "aclrtOfALaterRelease"
# Each call ends its process, since ctypes catches no C++ exception.
CALL_EACH = """
import ctypes, os, resource, sys
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
library, _ = ctypes.CDLL(sys.argv[1]), ctypes.CDLL("libstdc++.so.6")
for name in sys.argv[2:]:
    if not os.fork():
        library[name]()
        os._exit(0)
    if not os.wait()[1]:
        print(name)
"""


def listed_as(kind):
    return [name for name in KINDS if KINDS[name] == kind]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    compile_runtime(folder := tmp_path_factory.mktemp("functions"), names={*KINDS, UNHEARD_OF})
    return folder / LIBRARY


def test_the_list_has_all_that_the_installed_release_can_call():
    names = entry_points(Path(importlib.util.find_spec("torch_npu").origin).parent)
    kernels = kernels_among(names)
    assert {"aclInit", "HcclAlltoAllV", "aclprofInit", "AtbMLA", "aclnnAdd"} <= names
    assert {name for name in names if name.removesuffix(PLANNER) not in kernels} <= KINDS.keys()


def test_only_the_listed_functions_succeed_without_doing_anything(library):
    loaded = ctypes.CDLL(str(library))
    assert {name for name in KINDS if not hasattr(loaded, name)} == set(listed_as("withheld"))
    address = {name: ctypes.cast(loaded[name], ctypes.c_void_p).value for name in KINDS if hasattr(loaded, name)}
    inert = {name for name in address if address[name] == address["aclFinalize"]}
    assert inert == set(listed_as("harmless")) == HARMLESS and loaded.aclFinalize() == 0
    assert implemented() & KINDS.keys() == set(listed_as("implemented"))


def test_every_other_function_stops_its_caller_and_is_named(library, tmp_path):
    names = [*listed_as("raising"), UNHEARD_OF]
    (notes := tmp_path / "incidents").touch()
    done = run([sys.executable, "-S", "-c", CALL_EACH, library, *names], tmp_path, {"NPUCOMPAT_INCIDENTS_TO": notes})
    assert done.stdout == ""
    assert [json.loads(line)["detail"] for line in notes.read_text().splitlines()] == list(map(why_it_raises, names))
    assert f"npucompat: {UNHEARD_OF} is not emulated." in done.stderr
    assert "npucompat: ge::GEInitialize is not emulated (torchair's graph engine)." in done.stderr
