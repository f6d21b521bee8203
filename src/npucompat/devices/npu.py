"""torch_npu on a device that computes."""

import contextlib
import ctypes
import functools
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
import torch_npu
from msgspec.structs import replace

from npucompat import torch_internals
from npucompat.devices import messages, routes, switches
from npucompat.devices.base import Arithmetic, Device, Observation
from npucompat.errors import SetupError
from npucompat.model.chips import is_first_generation
from npucompat.model.facts import Evidence, Route
from npucompat.model.job import CHANGE_RESULTS, VENDORS_JIT, Settings

_CANN_LIBRARY = re.compile(
    r"lib(ascendcl|acl_op_compiler|acl_rt|ge_runner|graph|hccl|nnopbase|runtime|opapi(_\w+)?|aclnn_\w+)\.so[.\d]*"
)


def mapped_cann_libraries() -> set[Path]:
    paths = set(re.findall(r"/.*", Path("/proc/self/maps").read_text(errors="surrogateescape")))
    return {Path(path) for path in paths if _CANN_LIBRARY.fullmatch(path.rpartition("/")[2])}


@functools.cache
def on_emulator() -> bool:
    return any(hasattr(ctypes.CDLL(str(path)), "npucompat_emulator") for path in mapped_cann_libraries())


def arithmetic_of(chip: str, switched_on: dict[str, bool]) -> Arithmetic:
    narrow = {unit: "hf32" for unit in ("matmul", "conv") if switched_on[f"{unit}_hf32"]}
    if is_first_generation(chip):
        narrow = {"matmul": "float16", "conv": "float16"}
    return Arithmetic(saturates=not switched_on["inf_nan"], cube=narrow)


class Npu(Device):
    has_formats = True

    def __init__(self, card: int, wanted: Settings, avoids_jit: bool = False) -> None:
        self.evidence = Evidence.TEST_KERNELS if on_emulator() else Evidence.NPU
        if self.evidence is Evidence.NPU and torch.version.cuda:
            raise SetupError(f"torch {torch.__version__} is a CUDA build. On an NPU, torch must be the CPU build.")
        count = torch_npu.npu.device_count()
        if card >= count:
            visible = os.environ.get("ASCEND_RT_VISIBLE_DEVICES", "unset")
            raise SetupError(f"No usable NPU: torch_npu finds {count}, and ASCEND_RT_VISIBLE_DEVICES is {visible}.")
        torch_npu.npu.set_device(card)
        torch_npu.npu.init()
        self.torch_device = torch.device("npu", card)
        self.chip = torch_npu.npu.get_device_name(card)
        # torch_npu refuses every capture with the second level of its task queue.
        if os.environ.get("TASK_QUEUE_ENABLE") != "2":
            self.new_graph = getattr(torch_npu.npu, "NPUGraph", None)
        self.queued = os.environ.get("TASK_QUEUE_ENABLE") != "0"
        # With JIT on, the 910 and the 310P would compile anew for each shape and dtype of the suite.
        self.jit_overridden = avoids_jit and wanted.jit_compile is None and torch_internals.compiles_just_in_time()
        switches.apply(replace(wanted, jit_compile=False) if self.jit_overridden else wanted)
        self.switches = switches.read()
        self.forbids_private_formats = wanted.allow_internal_format is False
        self.arithmetic = arithmetic_of(self.chip, self.switches)

    def settings(self) -> dict[str, str]:
        variables = {name: os.environ[name] for name in CHANGE_RESULTS if name in os.environ}
        shown = self.switches | ({VENDORS_JIT: True} if self.jit_overridden else {})
        return {name: str(value).lower() for name, value in shown.items()} | variables

    def card_count(self) -> int:
        return int(torch_npu.npu.device_count())

    def use_in_this_thread(self) -> None:
        torch_npu.npu.set_device(self.torch_device)

    def start_compiler(self) -> None:
        try:
            # Every release sends this to the compiler, on the chips that have one.
            torch_npu.npu_slice(torch.ones(4).to(self.torch_device), [0], [2])
            self.synchronize()
        except Exception as error:
            if messages.damages_process(error):
                raise

    def synchronize(self) -> None:
        torch_internals.npu_synchronize()
        if self.queued:
            # The task queue looks empty a moment before it owns up to an error. A further task waits that out.
            torch_npu.npu.Event().record()
            torch_internals.npu_synchronize()

    def observe(self, action: Callable[[], object]) -> Observation:
        if not (self.watches_routes and torch_internals.can_watch()):
            return super().observe(action)
        torch_internals.start_watching()
        try:
            raised = super().observe(action).raised
        finally:
            route, kernels = routes.route_of(torch_internals.stop_watching())
        # A call that was refused before it got anywhere took no route.
        return Observation(raised, None if raised and route is Route.HOST else route, kernels)

    @contextlib.contextmanager
    def allowing_private_formats(self) -> Iterator[None]:
        """Turns the switch on, which newer releases have off by default. A 950 keeps it off whatever is asked."""
        if self.forbids_private_formats or self.switches["allow_internal_format"]:
            yield
            return
        torch_npu.npu.config.allow_internal_format = True
        try:
            yield
        finally:
            torch_npu.npu.config.allow_internal_format = False

    def to_format(self, tensor: torch.Tensor, npu_format: int) -> torch.Tensor:
        return tensor if npu_format == -1 else torch_npu.npu_format_cast(tensor, npu_format)

    def format_of(self, tensor: torch.Tensor) -> int:
        return int(torch.ops.npu.get_npu_format(tensor))
