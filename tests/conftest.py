import gc
import os
import subprocess
from pathlib import Path

import pytest
import uv
from hypothesis import settings
from support import cann_folders

from npucompat.emulator.library.build import compile_runtime

# Otherwise `import torch` loads torch_npu, which needs a CANN.
os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

STARTUP = str(Path(__file__).parent / "support/startup")
SLOWEST_FILES = (
    "matrix_run",
    "suite_dry",
    "suite_on_cpu",
    "hardware_path",
    "packaging",
    "reuse",
    "interruptions",
    "emulator",
)


def pytest_collection_modifyitems(items):
    """The slowest files start first, so that the workers end together."""
    order = {f"test_{name}": index for index, name in enumerate(SLOWEST_FILES)}
    items.sort(key=lambda item: order.get(item.path.stem, len(order)))


def pytest_collection_finish():
    """The tests make millions of objects. Each search for garbage would go through torch's and the catalogue's too."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session", autouse=True)
def _own_surroundings(tmp_path_factory):
    """No test uses the developer's environments or CANN, and none reaches for PyTorch's own index."""
    with pytest.MonkeyPatch.context() as patch:
        base = tmp_path_factory.getbasetemp()
        # pytest's workers share the environments that they install.
        patch.setenv(
            "NPUCOMPAT_CACHE", str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "缓存 folder")
        )
        patch.setenv("NPUCOMPAT_CPU_INDEX", os.environ.get("NPUCOMPAT_CPU_INDEX", "off"))
        # npucompat's own would be empty each time.
        patch.setenv("UV_CACHE_DIR", subprocess.check_output([uv.find_uv_bin(), "cache", "dir"], text=True).strip())
        patch.setenv("UV_PYTHON_DOWNLOADS", "never")
        for name in ("ASCEND_HOME_PATH", "ASCEND_RT_VISIBLE_DEVICES", "COLUMNS", "LINES", "PYTHONDONTWRITEBYTECODE"):
            patch.delenv(name, raising=False)
        patch.delenv("NPUCOMPAT_DISK_LIMIT", raising=False)
        patch.setenv("PYTHONPATH", os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), STARTUP])))
        # OpenBLAS's idle threads would spin on the core of the other worker.
        patch.setenv("OPENBLAS_NUM_THREADS", "1")
        yield


@pytest.fixture(scope="session")
def kernel_libraries(tmp_path_factory):
    """The emulator, to be loaded as a CANN would be. It lacks two kernels."""
    folder = tmp_path_factory.mktemp("kernels")
    compile_runtime(folder, missing=("aclnnGelu", "aclnnSwiGlu"), sources=[cann_folders.DEVICE])
    return folder


@pytest.fixture(scope="session")
def on_test_kernels(tmp_path_factory, kernel_libraries):
    """The variables of a shell in which a CANN made of the emulator is active."""
    return cann_folders.variables_of(
        cann_folders.new_layout(tmp_path_factory.mktemp("Ascend"), "9.2.0", kernel_libraries)
    )
