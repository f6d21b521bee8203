"""The kernels that take a list of indices."""

from npucompat.emulator.constraints.written.declare import EVERY_CHIP, Call, Refused, constraint


@constraint("IndexPutImpl", "ops-nn: aclnn_index_put_impl.cpp", EVERY_CHIP)
def _index_put(call: Call) -> None:
    if call.indices is None:
        raise Refused("indices is a null pointer; it takes a list")
