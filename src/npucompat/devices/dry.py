"""The suite's device in a dry run: torch_npu on the emulator, whose launches it watches."""

import contextlib
import importlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch

from npucompat.devices.base import Observation
from npucompat.devices.npu import Npu, on_emulator
from npucompat.emulator import planning, stream
from npucompat.emulator.failures import (
    BAD_PARAMETER,
    INTERNAL_ERROR,
    CannError,
    CollectiveError,
    WrongArguments,
    incident_of,
)
from npucompat.emulator.launches import Collective, Copy, KernelLaunch, Launch, ShapeRead
from npucompat.emulator.memory import Tensor
from npucompat.emulator.shapes_only import counting
from npucompat.errors import SetupError
from npucompat.model.facts import Evidence, Status
from npucompat.model.job import Incident, IncidentKind, Settings

# The CPU is not asked to compute on more bytes than this, for a call whose values are not judged.
_MOST_BYTES_TO_HOST = 2**26


@dataclass
class _Seen:
    """What has happened on the emulator since the case began."""

    has_kernels: bool = False
    # A kernel could not be computed and the case went on, so device memory holds garbage.
    has_garbage: bool = False
    needs_values: bool = False
    # These tell why the first such kernel was not computed, and why CANN's constraints refused the last call.
    not_emulated: str = ""
    refusal: str = ""
    doubt: str = ""
    has_spared_a_fallback: bool = False
    has_wrong_arguments: bool = False
    narrowing: str = ""


def load_emulator() -> None:
    """Reads the kernels and the constraints before the forks, each of which would do so again."""
    if on_emulator():
        importlib.import_module("npucompat.emulator.bridge")
        planning.load_tables()


class Dry(Npu):
    def __init__(self, wanted: Settings, card: int = 0) -> None:
        if not on_emulator():
            raise SetupError("A real CANN was loaded in place of the emulator. Check LD_PRELOAD.")
        # This module opens the emulator's library, which must be loaded by now.
        from npucompat.emulator.bridge import shared

        self._shared, self._seen = shared, _Seen()
        self._stops_without_values, self._is_observing = True, False
        self._compute, stream.executor = stream.executor, self._execute
        stream.watchers.append(self._watch)
        self.constraints = planning.constraints
        self.cann_constraints = self.constraints.source if self.constraints else ""
        super().__init__(card, wanted)
        self.evidence = Evidence.DRY
        # Only an emulated card is sure to be free. A real one may be in use by others.
        if card + 1 < self.card_count():
            self.second_card = torch.device("npu", card + 1)

    def _watch(self, event: Launch | Incident) -> None:
        seen = self._seen
        if isinstance(event, KernelLaunch):
            seen.has_kernels, seen.doubt = True, event.doubt or seen.doubt
            if event.narrowings:
                seen.narrowing = event.narrowings[0].text
        elif isinstance(event, Collective):
            seen.has_kernels = True
        elif isinstance(event, Incident) and event.kind is IncidentKind.REFUSED:
            seen.refusal = event.detail
        elif isinstance(event, Incident) and event.kind is not IncidentKind.COLLECTIVE_FAILED:
            seen.not_emulated, seen.needs_values = seen.not_emulated or event.detail, True

    def _execute(self, launch: Launch) -> Sequence[Tensor] | None:
        """A kernel that cannot be computed leaves garbage, so that the case still shows its shapes and dtypes."""
        if self._seen.has_garbage:
            self._execute_on_garbage(launch)
            return None
        try:
            return self._compute(launch)
        except Exception as error:
            if self._stops_without_values or isinstance(error, CannError | CollectiveError):
                raise
            self._seen.has_garbage, self._seen.has_wrong_arguments = True, isinstance(error, WrongArguments)
            self._seen.not_emulated = self._seen.not_emulated or incident_of(launch.name, error).detail
            self._tell_library()
            return None

    def _tell_library(self) -> None:
        """Small copies and waits need not enter Python, unless they move garbage or are only counted."""
        self._shared.sees_only_kernels = not self._seen.has_garbage and self._compute != self._count

    def _execute_on_garbage(self, launch: Launch) -> None:
        """An error here ends the call before torch_npu acts on garbage."""
        if isinstance(launch, ShapeRead):
            self._seen.needs_values = True
            raise CannError(INTERNAL_ERROR)
        if isinstance(launch, Copy) and launch.to_host:
            self._seen.needs_values = True
            if self._is_observing:
                raise CannError(BAD_PARAMETER)
        if not isinstance(launch, KernelLaunch):
            self._compute(launch)

    def _count(self, launch: Launch) -> Sequence[Tensor] | None:
        if isinstance(launch, Copy) and launch.to_host and launch.size > _MOST_BYTES_TO_HOST:
            self._seen.has_spared_a_fallback = True
            raise CannError(BAD_PARAMETER)
        return counting.count(launch)

    @contextlib.contextmanager
    def sparing_the_host(self) -> Iterator[None]:
        usual, self._compute = self._compute, self._count
        self._tell_library()
        try:
            yield
        finally:
            self._compute = usual
            self._tell_library()

    def has_spared_a_fallback(self) -> bool:
        return self._seen.has_spared_a_fallback

    def begin_case(self, stops_without_values: bool = False) -> None:
        self._seen, self._shared.stopped = _Seen(), None
        self._stops_without_values = stops_without_values
        self._tell_library()

    def synchronize(self) -> None:
        """The task queue is off, so every call has ended when it returns."""

    def observe(self, action: Callable[[], object]) -> Observation:
        self._is_observing = True
        try:
            return super().observe(action)
        finally:
            self._is_observing = False

    def classify(self, error: BaseException) -> Status:
        if self._shared.stopped:
            return Status.NEEDS_DEVICE
        status = super().classify(error)
        # The emulator has no environment to break: an absurd allocation is torch_npu's doing.
        return Status.ERROR if status is Status.NOT_RUN else status

    def documented_refusal(self, error: BaseException | None) -> str:
        if self.constraints:
            for name in self.constraints.missing:
                if f"{name} or {name}GetWorkspaceSize" in str(error):
                    return f"{name} is missing (documented in CANN {self.constraints.source}, not measured)"
        return self._seen.refusal

    def why_doubtful(self) -> str:
        return self._seen.doubt

    def has_seen_wrong_arguments(self) -> bool:
        return self._seen.has_wrong_arguments

    def lacks_constraints_for(self, kernels: Sequence[str]) -> bool:
        return not all(map(planning.has_constraints, kernels))

    def documented_narrowing(self) -> str:
        return self._seen.narrowing

    def best_status(self) -> Status:
        if self.why_no_values():
            return Status.DISPATCHED
        return Status.EMULATED if self._seen.has_kernels or self._seen.refusal else Status.PASS

    def why_no_values(self) -> str:
        return self._seen.not_emulated or str((self._shared.stopped or b"").decode())

    def needs_values(self) -> bool:
        return self._seen.needs_values or bool(self._shared.stopped)
