"""Rare loss functions."""

from typing import Any

from npucompat.suite.declare import POSITIVE, Domain, Operator, call, index, literal, t
from npucompat.suite.operators.rare import rare

_X = t(4, 7)
_LABELS = t(4, 7, of=Domain("whole", 0, 2), fixed=True, grad=False)


def _loss(name: str, *args: Any, more: dict[str, Any], **options: Any) -> Operator:
    samples = call(*args), call(*args, reduction="none", **more), call(*args, reduction="sum")
    return rare(name, *samples, slack=1.0, **options)


OPERATORS = [
    _loss("cosine_embedding_loss", _X, _X, literal(1, -1, -1, 1, dtype="", grad=False), more={"margin": -0.375}),
    _loss("multilabel_soft_margin_loss", _X, _LABELS, more={"weight": t(7, of=POSITIVE, grad=False)}),
    _loss("triplet_margin_with_distance_loss", _X, _X, _X, more={"margin": 0.375, "swap": True}),
    _loss("linear_cross_entropy", _X, t(5, 7), index(4, below=5), more={"label_smoothing": 0.125}, cube="matmul"),
]
