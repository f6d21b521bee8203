"""What the suite needs from a device."""

import contextlib
import gc
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from npucompat import torch_internals
from npucompat.devices import messages
from npucompat.model.facts import Evidence, Route, Status
from npucompat.model.formats import is_private

# All but the largest cases fit into this many bytes.
_WORKING_MEMORY = 2**26


class Arithmetic(NamedTuple):
    """Ways in which a correct device departs from IEEE float32."""

    saturates: bool = False
    # For "matmul" and "conv": the narrower format that they compute float32 in.
    cube: dict[str, str] = {}  # noqa: RUF012


class Observation(NamedTuple):
    raised: Exception | None
    route: Route | None
    kernels: tuple[str, ...] = ()


class Device:
    evidence: Evidence
    torch_device: torch.device
    # A case may put its tensors on this card, which is not the current one.
    second_card: torch.device | None = None
    chip = ""
    # The CANN release whose published source the emulator follows.
    cann_constraints = ""
    has_formats = False
    watches_routes = True
    # This is the class of the device's graphs, if it has any.
    new_graph: Callable[[], Any] | None = None
    _capturing_stream: Any = None
    arithmetic = Arithmetic()
    # An error has left the process unfit for further cases.
    damaged = False
    # An error has said that a part of the stack is not installed.
    misses_a_part = False

    def settings(self) -> dict[str, str]:
        return {}

    def card_count(self) -> int:
        """Tells how many ranks of a collective can each have a device like this."""
        return 1

    def use_in_this_thread(self) -> None:
        """Each thread has its own current card."""

    def begin_case(self, stops_without_values: bool = False) -> None:
        """Forgets what earlier cases did. A kernel that cannot be emulated either raises, or leaves garbage."""

    def synchronize(self) -> None:
        """Waits for the device, so that an error lands on the case that caused it."""

    def observe(self, action: Callable[[], object]) -> Observation:
        try:
            try:
                action()
            finally:
                self.synchronize()
        except Exception as error:
            return Observation(error, Route.NATIVE)
        return Observation(None, Route.NATIVE)

    def capture(self, action: Callable[[], object]) -> Callable[[], None]:
        """Returns what replays the action. The graph lives as long as that."""
        assert self.new_graph
        graph, api = self.new_graph(), getattr(torch, self.torch_device.type)
        self.synchronize()
        # Only this gives the memory of earlier graphs back.
        api.empty_cache()
        self._capturing_stream = self._capturing_stream or api.Stream()
        with api.stream(self._capturing_stream):
            # If a capture fails to begin or to end, torch's allocator and generator go on capturing.
            was_damaged, self.damaged = self.damaged, True
            graph.capture_begin()
            try:
                action()
            finally:
                graph.capture_end()
                self.damaged = was_damaged
        replay: Callable[[], None] = graph.replay
        return replay

    def classify(self, error: BaseException) -> Status:
        self.damaged = self.damaged or messages.damages_process(error)
        self.misses_a_part = self.misses_a_part or messages.misses_a_part(error)
        return messages.status_of(error)

    def check_free_memory(self) -> None:
        """Raises if the device is too full to measure on."""
        torch.empty(_WORKING_MEMORY, dtype=torch.uint8, device=self.torch_device)

    def has_environment_fault(self) -> bool:
        """Tells, after a case that could not run, whether the next would fare the same. It may just be too large."""
        gc.collect()
        try:
            self.check_free_memory()
        except RuntimeError:
            return True
        return self.misses_a_part

    def start_compiler(self) -> None:
        """Starts the operator compiler, if the device has one that starts on first use. Raises if that fails."""

    def documented_refusal(self, error: BaseException | None) -> str:
        """Returns what CANN's constraints say against this case, which has raised `error`."""
        return ""

    def documented_narrowing(self) -> str:
        """Says so if CANN's source has a kernel of this case compute in a narrower dtype than it got."""
        return ""

    def why_doubtful(self) -> str:
        """Returns a reason if a real CANN may well have refused a call of this case that the emulator let in."""
        return ""

    def has_seen_wrong_arguments(self) -> bool:
        """Tells whether a kernel of this case got an index or a length that is out of range."""
        return False

    def lacks_constraints_for(self, kernels: Sequence[str]) -> bool:
        """Tells whether one of these kernels accepts every call only because CANN's source says nothing of it."""
        return False

    def best_status(self) -> Status:
        """Returns the status that this case gets if nothing is found to be wrong with it."""
        return Status.PASS

    def why_no_values(self) -> str:
        """Returns a reason if this case's device memory lacks computed values."""
        return ""

    def needs_values(self) -> bool:
        """Tells whether this case asked for values that were not computed."""
        return False

    def sparing_the_host(self) -> contextlib.AbstractContextManager[None]:
        """Inside this, a dry run only counts large kernels, and ends a call that copies a huge tensor to the host."""
        return contextlib.nullcontext()

    def has_spared_a_fallback(self) -> bool:
        """Tells whether this case's call was ended at such a copy."""
        return False

    def allowing_private_formats(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def to_format(self, tensor: torch.Tensor, npu_format: int) -> torch.Tensor:
        return tensor

    def format_of(self, tensor: torch.Tensor) -> int:
        return -1

    def is_blocked(self, tensor: torch.Tensor) -> bool:
        if not self.has_formats or tensor.is_cpu or torch_internals.has_no_memory(tensor):
            return False
        return is_private(self.format_of(tensor))
