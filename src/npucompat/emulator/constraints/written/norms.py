"""The fused norms and activations."""

import math

from npucompat.emulator.constraints.written.declare import Call, Refused, at_least, constraint, multiple_of


def _normalises(call: Call, name: str, least_leading: int = 0) -> None:
    """gamma has the shape of the last dimensions of the input."""
    call.needs_rank(name, *range(1 + least_leading, 9))
    shape = call.shape(name)
    call.needs_shape("gamma", *(shape[start:] for start in reversed(range(least_leading, len(shape)))))


@constraint("RmsNorm|GemmaRmsNorm", "ops-nn: rms_norm_tiling.cpp")
def _rms_norm(call: Call) -> None:
    _normalises(call, "x")
    at_least("epsilon", call.epsilon, 0)


@constraint("RmsNormGrad", "ops-nn: rms_norm_grad_tiling.cpp")
def _rms_norm_gradient(call: Call) -> None:
    _normalises(call, "x")
    call.needs_shape("dy", call.x.shape)


@constraint("AddRmsNorm", "ops-nn: add_rms_norm_tiling.cpp")
def _add_rms_norm(call: Call) -> None:
    _normalises(call, "x1")
    call.needs_shape("x2", call.x1.shape)
    at_least("epsilon", call.epsilon, 0)


@constraint("AddLayerNorm", "ops-nn: add_layer_norm_tiling.cpp")
def _add_layer_norm(call: Call) -> None:
    _normalises(call, "x1")
    call.needs_shape("x2", call.x1.shape)
    call.needs_shape("beta", call.gamma.shape)


@constraint("DeepNorm", "ops-nn: deep_norm_tiling.cpp")
def _deep_norm(call: Call) -> None:
    _normalises(call, "x", least_leading=1)
    call.needs_shape("gx", call.x.shape)
    if call.gamma:
        call.needs_shape("beta", call.gamma.shape)


@constraint("AddRmsNormDynamicQuant(V2)?", "ops-nn: add_rms_norm_dynamic_quant_tiling.cpp")
def _add_rms_norm_dynamic_quant(call: Call) -> None:
    call.needs_rank("x2", len(call.x1.shape))
    for name in ("gamma", "smoothScale1", "smoothScale2"):
        call.needs_shape(name, call.x1.shape[-1:])
    if call.epsilon <= 0:
        raise Refused(f"epsilon is {call.epsilon}; it takes more than 0")


@constraint("SwiGlu|SwiGluGrad", "ops-nn: swi_glu_tiling.cpp")
def _swiglu(call: Call) -> None:
    call.needs_axis("dim", "x")
    multiple_of("the number of elements from dim on", math.prod(call.x.shape[call.dim :]), 2)


@constraint("ClippedSwiglu", "ops-nn: clipped_swiglu_tiling.cpp")
def _clipped_swiglu(call: Call) -> None:
    call.needs_axis("dim", "x")
    multiple_of("the size of dim", call.x.shape[call.dim], 2)
    call.needs_rank("groupIndex", 1)
    call.needs_dtype("groupIndex", "int64")
