"""Losses and their gradients."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from npucompat.emulator.declare import Formula, Kernel, Legacy, aten
from npucompat.emulator.failures import WrongArguments
from npucompat.emulator.kernels.gradients import gradient
from npucompat.emulator.kernels.validation import in_range
from npucompat.emulator.launches import KernelLaunch

_NONE, _MEAN, _SUM, _BATCH_MEAN = range(4)
# The legacy operators name their reduction.
_REDUCTIONS = {"none": _NONE, "mean": _MEAN, "sum": _SUM, "batchmean": _BATCH_MEAN}


def _divisor(terms: Tensor, reduction: int) -> int:
    if reduction == _BATCH_MEAN and terms.dim():
        return len(terms)
    return terms.numel() if reduction == _MEAN else 1


def _reduced(terms: Tensor, reduction: int) -> Tensor:
    return terms if reduction == _NONE else terms.sum() / _divisor(terms, reduction)


def _reduced_gradient(grad_output: Tensor, slopes: Tensor, reduction: int) -> Tensor:
    return grad_output * slopes / _divisor(slopes, reduction)


class _Pointwise(NamedTuple):
    """A loss that has a term for each element. `slope` is the term's derivative by the input."""

    term: Formula
    slope: Formula

    def aclnn(self, name: str, weights: int = 0) -> list[Kernel]:
        """Both kernels take the input, the target and `weights`, then the reduction and any settings."""
        index = 2 + weights

        def forward(*given: Any) -> Tensor:
            return _reduced(self.term(*given[:index], *given[index + 1 :]), given[index])

        def backward(grad_output: Tensor, *given: Any) -> Tensor:
            return _reduced_gradient(grad_output, self.slope(*given[:index], *given[index + 1 :]), given[index])

        return [Kernel(name, forward, promotes=True), Kernel(f"{name}Backward", backward, promotes=True)]

    def legacy(self, name: str, gradient_name: str) -> list[Kernel]:
        """The gradient gets `grad_output` after the input and the target. Only the smooth L1 loss has a `sigma`."""

        def forward(*given: Any, reduction: str, sigma: float | None = None) -> Tensor:
            return _reduced(self.term(*given, *([] if sigma is None else [sigma])), _REDUCTIONS[reduction])

        def backward(
            x: Tensor, y: Tensor, grad_output: Tensor, *rest: Any, reduction: str, sigma: Any = None
        ) -> Tensor:
            slopes = self.slope(x, y, *rest, *([] if sigma is None else [sigma]))
            return _reduced_gradient(grad_output, slopes, _REDUCTIONS[reduction])

        return [Legacy(name, forward), Legacy(gradient_name, backward)]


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


def _kl_backward(grad_output: Tensor, x: Tensor, y: Tensor, reduction: int, is_log: bool) -> Tensor:
    slopes = torch.zeros_like(x) - (y.exp() if is_log else y)
    return _reduced_gradient(grad_output, slopes, reduction).sum_to_size(x.shape)


def _kl_target_backward(grad_output: Tensor, x: Tensor, y: Tensor, reduction: int, is_log: bool) -> Tensor:
    slopes = y.exp() * (y - x + 1) if is_log else torch.where(y == 0, 0, y.log() - x + 1)
    return _reduced_gradient(grad_output, slopes, reduction).sum_to_size(y.shape)


def _nll(name: str, forward: Formula, backward: Formula) -> list[Kernel]:
    return [
        Kernel(name, lambda x, target, *rest: forward(x, target.long(), *rest), outs=2),
        Kernel(f"{name}Backward", lambda grad_output, x, target, *rest: backward(grad_output, x, target.long(), *rest)),
    ]


def _cross_entropy(
    x: Tensor, target: Tensor, weight: Tensor | None, reduction: str, ignored: int, smoothing: float
) -> Tensor:
    return F.cross_entropy(
        x, target.long(), weight, ignore_index=ignored, reduction=reduction, label_smoothing=smoothing
    )


def _cross_entropy_backward(
    grad_output: Tensor, log_probs: Tensor, target: Tensor, weight: Tensor | None, z_grad: Any, z_sums: Any,
    reduction: str, ignored: int, smoothing: float, z_scale: float,
) -> Any:  # fmt: skip
    if z_scale:
        raise NotImplementedError("a z-loss")
    return gradient(lambda x: _cross_entropy(x, target, weight, reduction, ignored, smoothing), grad_output, log_probs)


def _ctc_paths(log_probs: Tensor, targets: Tensor, lengths: list[int], target_lengths: list[int], blank: int) -> Any:
    if log_probs.dim() != 3:
        raise WrongArguments(f"the probabilities have {log_probs.dim()} dimensions, not 3")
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
    finite: bool, launch: KernelLaunch,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    loss, alpha = _ctc_paths(log_probs, targets, lengths, target_lengths, blank)
    padding = launch.outputs[1].shape[-1] - alpha.shape[-1]
    return loss.masked_fill(loss.isinf(), 0) if finite else loss, F.pad(alpha, (0, padding))


def _ctc_backward(
    grad_output: Tensor, log_probs: Tensor, targets: Tensor, lengths: list[int], target_lengths: list[int],
    saved_loss: Tensor, saved_alpha: Tensor, blank: int, finite: bool,
) -> Any:  # fmt: skip
    """What was saved is rounded, so it is computed again."""
    paths = _ctc_paths(log_probs, targets, lengths, target_lengths, blank)
    return aten._ctc_loss_backward(
        grad_output, log_probs, targets.long(), lengths, target_lengths, *paths, blank, finite
    )


def _multilabel_margin(x: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    loss, is_target = aten.multilabel_margin_loss_forward(x, target.long(), reduction)
    # torch's own loses NaN.
    return loss.masked_fill(x.isnan().any(-1) if loss.dim() else x.isnan().any(), torch.nan), is_target


def _kl(x: Tensor, y: Tensor, reduction: int, is_log: bool) -> Tensor:
    return _reduced(y.exp() * (y - x) if is_log else y.xlogy(y) - y * x, reduction)


def _legacy_ctc(
    log_probs: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int, zero_infinity: bool
) -> Tensor:
    """torch_npu adds a multiple of the number of classes to `blank`, to pass the longest target's length."""
    classes = log_probs.shape[-1]
    if targets.numel() and not 0 <= targets.min() <= targets.max() < classes:
        raise NotImplementedError("a target that is out of range")
    return F.ctc_loss(log_probs, targets.long(), frames.long(), lengths.long(), blank % classes, "none", zero_infinity)


def _cross_entropy_of_probabilities(x: Tensor, labels: Tensor) -> list[Tensor]:
    return [-(labels * x.log_softmax(-1)).sum(-1), x.softmax(-1) - labels]


_MSE = _Pointwise(lambda x, y: (x - y).square(), lambda x, y: 2 * (x - y))
_L1 = _Pointwise(lambda x, y: (x - y).abs(), lambda x, y: (x - y).sgn())
_SMOOTH_L1 = _Pointwise(_smooth_l1, lambda x, y, beta: ((x - y) / beta).clamp(-1, 1) if beta else (x - y).sign())
_SOFT_MARGIN = _Pointwise(lambda x, y: -F.logsigmoid(x * y), lambda x, y: -y * (-x * y).sigmoid())
_BCE = _Pointwise(_bce, lambda x, y, weight: _weighted((x - y) / (x * (1 - x)).clamp(min=1e-12), weight))
_BCE_WITH_LOGITS = _Pointwise(_bce_with_logits, _bce_with_logits_slope)


KERNELS = [
    *_MSE.aclnn("MseLoss"),
    *_L1.aclnn("L1Loss"),
    *_SMOOTH_L1.aclnn("SmoothL1Loss"),
    *_SOFT_MARGIN.aclnn("SoftMarginLoss"),
    *_BCE.aclnn("BinaryCrossEntropy", weights=1),
    *_BCE_WITH_LOGITS.aclnn("BinaryCrossEntropyWithLogits", weights=2),
    Kernel("KlDiv", _kl),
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
    *_MSE.legacy("MseLoss", "MseLossGrad"),
    *_SMOOTH_L1.legacy("SmoothL1LossV2", "SmoothL1LossGradV2"),
    *_SOFT_MARGIN.legacy("SoftMarginLoss", "SoftMarginLossGrad"),
    *_BCE.legacy("BinaryCrossEntropy", "BinaryCrossEntropyGrad"),
    *_BCE_WITH_LOGITS.legacy("SigmoidCrossEntropyWithLogitsV2", "SigmoidCrossEntropyWithLogitsGradV2"),
    Legacy("L1LossGrad", lambda dy, x, y, *, reduction: _reduced_gradient(dy, _L1.slope(x, y), _REDUCTIONS[reduction])),
    Legacy("KLDiv", lambda x, y, *, reduction, log_target=False: _kl(x, y, _REDUCTIONS[reduction], log_target)),
    Legacy(
        "KlDivLossGrad",
        lambda dy, x, y, *, reduction, log_target: _kl_backward(dy, x, y, _REDUCTIONS[reduction], log_target),
    ),
    Legacy("LpLoss", lambda x, target, *, reduction, p: _reduced((x - target).abs() ** p, _REDUCTIONS[reduction])),
    Legacy("SoftmaxCrossEntropyWithLogits", _cross_entropy_of_probabilities),
    # The gradient is computed from the inputs, so the second output is left alone.
    Legacy(
        "CTCLossV2",
        lambda x, targets, frames, lengths, *, blank: (_legacy_ctc(x, targets, frames, lengths, blank, False), None),
    ),
    Legacy(
        "CTCLossV2Grad",
        lambda dy, x, targets, frames, lengths, loss, alpha, *, blank, zero_infinity: gradient(
            lambda x: _legacy_ctc(x, targets, frames, lengths, blank, zero_infinity), dy, x
        ),
    ),
    Legacy(
        "NLLLoss",
        lambda x, target, weight, *, reduction, ignore_index: aten.nll_loss_forward(
            x, target.long(), weight, _REDUCTIONS[reduction], ignore_index
        ),
    ),
    Legacy(
        "NLLLossGrad",
        lambda x, dy, target, weight, total, *, reduction, ignore_index=-100: aten.nll_loss_backward(
            dy, x, target.long(), weight, _REDUCTIONS[reduction], ignore_index, total
        ),
    ),
    Legacy(
        "MultilabelMarginLoss",
        lambda x, target, *, reduction: aten.multilabel_margin_loss_forward(x, target.long(), _REDUCTIONS[reduction]),
    ),
]
