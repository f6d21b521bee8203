"""The speed of the suite in this environment. With a folder of test files as argument, also of those."""

import sys
import tempfile
from pathlib import Path

from timing import NPUCOMPAT, ROOT, against, import_time, median, once, row

from npucompat.emulator.library.build import compile_runtime

sys.path.append(str(ROOT / "tests"))
from support import cann_folders


def whole_suite(folder, unit):
    bare = once(
        [sys.executable, ROOT / "benchmarks/bare_loop.py"],
        env={"TORCH_DEVICE_BACKEND_AUTOLOAD": "0", "OMP_NUM_THREADS": "1"},
    )
    for device in ("cpu", "dry"):
        one, two = (
            once([*NPUCOMPAT, "run", "--fresh", "--device", device, "--workers", count], folder) for count in (1, 2)
        )
        row(
            f"Full suite, `{device}`, one worker",
            f"{against(one.seconds, unit)}, {one.megabytes:.0f} MB",
        )
        if device == "cpu":
            row("The same against the bare loop", f"{one.seconds / bare.seconds:.2f} times")
        row(f"Two workers, `{device}`", f"{one.seconds / two.seconds:.2f} times as fast")


def tenfold(folder):
    costs = []
    for copies in (20, 200):
        (folder / "copies.py").write_text(
            "import numpy as np\nfrom npucompat.suite.declare import *\n"
            f"OPERATORS = [unary(f'sin{{n}}', np.sin, path='torch.sin') for n in range({copies})]\n"
        )
        (folder / "copies.toml").write_text('[suite]\noperators = "copies.py"\n')
        chosen = [f"--op=sin{number}" for number in range(copies)]
        costs.append(
            once([*NPUCOMPAT, "run", "--matrix", "copies.toml", "--device", "cpu", "--workers", 1, *chosen], folder)
        )
    row(
        "Ten times the cases",
        f"{costs[1].seconds / costs[0].seconds:.1f} times the time, "
        f"{costs[1].megabytes / costs[0].megabytes:.1f} the memory",
    )


def users_tests(folder, tests):
    compile_runtime(folder / "kernels", sources=[cann_folders.DEVICE])
    env = cann_folders.variables_of(cann_folders.new_layout(folder / "Ascend", "9.2.0", folder / "kernels"))
    env |= {"TASK_QUEUE_ENABLE": "0", "ASCEND_RT_VISIBLE_DEVICES": "0,1"}
    files = sorted(tests.glob("test_*.py"))
    apart = sum(once([sys.executable, file], folder, env).seconds for file in files)
    (folder / "tests.toml").write_text(f'[suite]\ntests = "{tests}"\n')
    command = [
        *NPUCOMPAT,
        "run",
        "--fresh",
        "--matrix",
        "tests.toml",
        "--device",
        "npu",
        *(f"--op={file.name}" for file in files),
    ]
    for cards in (1, 2):
        together = once([*command, "--workers", cards], folder, env).seconds
        row(
            f"{len(files)} test files on {cards} card(s), against a process for each",
            f"{together / apart:.2f} of the time",
        )


with tempfile.TemporaryDirectory() as name:
    unit = import_time()
    for label, words in (
        ("`run --op sin --dtype float32`", ["run", "--fresh", "--op", "sin", "--dtype", "float32"]),
        ("`--help`", ["--help"]),
        ("`list`", ["list", "--matrix", ROOT / "matrix.toml"]),
    ):
        row(label, against(median([*NPUCOMPAT, *words], cwd=name).seconds, unit))
    if sys.argv[1:]:
        users_tests(Path(name), Path(sys.argv[1]).resolve())
    whole_suite(name, unit)
    tenfold(Path(name))
