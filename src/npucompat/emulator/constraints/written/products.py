"""The matrix products whose dtypes depend on the value of a scalar."""

from npucompat.emulator.constraints.written.declare import EVERY_CHIP, Call, Refused, constraint

_FLOAT32_EPSILON = 2**-23


@constraint("Addmv", "ops-nn: aclnn_addmv.cpp", EVERY_CHIP, since=(9, 0))
def _factors(call: Call) -> None:
    """A factor takes part in the promotion unless it is 1, and a floating result cannot be cast to integers."""
    if not call.out or "float" in call.out.dtype:
        return
    for name in ("alpha", "beta"):
        factor = getattr(call, name)
        if "float" in factor.dtype and abs(factor.value - 1) > _FLOAT32_EPSILON:
            raise Refused(f"out is {call.out.dtype}; with {name} in {factor.dtype} it takes a floating dtype")
