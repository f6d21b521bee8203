"""torch_npu on the emulator."""

from collections.abc import Callable, Sequence

from npucompat.devices.base import Observation
from npucompat.devices.npu import Npu, on_emulator
from npucompat.errors import SetupError
from npucompat.model.facts import Evidence, Status
from npucompat.model.job import Settings


class Dry(Npu):
    def __init__(self, wanted: Settings) -> None:
        if not on_emulator():
            raise SetupError("A real CANN was loaded in place of the emulator. Check LD_PRELOAD.")
        from npucompat.emulator import machine

        self.trace, self.rules = machine.trace, machine.rules
        self.cann_rules = self.rules.source if self.rules else ""
        super().__init__(0, wanted)
        self.evidence = Evidence.DRY

    def begin_case(self, stops_without_values: bool = False) -> None:
        self.trace.clear()
        self.trace.lenient = not stops_without_values

    def synchronize(self) -> None:
        """The task queue is off, so every call has ended when it returns."""

    def observe(self, action: Callable[[], object]) -> Observation:
        self.trace.guarded = 1
        try:
            return super().observe(action)
        finally:
            self.trace.guarded = 0

    def classify(self, error: BaseException) -> Status:
        if self.trace.stopped:
            return Status.NEEDS_DEVICE
        status = super().classify(error)
        # The emulator has no environment to break: an absurd allocation is torch_npu's doing.
        return Status.ERROR if status is Status.NOT_RUN else status

    def documented_refusal(self, detail: str) -> str:
        for name in self.rules.missing if self.rules else ():
            if f"{name} or {name}GetWorkspaceSize" in detail:
                return f"{name} is missing (documented in CANN {self.cann_rules}, not measured)"
        return self.trace.refusal

    def why_doubtful(self) -> str:
        return self.trace.doubt

    def lacks_rules_for(self, kernels: Sequence[str]) -> bool:
        return not all(map(self.rules.covers, kernels)) if self.rules else bool(kernels)

    def best_status(self) -> Status:
        if self.why_no_values():
            return Status.DISPATCHED
        return Status.EMULATED if self.trace.computed or self.trace.refusal else Status.PASS

    def why_no_values(self) -> str:
        return self.trace.not_emulated or str((self.trace.stopped or b"").decode())

    def needs_values(self) -> bool:
        return bool(self.trace.output_wanted or self.trace.stopped or self.trace.given_up)
