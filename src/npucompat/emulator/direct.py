"""Gives a program's large launches views of device memory, where the suite's get copies in float64.

The formulas are the same. Under `exec` they compute in float32, as the chip does, and under `check` in float64.
"""

from collections.abc import Sequence

import torch

from npucompat import torch_internals
from npucompat.emulator import PROGRAM_PRECISION
from npucompat.emulator.declare import cast, widened
from npucompat.emulator.formats import PLAIN
from npucompat.emulator.host_memory import POINTWISE
from npucompat.emulator.launches import KernelLaunch
from npucompat.emulator.memory import Tensor

# A launch with no more elements than this would gain nothing.
LARGE_ABOVE = 2**14
# These widen their own operands, a large weight in parts.
_PRODUCTS = frozenset(
    ("Mm", "Mv", "Dot", "Matmul", "MatmulWeightNz", "BatchMatMul", "Addmm", "AddmmWeightNz", "Baddbmm", "Addmv")
)  # fmt: skip
# The formulas of these change no input, take any strides, and lose no more in float32 than the chip would.
KERNELS = (
    POINTWISE
    | _PRODUCTS
    | frozenset(
        """
        Convolution ConvolutionBackward ConvDepthwise2d ConstantPadNd
        BatchNorm BatchNormBackward FastBatchNormBackward LayerNorm FastLayerNorm LayerNormWithImplMode
        LayerNormBackward GroupNorm GroupNormBackward RmsNorm RmsNormGrad AddRmsNorm
        Softmax SoftmaxBackward LogSoftmax LogSoftmaxBackward HardtanhBackward DropoutDoMask
        MaxPool2dWithMask MaxPool2dWithMaskBackward MaxPool2dWithIndices MaxPool2dWithIndicesBackward
        AvgPool2d AdaptiveAvgPool2d ReduceSum Mean ArgMax
        Cat Stack Tril Triu Embedding EmbeddingDenseBackward Index IndexSelect Gather
        """.split()  # noqa: SIM905
    )
)
# So do the formulas whose names begin like this.
FAMILIES = ("Foreach", "FlashAttentionScore", "FusedInferAttentionScore", "IncreFlashAttention", "PromptFlashAttention")
# The same holds for these operators of the legacy path, which older releases take for convolutions.
LEGACY = frozenset(
    """
    Conv2D Conv2DTranspose Conv2DBackpropInput Conv2DBackpropFilter
    Conv3D Conv3DTranspose Conv3DBackpropInput Conv3DBackpropFilter
    DepthwiseConv2D DepthwiseConv2DBackpropInput MatMul MatMulV2 BatchMatMulV2 GatherV2 GatherV2D
    """.split()  # noqa: SIM905
)
_DTYPES = frozenset(("float16", "bfloat16", "float32", "float64", "bool", "uint8", "int8", "int16", "int32", "int64"))


def _is_listed(launch: KernelLaunch) -> bool:
    if launch.is_legacy:
        return launch.name in LEGACY
    return launch.plain_name in KERNELS or launch.plain_name.startswith(FAMILIES)


def precision_for(launch: KernelLaunch, tensors: Sequence[Tensor]) -> torch.dtype | None:
    """Returns the dtype in which a large launch is computed from views, or None if it must get copies."""
    dtypes = {tensor.dtype for tensor in tensors}
    if not (PROGRAM_PRECISION and _is_listed(launch) and dtypes <= _DTYPES):
        return None
    # torch's sum of many squares loses far more in float32 than the chip's does.
    needs_float64 = "float64" in dtypes or launch.name == "aclnnForeachNorm"
    is_enough = PROGRAM_PRECISION == "float32" and not needs_float64 and torch_internals.cpu_keeps_float32()
    return torch.float32 if is_enough else torch.float64


def copied(launch: KernelLaunch, tensors: list[Tensor], dtype: torch.dtype) -> list[Tensor]:
    """Returns the tensors that take memory on the host. A weight takes none if it is used where it lies."""
    name = launch.plain_name
    if name not in ("Embedding", "Addmm", "Matmul", "Mm") or launch.is_legacy:
        return tensors
    weight = launch.inputs[{"Embedding": 0, "Addmm": 2}.get(name, 1)]
    is_plain_matrix = weight.format in PLAIN and len(weight.shape) == 2 and min(weight.steps) == 1
    if is_plain_matrix and (name == "Embedding" or weight.torch_dtype is dtype):
        return [one for one in tensors if one is not weight]
    return tensors


def read(launch: KernelLaunch, tensor: Tensor, widen: bool) -> torch.Tensor:
    values = tensor.view()
    if widen and launch.plain_name not in _PRODUCTS:
        return cast(values, widened(values.dtype))
    return values
