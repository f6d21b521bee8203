"""Losses and their gradients."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from npucompat.emulator.declare import Call, Formula, Kernel, aten, gradient
from npucompat.emulator.kernels.validation import in_range

_NONE, _MEAN, _SUM, _BATCH_MEAN = range(4)


def _divisor(terms: Tensor, reduction: int) -> int:
    return terms.numel() if reduction == _MEAN else len(terms) if reduction == _BATCH_MEAN and terms.dim() else 1


def _reduced(terms: Tensor, reduction: int) -> Tensor:
    return terms if reduction == _NONE else terms.sum() / _divisor(terms, reduction)


def _flowed(grad: Tensor, slopes: Tensor, reduction: int) -> Tensor:
    return grad * slopes / _divisor(slopes, reduction)


def _pointwise(name: str, term: Formula, slope: Formula, weights: int = 0) -> list[Kernel]:
    """A loss and its Backward. Both take the input, the target and `weights`, then the reduction and any settings."""
    place = 2 + weights
    return [
        Kernel(name, lambda *given: _reduced(term(*given[:place], *given[place + 1 :]), given[place]), promotes=True),
        Kernel(
            f"{name}Backward",
            lambda grad, *given: _flowed(grad, slope(*given[:place], *given[place + 1 :]), given[place]),
            promotes=True,
        ),
    ]


def _weighted(terms: Tensor, weight: Tensor | None) -> Tensor:
    return terms if weight is None else terms * weight


def _smooth_l1(x: Tensor, y: Tensor, beta: float) -> Tensor:
    gap = (x - y).abs()
    return torch.where(gap < beta, 0.5 * gap * gap / beta, gap - 0.5 * beta)


def _bce(x: Tensor, y: Tensor, weight: Tensor | None) -> Tensor:
    """The manual leaves 0 and 1 open, so the bounds here and in the slope are torch's."""
    return _weighted((y - 1) * (-x).log1p().clamp(min=-100) - y * x.log().clamp(min=-100), weight)


def _bce_with_logits(x: Tensor, y: Tensor, weight: Tensor | None, positive: Tensor | None) -> Tensor:
    return _weighted((y - 1) * F.logsigmoid(-x) - _weighted(y, positive) * F.logsigmoid(x), weight)


def _bce_with_logits_slope(x: Tensor, y: Tensor, weight: Tensor | None, positive: Tensor | None) -> Tensor:
    return _weighted((1 - y) * x.sigmoid() - _weighted(y, positive) * (-x).sigmoid(), weight)


def _kl_backward(grad: Tensor, x: Tensor, y: Tensor, reduction: int, is_log: bool) -> Tensor:
    slopes = torch.zeros_like(x) - (y.exp() if is_log else y)
    return _flowed(grad, slopes, reduction).sum_to_size(x.shape)


def _kl_target_backward(grad: Tensor, x: Tensor, y: Tensor, reduction: int, is_log: bool) -> Tensor:
    slopes = y.exp() * (y - x + 1) if is_log else torch.where(y == 0, 0, y.log() - x + 1)
    return _flowed(grad, slopes, reduction).sum_to_size(y.shape)


def _nll(name: str, forward: Formula, backward: Formula) -> list[Kernel]:
    return [
        Kernel(name, lambda x, target, *rest: forward(x, target.long(), *rest), outs=2),
        Kernel(f"{name}Backward", lambda grad, x, target, *rest: backward(grad, x, target.long(), *rest)),
    ]


def _cross_entropy(
    x: Tensor, target: Tensor, weight: Tensor | None, reduction: str, ignored: int, smoothing: float
) -> Tensor:
    return F.cross_entropy(
        x, target.long(), weight, ignore_index=ignored, reduction=reduction, label_smoothing=smoothing
    )


def _cross_entropy_backward(
    grad: Tensor, log_probs: Tensor, target: Tensor, weight: Tensor | None, z_grad: Any, z_sums: Any,
    reduction: str, ignored: int, smoothing: float, z_scale: float,
) -> Any:  # fmt: skip
    if z_scale:
        raise NotImplementedError("a z-loss")
    return gradient(lambda x: _cross_entropy(x, target, weight, reduction, ignored, smoothing), grad, log_probs)


def _ctc_paths(log_probs: Tensor, targets: Tensor, lengths: list[int], target_lengths: list[int], blank: int) -> Any:
    # torch would read beyond its input. A row may be padded with anything.
    labels = targets
    if targets.dim() == 2:
        labels = targets[
            torch.arange(targets.shape[1], dtype=torch.long) < torch.tensor(target_lengths, dtype=torch.long)[:, None]
        ]
    in_range(labels, log_probs.shape[-1], "label")
    return aten._ctc_loss(log_probs, targets.long(), lengths, target_lengths, blank)


def _ctc(
    log_probs: Tensor, targets: Tensor, lengths: list[int], target_lengths: list[int], blank: int,
    finite: bool, call: Call,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    loss, alpha = _ctc_paths(log_probs, targets, lengths, target_lengths, blank)
    padding = call.outputs[1].shape[-1] - alpha.shape[-1]
    return loss.masked_fill(loss.isinf(), 0) if finite else loss, F.pad(alpha, (0, padding))


def _ctc_backward(
    grad: Tensor, log_probs: Tensor, targets: Tensor, lengths: list[int], target_lengths: list[int],
    saved_loss: Tensor, saved_alpha: Tensor, blank: int, finite: bool,
) -> Any:  # fmt: skip
    """What was saved is rounded, so it is computed again."""
    paths = _ctc_paths(log_probs, targets, lengths, target_lengths, blank)
    return aten._ctc_loss_backward(grad, log_probs, targets.long(), lengths, target_lengths, *paths, blank, finite)


def _multilabel_margin(x: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    loss, is_target = aten.multilabel_margin_loss_forward(x, target.long(), reduction)
    # torch's own loses NaN.
    return loss.masked_fill(x.isnan().any(-1) if loss.dim() else x.isnan().any(), torch.nan), is_target


KERNELS = [
    *_pointwise("MseLoss", lambda x, y: (x - y).square(), lambda x, y: 2 * (x - y)),
    *_pointwise("L1Loss", lambda x, y: (x - y).abs(), lambda x, y: (x - y).sgn()),
    *_pointwise(
        "SmoothL1Loss", _smooth_l1, lambda x, y, beta: ((x - y) / beta).clamp(-1, 1) if beta else (x - y).sign()
    ),
    *_pointwise("SoftMarginLoss", lambda x, y: -F.logsigmoid(x * y), lambda x, y: -y * (-x * y).sigmoid()),
    *_pointwise(
        "BinaryCrossEntropy", _bce, lambda x, y, w: _weighted((x - y) / (x * (1 - x)).clamp(min=1e-12), w), weights=1
    ),
    *_pointwise("BinaryCrossEntropyWithLogits", _bce_with_logits, _bce_with_logits_slope, weights=2),
    Kernel(
        "KlDiv",
        lambda x, y, reduction, is_log: _reduced(y.exp() * (y - x) if is_log else y.xlogy(y) - y * x, reduction),
    ),
    Kernel("KlDivBackward", _kl_backward),
    Kernel("KlDivTargetBackward", _kl_target_backward),
    *_nll("NLLLoss", aten.nll_loss_forward, aten.nll_loss_backward),
    *_nll("NLLLoss2d", aten.nll_loss2d_forward, aten.nll_loss2d_backward),
    Kernel("MultilabelMarginLoss", _multilabel_margin, outs=2),
    # The manual says that the settings of the z-loss have no effect.
    Kernel("CrossEntropyLoss", lambda x, *rest: (_cross_entropy(x, *rest[:5]), x.log_softmax(1), None, None), outs=4),
    Kernel("CrossEntropyLossGrad", _cross_entropy_backward),
    Kernel("CtcLoss", _ctc, outs=2),
    Kernel("CtcLossBackward", _ctc_backward),
]
