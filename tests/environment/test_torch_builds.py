"""An NPU gets the CPU build of torch, also on Arm."""

import platform

import pytest
from support.wheels import install_only_from, wheel

from npucompat.environment.python.recipe import Recipe
from npucompat.environment.python.venv import Environment
from npucompat.errors import SetupError
from npucompat.matrix.pythons import RUNNING_PYTHON


@pytest.mark.parametrize(
    ("version", "library", "taken"),
    [("2.10.0", "libc10.so", True), ("2.11.0", "libc10.so", False), ("2.9.0", "libc10_cuda.so", False)],
)
def test_arms_default_wheel_is_taken_only_while_it_is_the_cpu_build(tmp_path, monkeypatch, version, library, taken):
    wheel(tmp_path, "torch", version, {f"torch/lib/{library}": ""})
    install_only_from(tmp_path, tmp_path, monkeypatch)
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    made = Environment(
        Recipe(python=RUNNING_PYTHON, torch=version, torch_npu="", packages=(), build="cpu", cpu_index="")
    )
    if taken:
        made.install()
    else:
        with pytest.raises(SetupError, match="needs the CPU build"):
            made.install()
    assert made.is_ready() == made.folder.exists() == taken
