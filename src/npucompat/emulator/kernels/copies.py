"""Kernels that copy, convert and fill. torch_npu puts them around other operators."""

from msgspec.structs import replace
from torch import Tensor

from npucompat.emulator.declare import Kernel, Legacy
from npucompat.emulator.failures import WrongArguments
from npucompat.emulator.launches import KernelLaunch


def _broadcast(target: Tensor, source: Tensor) -> Tensor:
    try:
        return source.expand(target.shape)
    except RuntimeError:
        if source.numel() == target.numel():
            raise
        raise WrongArguments(f"{list(source.shape)} does not broadcast to {list(target.shape)}") from None


def _whole_storage(x: Tensor, launch: KernelLaunch) -> None:
    """torch_npu describes the output with the shape of a view, but converts all the storage behind it."""
    replace(launch.out, shape=tuple(x.shape)).write(x)


KERNELS = [
    Kernel("InplaceCopy", _broadcast, exact=True),
    Kernel("Cast", lambda x, dtype: x, exact=True),
    Kernel("NpuFormatCast", lambda x: x, exact=True),
    Kernel("InplaceZero", lambda x: 0, exact=True),
    Kernel("InplaceOne", lambda x: 1, exact=True),
    Kernel("InplaceFillScalar", lambda x, value: value, exact=True),
    Kernel("InplaceFillTensor", lambda x, value: value.reshape(()), exact=True),
    *(Legacy(name, _whole_storage, exact=True) for name in ("Identity", "TransData")),
    *(Legacy(name, lambda x: x, exact=True) for name in ("TensorMove", "Cast")),
]
