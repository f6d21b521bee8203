"""Loss functions."""

from typing import Any

import numpy as np
from msgspec.structs import replace

from npucompat.suite.declare import (
    BACKWARD,
    OUT,
    POSITIVE,
    PROBABILITY,
    SINGLE_AND_DOUBLE,
    Array,
    Domain,
    Operator,
    Tensor,
    between,
    call,
    index,
    literal,
    only,
    t,
)
from npucompat.suite.operators.formulas import log_softmax, softplus

_SIGNS = Domain("literal", items=(1, -1, -1))
_CLASS_WEIGHT = t(7, of=POSITIVE, grad=False)


def _reduced(losses: Array, reduction: str, count: Any = None) -> Any:
    if reduction == "none":
        return losses
    return losses.sum() / (1 if reduction == "sum" else np.float64(losses.size if count is None else count))


def _pairwise(
    name: str,
    module: str,
    loss: Any,
    *settings: dict[str, Any],
    of: Domain | None = None,
    target: Domain | None = None,
    **options: Any,
) -> Operator:
    def pair(*shape: Any) -> tuple[Tensor, Tensor]:
        return t(*shape, of=of), t(*shape, of=target, grad=target is None, fixed=target is not None)

    samples = [
        call(*pair("N", "K")),
        *(call(*pair(4, 5), **s) for s in ({"reduction": "none"}, {"reduction": "sum"}, *settings)),
    ]

    def formula(x: Array, y: Array, reduction: str = "mean", **rest: Any) -> Any:
        return _reduced(loss(x, y, **rest), reduction)

    return Operator(name, samples, formula, variants=BACKWARD, module=module, batched=True, **options)


def _huber(x: Array, y: Array, delta: float = 1.0) -> Any:
    gap = np.abs(x - y)
    return np.where(gap < delta, gap * gap / 2, delta * (gap - delta / 2))


def _nll(x: Array, target: Array, weight: Any = None, ignore_index: int = -100, reduction: str = "mean") -> Any:
    weights = np.where(target == ignore_index, 0, 1 if weight is None else weight[target])
    chosen = np.take_along_axis(x, np.expand_dims(target, 1), 1).squeeze(1)
    return _reduced(-chosen * weights, reduction, weights.sum())


def _cross_entropy(x: Array, target: Array, label_smoothing: float = 0.0, **rest: Any) -> Any:
    logs = log_softmax(x, 1)
    if target.dtype.kind == "f":
        return -(logs * target).sum(1).mean()
    loss = _nll(logs, target, **rest)
    return (1 - label_smoothing) * loss - label_smoothing * logs.mean() if label_smoothing else loss


def _multi_margin(x: Array, target: Array) -> Any:
    margins = np.maximum(1 - np.take_along_axis(x, target[:, None], 1) + x, 0)
    return _reduced((margins.sum(1) - 1) / x.shape[1], "mean")


def _soft_margin(x: Any, y: Any, reduction: str = "mean") -> Any:
    losses = (-x * y).logaddexp(x.new_zeros(()))
    return losses if reduction == "none" else getattr(losses, reduction)()


def _multilabel_margin(x: Array, target: Array) -> Any:
    losses = []
    for row, listed in zip(x, target, strict=True):
        chosen = listed[np.logical_and.accumulate(listed >= 0)]
        losses.append(np.maximum(1 - row[chosen, None] + np.delete(row, chosen), 0).sum() / len(row))
    return np.mean(losses)


def _multilabel_margin_on_cpu(torch: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
    """torch leaves the reduced loss of an empty batch unwritten, so the reference would differ from run to run."""
    loss = torch.nn.functional.multilabel_margin_loss(x, *args, **kwargs)
    if x.numel() or loss.dim():
        return loss
    return x.sum() if kwargs.get("reduction") == "sum" else x.mean()


def _triplet_margin(anchor: Array, *others: Array) -> Any:
    near, far = (np.linalg.norm(anchor - other + 1e-6, axis=1) for other in others)
    return _reduced(np.maximum(near - far + 1, 0), "mean")


def _mean_length(anchor: Array, *others: Array, p: float = 2, **settings: Any) -> Any:
    """Returns the size of the two distances that the triplet loss subtracts."""
    return np.linalg.norm(anchor, p, -1).mean()


_CLASSIFIED = [
    call(t("N", 7), index("N", below=7)),
    call(t(3, "K"), index(3, below=1)),
    call(t(9, 7), index(9, below=7), weight=_CLASS_WEIGHT, ignore_index=2),
    call(t(9, 7), index(9, below=7), reduction="none"),
    only(call(t(2, 7, 3, 4), index(2, 3, 4, below=7), reduction="sum"), variants=~OUT),
]

# These take `out=` only in torch._C._nn.
_WITH_OUT = (
    "mse_loss", "smooth_l1_loss", "huber_loss", "binary_cross_entropy", "soft_margin_loss", "nll_loss",
    "multi_margin_loss", "multilabel_margin_loss",
)  # fmt: skip


_LOSSES = [
    _pairwise("mse_loss", "MSELoss", lambda x, y: (x - y) ** 2),
    _pairwise("l1_loss", "L1Loss", lambda x, y: np.abs(x - y)),
    _pairwise("smooth_l1_loss", "SmoothL1Loss", lambda x, y, beta=1.0: _huber(x, y, beta) / beta, {"beta": 0.375}),
    _pairwise("huber_loss", "HuberLoss", _huber, {"delta": 0.375}),
    _pairwise(
        "binary_cross_entropy",
        "BCELoss",
        lambda x, y: -y * np.maximum(np.log(x), -100) - (1 - y) * np.maximum(np.log1p(-x), -100),
        of=PROBABILITY,
        target=PROBABILITY,
        # Its input must lie between 0 and 1.
        edges=("zeros",),
    ),
    _pairwise(
        "binary_cross_entropy_with_logits",
        "BCEWithLogitsLoss",
        lambda x, y, pos_weight=1: pos_weight * y * softplus(-x) + (1 - y) * softplus(x),
        {"pos_weight": t(5, of=POSITIVE, grad=False)},
        target=PROBABILITY,
    ),
    _pairwise("kl_div", "KLDivLoss", lambda x, y: y * (np.log(y) - x), target=PROBABILITY),
    _pairwise(
        "soft_margin_loss", "SoftMarginLoss", lambda x, y: softplus(-x * y), target=_SIGNS, differentiable=_soft_margin
    ),
    _pairwise(
        "hinge_embedding_loss",
        "HingeEmbeddingLoss",
        lambda x, y, margin=1.0: np.where(y == 1, x, np.maximum(margin - x, 0)),
        {"margin": 0.375},
        target=_SIGNS,
    ),
    _pairwise(
        "poisson_nll_loss",
        "PoissonNLLLoss",
        lambda x, y: np.exp(x) - y * x,
        target=POSITIVE,
    ),
    Operator("nll_loss", _CLASSIFIED, _nll, variants=BACKWARD, module="NLLLoss"),
    Operator(
        "cross_entropy",
        [*_CLASSIFIED, call(t(9, 7), index(9, below=7), label_smoothing=0.125), call(t(9, 7), t(9, 7, of=PROBABILITY))],
        _cross_entropy,
        variants=BACKWARD,
        slack=1.0,
        module="CrossEntropyLoss",
    ),
    Operator(
        "gaussian_nll_loss",
        [call(t("N", 5), t("N", 5), t("N", 5, of=POSITIVE))],
        lambda x, y, variance: _reduced((np.log(variance) + (x - y) ** 2 / variance) / 2, "mean"),
        variants=BACKWARD,
        module="GaussianNLLLoss",
    ),
    Operator(
        "margin_ranking_loss",
        [call(t("N"), t("N"), t("N", of=_SIGNS, grad=False), margin=0.375)],
        lambda x, y, sign, margin: _reduced(np.maximum(margin - sign * (x - y), 0), "mean"),
        variants=BACKWARD,
        module="MarginRankingLoss",
    ),
    Operator(
        "triplet_margin_loss",
        [call(t("N", 7), t("N", 7), t("N", 7))],
        _triplet_margin,
        variants=BACKWARD,
        slack=_mean_length,
        module="TripletMarginLoss",
    ),
    Operator(
        "multi_margin_loss",
        [call(t("N", 7), index("N", below=7))],
        _multi_margin,
        dtypes=SINGLE_AND_DOUBLE,
        variants=BACKWARD,
        module="MultiMarginLoss",
    ),
    Operator(
        "multilabel_margin_loss",
        [call(t(2, 4), literal(3, 0, -1, 1, 2, -1, 0, 0, shape=(2, 4)))],
        _multilabel_margin,
        dtypes=SINGLE_AND_DOUBLE,
        variants=BACKWARD,
        module="MultiLabelMarginLoss",
        stand_in=_multilabel_margin_on_cpu,
    ),
    Operator(
        "ctc_loss",
        [
            call(t(12, 2, 5, of=between(-3, -0.5)), index(2, 4, low=1, below=5), (12, 10), (4, 3), reduction=how)
            for how in ("mean", "none")
        ],
        dtypes=SINGLE_AND_DOUBLE,
        variants=BACKWARD,
        # Its input must be the logarithms of probabilities.
        edges=("masked",),
        module="CTCLoss",
    ),
]
OPERATORS = [replace(loss, variants=loss.variants | OUT) if loss.name in _WITH_OUT else loss for loss in _LOSSES]
