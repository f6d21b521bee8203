"""The kernels of torch_npu's own fused operators, for norms, activations, rotary embeddings and sampling."""

import math
from typing import Any

import torch
from torch import Tensor

from npucompat.emulator.declare import Formula, Kernel, Legacy
from npucompat.emulator.kernels.activations import gelu, softmax_gradient, swish
from npucompat.emulator.kernels.gradients import gradient
from npucompat.emulator.kernels.normalisation import group_norm, last_dims, layer_norm, layer_norm_gradients
from npucompat.emulator.kernels.validation import in_range
from npucompat.emulator.launches import KernelLaunch

# The masked softmax gives this value to a hidden score.
_MASKED = -10000.0
INTERLEAVE_HALF = 3
_ROTARY_MODES = {"half": 0, "interleave": 1, "quarter": 2}


def rms_norm(x: Tensor, gamma: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    rstd = (x.square().mean(last_dims(gamma.dim()), keepdim=True) + eps).rsqrt()
    return x * rstd * gamma, rstd


def _rms_norm_backward(grad_output: Tensor, x: Tensor, rstd: Tensor, gamma: Tensor) -> Any:
    rstd = rstd.reshape(*x.shape[: -gamma.dim()], *[1] * gamma.dim())
    standard, weighted = x * rstd, grad_output * gamma
    by_input = (weighted - standard * (weighted * standard).mean(last_dims(gamma.dim()), keepdim=True)) * rstd
    return by_input, (grad_output * standard).sum_to_size(gamma.shape)


def _add_rms_norm_cast(x: Tensor, other: Tensor, gamma: Tensor, eps: float, launch: KernelLaunch) -> Any:
    result, rstd = rms_norm(x + other, gamma, eps)
    return result.to(launch.outputs[1].torch_dtype), result, rstd, x + other


def _add_layer_norm(x: Tensor, other: Tensor, gamma: Tensor, beta: Tensor, bias: Any, eps: float, _: bool) -> Any:
    total = x + other if bias is None else x + other + bias
    return *layer_norm(total, gamma.shape, gamma, beta, eps), total


def _add_layer_norm_backward(grad_output: Tensor, x: Tensor, other: Tensor, *rest: Any) -> Any:
    rstd, mean, gamma, into_sum = rest
    by_input, by_gamma, by_beta = layer_norm_gradients(grad_output, x + other, gamma.shape, mean, rstd, gamma)
    return by_input if into_sum is None else by_input + into_sum, by_gamma, by_beta


def _deep_norm(x: Tensor, gx: Tensor, beta: Tensor, gamma: Tensor, alpha: float, eps: float) -> Any:
    result, mean, rstd = layer_norm(alpha * x + gx, gamma.shape, gamma, beta, eps)
    return mean, rstd, result


def _deep_norm_backward(grad_output: Tensor, x: Tensor, gx: Tensor, gamma: Tensor, *rest: Any) -> Any:
    mean, rstd, alpha = rest
    by_sum, by_gamma, by_beta = layer_norm_gradients(grad_output, alpha * x + gx, gamma.shape, mean, rstd, gamma)
    return alpha * by_sum, by_sum, by_beta, by_gamma


def _group_norm_swish(x: Tensor, gamma: Any, beta: Any, groups: int, eps: float, active: bool, scale: float) -> Any:
    result, mean, rstd = group_norm(x, gamma, beta, groups, eps)
    return swish(result, scale) if active else result, mean, rstd


def _swiglu(x: Tensor, dim: int) -> Tensor:
    gate, value = x.chunk(2, dim)
    return swish(gate) * value


def _geglu(x: Tensor, dim: int, approximate: int, gate_is_left: bool = False) -> tuple[Tensor, Tensor]:
    gate, value = x.chunk(2, dim)[:: 1 if gate_is_left else -1]
    opened = gelu(gate, tanh=approximate)
    return opened * value, opened


def _geglu_backward(grad_output: Tensor, x: Tensor, opened: Tensor, *settings: Any) -> Any:
    return gradient(lambda own: _geglu(own, *settings)[0], grad_output, x)


def rotary(x: Tensor, cos: Tensor, sin: Tensor, mode: int, rotation: Tensor | None = None) -> Tensor:
    if rotation is not None:
        return x * cos + x @ rotation * sin
    if mode == INTERLEAVE_HALF:
        x, mode = torch.cat((x[..., ::2], x[..., 1::2]), -1), 0
    # Each of these blocks has its two halves turned.
    blocks = (1, x.shape[-1] // 2, 2)[mode]
    first, second = torch.unflatten(x, -1, (blocks, 2, -1)).unbind(-2)
    return x * cos + torch.stack((-second, first), -2).flatten(-3) * sin


def _rotary_backward(grad_output: Tensor, cos: Tensor, sin: Tensor, x: Tensor | None, mode: int) -> Any:
    if x is None:
        return gradient(lambda own: rotary(own, cos, sin, mode), grad_output, grad_output), None, None
    return gradient(lambda own, c, s: rotary(own, c, s, mode), grad_output, x, cos, sin)


def _rotary_pair(query: Tensor, key: Tensor, cos: Tensor, sin: Tensor, layout: int, mode: str = "half") -> Any:
    return [rotary(x, cos, sin, _ROTARY_MODES[mode]) for x in (query, key)]


def _rotary_from_cache(positions: Tensor, query: Tensor, key: Tensor, cache: Tensor, *settings: Any) -> Any:
    sections, head, halves, *interleaved = settings
    angles = torch.stack(cache[in_range(positions, len(cache), "position")].chunk(2, -1))
    if positions.dim() > 1 and any(interleaved):
        angles, all_rows = angles[:, 0].clone(), angles
        for row in (1, 2):
            angles[..., row : 3 * sections[1] : 3] = all_rows[:, row, :, row : 3 * sections[1] : 3]
    elif positions.dim() > 1:
        angles = torch.cat([part[:, row] for row, part in enumerate(torch.split(angles, sections, -1))], -1)
    (cos, sin), size = angles[:, :, None], cache.shape[1]
    first, second = (slice(size // 2), slice(size // 2, size)) if halves else (slice(0, size, 2), slice(1, size, 2))
    results = [x.reshape(len(x), -1, head) for x in (query, key)]
    for x in results:
        x[..., first], x[..., second] = (
            x[..., first] * cos - x[..., second] * sin,
            x[..., second] * cos + x[..., first] * sin,
        )
    return results


def _clipped_swiglu(
    x: Tensor, counts: Any, dim: int, alpha: float, limit: float, bias: float, interleaved: bool
) -> Tensor:
    if counts is not None or (interleaved and dim not in (-1, x.dim() - 1)):
        raise NotImplementedError("groups, or interleaving before the last dimension")
    gate, value = (x[..., ::2], x[..., 1::2]) if interleaved else x.chunk(2, dim)
    return swish(gate.clamp(max=limit), alpha) * (value.clamp(-limit, limit) + bias)


def _top_k_top_p(logits: Tensor, p: Tensor | None, k: Tensor | None) -> Tensor:
    if k is not None:
        k = in_range(k, logits.shape[1] + 1, "k", low=1)
        least = logits.sort(descending=True).values.take_along_dim(k[:, None] - 1, 1)
        logits = torch.where(logits < least, -math.inf, logits)
    if p is None:
        return logits
    ascending, order = logits.sort(stable=True)
    dropped = ascending.softmax(1).cumsum(1) <= 1 - p[:, None]
    dropped[:, -1] = False
    return logits.masked_fill(dropped.scatter(1, order, dropped), -math.inf)


def _with_given_mask(formula: Formula) -> Formula:
    def checked(*arguments: Any) -> Any:
        if arguments[-1]:
            raise NotImplementedError("a fixed triangular mask")
        return formula(*arguments[:-1])

    return checked


def _masked_softmax_backward(grad_output: Tensor, y: Tensor, hidden: Tensor, scale: float) -> Tensor:
    return (softmax_gradient(grad_output, y, -1) * scale).masked_fill(hidden, 0)


def _gating(x: Tensor, finished: Tensor | None, k: int) -> Any:
    shares, experts = (one[..., :k] for one in x.softmax(-1).sort(dim=-1, descending=True, stable=True))
    if finished is not None:
        experts = experts.masked_fill(finished[..., None], x.shape[-1])
    return shares, experts, torch.arange(experts.numel(), dtype=torch.int32).reshape(k, -1).T


def _masked_softmax(x: Tensor, hidden: Tensor, scale: float) -> Tensor:
    return (x * scale).masked_fill(hidden, _MASKED).softmax(-1)


def _add_rms_norm(x: Tensor, other: Tensor, gamma: Tensor, eps: float) -> Any:
    return (*rms_norm(x + other, gamma, eps), x + other)


def _hidden(x: Tensor, mask: Tensor | None, fixed_triu_mask: bool) -> Tensor:
    if fixed_triu_mask:
        return torch.ones(x.shape[-2:], dtype=torch.bool).triu(1)
    return torch.zeros((), dtype=torch.bool) if mask is None else mask.bool()


KERNELS = [
    Kernel("RmsNorm", rms_norm, outs=2),
    Kernel("RmsNormGrad", _rms_norm_backward, outs=2),
    Kernel("GemmaRmsNorm", lambda x, gamma, eps: rms_norm(x, 1 + gamma, eps), outs=2),
    Kernel("AddRmsNorm", _add_rms_norm, outs=3),
    Kernel("AddRmsNormCast", _add_rms_norm_cast, outs=4),
    Kernel("AddLayerNorm", _add_layer_norm, outs=4),
    Kernel("AddLayerNormGrad", _add_layer_norm_backward, outs=3),
    Kernel("DeepNorm", _deep_norm, outs=3),
    Kernel("DeepNormGrad", _deep_norm_backward, outs=4),
    Kernel("GroupNormSilu", lambda x, w, b, groups, eps: _group_norm_swish(x, w, b, groups, eps, True, 1.0), outs=3),
    Kernel("GroupNormSwish", lambda x, w, b, groups, _, *rest: _group_norm_swish(x, w, b, groups, *rest), outs=3),
    Kernel("SwiGlu", _swiglu),
    Kernel("SwiGluGrad", lambda grad_output, x, dim: gradient(lambda own: _swiglu(own, dim), grad_output, x)),
    *(Kernel(name, _geglu, outs=2) for name in ("GeGlu", "GeGluV3")),
    *(Kernel(name, _geglu_backward) for name in ("GeGluBackward", "GeGluV3Backward")),
    *(Kernel(name, rotary) for name in ("RotaryPositionEmbedding", "RotaryPositionEmbeddingV2")),
    Kernel("RotaryPositionEmbeddingGrad", _rotary_backward, outs=3),
    *(Kernel(name, _rotary_pair, outs=0, updates=(0, 1)) for name in ("ApplyRotaryPosEmb", "ApplyRotaryPosEmbV2")),
    Kernel(
        "ScaledMaskedSoftmax",
        _with_given_mask(_masked_softmax),
    ),
    Kernel("ScaledMaskedSoftmaxBackward", _with_given_mask(_masked_softmax_backward)),
    Kernel("InterleaveRope", lambda x, cos, sin: rotary(x, cos, sin, INTERLEAVE_HALF)),
    *(Kernel(name, _rotary_from_cache, outs=2) for name in ("RopeWithSinCosCache", "RopeWithSinCosCacheV2")),
    Kernel("ClippedSwiglu", _clipped_swiglu),
    Kernel("ApplyTopKTopP", _top_k_top_p),
    Kernel("MoeGatingTopKSoftmax", _gating, outs=3),
    Legacy("RotaryMul", lambda x, cos, sin: rotary(x, cos, sin, 0)),
    Legacy("RotaryMulGrad", lambda x, cos, sin, dy: _rotary_backward(dy, cos, sin, x, 0)),
    Legacy("RmsNorm", lambda x, gamma, *, epsilon: rms_norm(x, gamma, epsilon)),
    Legacy("RmsNormGrad", _rms_norm_backward),
    Legacy("AddRmsNorm", lambda x, y, gamma, *, epsilon: _add_rms_norm(x, y, gamma, epsilon)),
    Legacy(
        "AddLayerNorm", lambda x, y, gamma, beta, *, epsilon: _add_layer_norm(x, y, gamma, beta, None, epsilon, True)
    ),
    Legacy("AddLayerNormGrad", _add_layer_norm_backward),
    Legacy("DeepNormGrad", lambda *tensors, alpha: _deep_norm_backward(*tensors, alpha)),
    Legacy("DeepNorm", lambda x, gx, beta, gamma, *, alpha, epsilon: _deep_norm(x, gx, beta, gamma, alpha, epsilon)),
    Legacy(
        "GroupNormSwish",
        lambda x, gamma, beta, *, num_groups, eps, activate_swish: _group_norm_swish(
            x, gamma, beta, num_groups, eps, activate_swish, 1.0
        ),
    ),
    Legacy(
        "ScaledMaskedSoftmax",
        lambda x, mask, *, scale, fixed_triu_mask: _masked_softmax(x, _hidden(x, mask, fixed_triu_mask), scale),
    ),
    Legacy(
        "ScaledMaskedSoftmaxGrad",
        lambda dy, y, mask, *, scale, fixed_triu_mask: _masked_softmax_backward(
            dy, y, _hidden(y, mask, fixed_triu_mask), scale
        ),
    ),
]
