"""Every private call into torch and torch_npu, so that a new release can break only this file."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import torch
from torch.utils import _python_dispatch

_Result = TypeVar("_Result")


def run_backward(
    outputs: Sequence[Any], grad_outputs: Sequence[Any], inputs: Sequence[torch.Tensor], create_graph: bool = False
) -> list[Any]:
    """Does what torch.autograd.grad does. That function's checks import sympy, which costs every process a second."""
    engine: Any = torch.autograd.Variable._execution_engine
    keep_graph, wanted = create_graph, tuple(inputs)
    return list(
        engine.run_backward(outputs, grad_outputs, keep_graph, create_graph, wanted, True, accumulate_grad=False)
    )


def with_tangent(tensor: torch.Tensor, tangent: torch.Tensor) -> torch.Tensor:
    """Does what forward_ad.make_dual does. That function first compiles decompositions, which takes seconds."""
    return torch._make_dual(tensor, tangent, level=0)


def negative_view(tensor: torch.Tensor) -> torch.Tensor:
    """Flips the flag by which torch reads a tensor's memory as its negative."""
    return tensor._neg_view()


def has_no_memory(tensor: torch.Tensor) -> bool:
    """Tells whether it is a gradient that is known to be zero, and so was never allocated."""
    return tensor._is_zerotensor()


def storage_identity(tensor: torch.Tensor) -> int:
    """Identifies a tensor's storage. Its address would not, since that changes when the storage grows."""
    return int(tensor.untyped_storage()._cdata)


def has_storage(tensor: torch.Tensor) -> bool:
    return torch._C._has_storage(tensor) and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)


def share_memory(tensor: torch.Tensor, other: torch.Tensor) -> bool:
    return bool(torch._C._is_alias_of(tensor, other))  # type: ignore[attr-defined]


def base_of(tensor: torch.Tensor) -> torch.Tensor | None:
    """Returns the tensor of which this one is a view."""
    return tensor._base


def next_node_number() -> int:
    """Autograd numbers the nodes of each thread in the order in which it makes them."""
    return torch._C._autograd._get_sequence_nr()


def node_number(node: Any) -> int:
    return int(node._sequence_nr())


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def after_backward(step: Callable[[], None]) -> None:
    """Runs a step when the backward pass that is under way has ended."""
    torch.autograd.Variable._execution_engine.queue_callback(step)


def wants_every_gradient() -> bool:
    """Tells whether the backward pass under way is a whole one, and not `grad` or `backward(inputs=...)`."""
    return torch.autograd.Variable._execution_engine.is_checkpoint_valid()


def is_custom_operator(function: object) -> bool:
    return isinstance(function, (torch._ops.OpOverload, torch._ops.OpOverloadPacket)) and "aten." not in str(function)


_TorchDispatchMode: Any = _python_dispatch.TorchDispatchMode


class DispatchMode(_TorchDispatchMode):  # type: ignore[misc]
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise the mode's first use would import dynamo, which takes seconds."""
        return False


def without_dispatch_modes() -> contextlib.AbstractContextManager[Any]:
    return _python_dispatch._disable_current_modes()


def is_composite(operator: Any) -> bool:
    """Tells whether the operator is only made of others. In inference mode, such an operator reaches a mode whole."""
    return bool(operator.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd))


def below_dispatch_modes(operator: Any, tensors: Sequence[torch.Tensor], args: Any, kwargs: dict[str, Any]) -> Any:
    """Calls the operator's kernel past the modes, which still see the operators that the kernel calls."""
    core: Any = torch._C
    if operator.has_kernel_for_dispatch_key(core.DispatchKey.BackendSelect):
        return operator._op_dk(core.DispatchKey.BackendSelect, *args, **kwargs)
    is_on_cpu = all(tensor.is_cpu for tensor in tensors)
    return operator._op_dk(core.DispatchKey.CPU if is_on_cpu else core.DispatchKey.PrivateUse1, *args, **kwargs)


def around_restoring_storages(around: Callable[[Any, Any], contextlib.AbstractContextManager[None]]) -> None:
    """Enters `around(storage, dtype)` whenever `torch.load` moves a storage to its device. The dtype may be None."""
    restorer_for = torch.serialization._get_restore_location

    def watched_restorer_for(map_location: Any) -> Any:
        restore = restorer_for(map_location)  # type: ignore[no-untyped-call]

        def watched(storage: Any, location: str) -> Any:
            with around(storage, sys._getframe(1).f_locals.get("dtype")):
                return restore(storage, location)

        return watched

    torch.serialization._get_restore_location = watched_restorer_for


def cpu_keeps_float32() -> bool:
    """A program may let torch round the operands of float32 products. It means its device, but the CPU obeys too."""
    if getter := getattr(torch._C, "_get_fp32_precision_getter", None):
        return {getter("mkldnn", "matmul"), getter("mkldnn", "conv")} <= {"none", "ieee"}
    return torch.get_float32_matmul_precision() == "highest"


def all_schemas() -> list[Any]:
    return torch._C._jit_get_all_schemas()


@functools.cache
def _profiler_config() -> Any:
    profiler: Any = torch._C._profiler
    return profiler.ProfilerConfig(
        profiler.ProfilerState.CPU, False, False, False, False, False, profiler._ExperimentalConfig()
    )


def can_watch() -> bool:
    return hasattr(torch.autograd, "_enable_profiler_legacy")


def is_watching() -> bool:
    """Tells whether a profiler is running. There can be only one."""
    return bool(torch._C._autograd._profiler_enabled())


def start_watching() -> None:
    torch.autograd._enable_profiler_legacy(_profiler_config())  # type: ignore[attr-defined]


def stop_watching() -> tuple[str, ...]:
    """Returns the names of the profiler's events."""
    threads = torch.autograd._disable_profiler_legacy()  # type: ignore[attr-defined]
    return tuple([name for thread in threads for event in thread if (name := event.name()) and name[:2] != "__"])


def npu_synchronize() -> None:
    """Waits for the device. The public function also switches devices, which costs more than a small case."""
    sys.modules["torch_npu"]._C._npu_synchronize()


def npu_memory_stats() -> list[dict[str, Any]]:
    """Returns the allocator's statistics for each card. It opens no card that the program has not opened."""
    torch_npu = sys.modules["torch_npu"]
    cards = torch_npu.npu.device_count() if torch_npu.npu.is_initialized() else 0
    return [torch_npu._C._npu_memoryStats(card) for card in range(cards)]


def resets_of_memory_stats() -> list[tuple[Any, str]]:
    """Returns the module and the name of each function that makes the allocator forget its peaks or its failures."""
    own = sys.modules["torch_npu"]._C
    resets = [(own, "_npu_resetPeakMemoryStats"), (own, "_npu_resetAccumulatedMemoryStats")]
    resets += [(torch._C, "_accelerator_resetPeakStats"), (torch._C, "_accelerator_resetAccumulatedStats")]
    return [(module, name) for module, name in resets if hasattr(module, name)]


def compiles_just_in_time() -> bool:
    """Reads the JIT switch. The public function gives the chip's default where that is off, whatever was set."""
    torch_npu = sys.modules["torch_npu"]
    return bool(torch_npu._C._npu_getOption("jitCompile") == b"enable" or not torch_npu.npu.is_jit_compile_false())


def allows_internal_format() -> bool:
    """Reads `allow_internal_format`, whose public switch can only be written."""
    return bool(sys.modules["torch_npu"]._C._npu_getOption("ALLOW_INTERNAL_FORMAT") != b"disable")


@functools.cache
def _usual_dispatch_keys() -> list[Any]:
    """Returns the dispatch keys that a new thread includes and excludes."""
    with ThreadPoolExecutor(1) as thread:
        readers = (torch._C._dispatch_tls_local_include_set, torch._C._dispatch_tls_local_exclude_set)
        return [thread.submit(read).result() for read in readers]


@contextlib.contextmanager
def _without_callers_keys() -> Iterator[None]:
    """Turns the caller's dispatch keys off one by one, since torch 2.1 cannot set them all at once."""
    core: Any = torch._C
    views = core.DispatchKey.ADInplaceOrView
    was_excluded = core._dispatch_tls_is_dispatch_key_excluded(views)
    core._dispatch_tls_set_dispatch_key_excluded(views, False)
    try:
        with core._DisableTorchDispatch(), core._DisableAutocast(), core._DisableFuncTorch():
            yield
    finally:
        core._dispatch_tls_set_dispatch_key_excluded(views, was_excluded)


_FORCE_KEYS = getattr(torch._C, "_ForceDispatchKeyGuard", None)


def outside_any_operator(function: Callable[..., _Result], *arguments: Any) -> _Result:
    """Calls a function from inside an operator, with none of the caller's profiler, modes, autocast or autograd."""
    core: Any = torch._C
    core._autograd._enable_record_function(False)
    try:
        with (
            core._InferenceMode(False),
            _FORCE_KEYS(*_usual_dispatch_keys()) if _FORCE_KEYS else _without_callers_keys(),
            core.DisableTorchFunction(),
        ):
            return function(*arguments)
    finally:
        core._autograd._enable_record_function(True)
