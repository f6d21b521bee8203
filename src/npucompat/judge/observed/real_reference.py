"""Gives the suite's reference the program's inputs. A device takes calls that the CPU does not, so it tries harder."""

from collections.abc import Sequence

import numpy as np

from npucompat.devices import messages
from npucompat.judge.observed.call import ObservedCall
from npucompat.judge.reference import NoReference, Reference
from npucompat.judge.tensors import from_stored, to_values
from npucompat.suite.cases import Case
from npucompat.suite.dtypes import Array


class RealReference(Reference):
    def __init__(self, case: Case, call: ObservedCall, identities: Sequence[int] = ()) -> None:
        """Differentiated inputs with one number in `identities` are one tensor, and share their gradient."""
        super().__init__(case, [taken.stored for taken in call.inputs])
        self._call, self._identities = call, identities

    def _run_in_own_dtypes(self) -> list[str]:
        """Where the CPU cannot tell the dtypes, as under the device's autocast, the device's own are taken."""
        observed = [taken.dtype for taken in self._call.outputs]
        if self.operator.reference:
            return super()._run_in_own_dtypes()
        try:
            return observed if self._call.is_autocast else super()._run_in_own_dtypes()
        except NoReference:
            return observed

    def _forward(self, inputs: Sequence[Array]) -> list[Array]:
        try:
            return super()._forward(inputs)
        except NoReference as error:
            if self.operator.reference:
                raise
            if messages.lacks_dtype(error.__cause__):
                # A device may count whole numbers where the CPU wants floats, as in histc.
                return super()._forward([one.astype(np.float64) if one.dtype.kind in "iu" else one for one in inputs])
        # Some operators take no float64, as those of GradScaler.
        tensors = list(map(from_stored, self.stored, self.input_dtypes))
        return [to_values(output) for output in self._on_cpu(tensors, self.case.dtype)]

    def _backward(self, arrays: Sequence[Array]) -> list[Array]:
        parts = list(zip(self._identities, super()._backward(arrays), strict=True))
        return [np.asarray(sum(part for other, part in parts if other == one)) for one in self._identities]
