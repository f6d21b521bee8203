"""Reading by index or by mask."""

from typing import Any

import numpy as np

from npucompat.suite.declare import (
    BACKWARD,
    DISTINCT,
    EVERY_DIM,
    EVERY_VARIANT,
    FLOATS,
    INPLACE,
    NONE,
    OUT,
    Array,
    Domain,
    Operator,
    Scalar,
    call,
    exact,
    index,
    literal,
    mask,
    t,
)

_SPARSE = Domain("whole", 0, 2)
_BAGS = literal(0, 2, 2, 5)


def _triangle(name: str, kept: Any) -> Operator:
    def formula(x: Array, diagonal: int = 0) -> Any:
        rows, columns = np.indices(x.shape[-2:])
        return np.where(kept(columns - rows, diagonal), x, np.zeros_like(x))

    samples = [call(t("N", "M")), call(t(2, 4, 5), 1), call(t(4, 5), Scalar(-2, counts=True))]
    return exact(name, samples, formula, variants=EVERY_VARIANT, batched=True)


def _embedding_bag(indices: Array, table: Array, starts: Array | None = None, *, mode: str) -> Any:
    bags = indices if starts is None else np.split(indices, starts[1:])
    return np.array([getattr(np, mode)(table[bag], 0) for bag in bags])


OPERATORS = [
    exact(
        "index",
        [
            call(t(7, "M"), index("N", low=-7, below=7)),
            call(t(4, 5, 6), (index(3, 1, below=4), slice(None), index(2, below=6))),
            call(t(4, 5, 6), (slice(1, None, 2), index(3, below=5, dtype="int32"))),
            call(t(4, 5), mask(4, 5)),
            call(t(4, 5), mask(4)),
        ],
        lambda x, key: x[key],
        path="torch.Tensor.__getitem__",
        signed_zeros=True,
    ),
    exact(
        "index_select",
        [call(t(7, "M"), 0, index("N", below=7)), call(t(3, 4, 5), EVERY_DIM, index(6, below=3, dtype="int32"))],
        lambda x, dim, indices: np.take(x, indices, dim),
        variants=OUT | BACKWARD,
        signed_zeros=True,
    ),
    exact(
        "gather",
        [call(t("N", 7), 1, index("N", "M", below=7)), call(t(3, 4, 5), EVERY_DIM, index(3, 4, 5, below=3))],
        lambda x, dim, indices: np.take_along_axis(x, indices, dim),
        variants=OUT | BACKWARD,
        signed_zeros=True,
    ),
    exact(
        "take_along_dim",
        [call(t("N", 7), index("N", "M", below=7), 1)],
        np.take_along_axis,
        variants=OUT | BACKWARD,
    ),
    exact("take", [call(t(4, 5), index("N", "M", low=-20, below=20))], np.take, variants=OUT | BACKWARD),
    exact(
        "masked_select",
        [call(t(...), mask(...)), call(t(4, 5), mask(5))],
        lambda x, kept: x[np.broadcast_to(kept, x.shape)],
        variants=OUT | BACKWARD,
    ),
    exact("nonzero", [call(t(..., of=_SPARSE))], np.argwhere, variants=OUT),
    exact("argwhere", [call(t("N", "M", of=_SPARSE))], np.argwhere, variants=NONE),
    exact(
        "embedding",
        [call(index("N", 4, below=7), t(7, "M")), call(index(9, below=7, dtype="int32"), t(7, 5), padding_idx=2)],
        lambda indices, table, padding_idx=None: table[indices],
        dtypes=FLOATS,
    ),
    Operator(
        "embedding.max_norm",
        [call(index(4, below=7), t(7, 5, updated=True, fixed=True), max_norm=1.5, norm_type=1.0)],
        path="torch.nn.functional.embedding",
    ),
    Operator(
        "embedding_renorm",
        [call(t(7, "M"), index(4, below=7), 1.5, 2.0)],
        variants=INPLACE,
        inplace_only=True,
        path="torch.embedding_renorm_",
    ),
    Operator(
        "embedding_bag",
        [
            call(index(9, below=7), t(7, "M", of=DISTINCT), _BAGS, mode="sum"),
            *(call(index(3, 4, below=7), t(7, 5, of=DISTINCT), mode=mode) for mode in ("mean", "max")),
        ],
        _embedding_bag,
        variants=BACKWARD,
    ),
    exact(
        "one_hot",
        [call(t("N", 4, of=Domain("whole", 0, 7), fixed=True), num_classes=7), call(literal(0, 4, 2, dtype=""))],
        lambda x, num_classes=None: np.eye(num_classes or x.max() + 1)[x],
        dtypes=("int64",),
        variants=NONE,
    ),
    *(_triangle(name, kept) for name, kept in (("tril", np.less_equal), ("triu", np.greater_equal))),
    exact("diag", [call(t("S", "M")), call(t(5), 1), call(t(4, 5), -1)], np.diag, variants=OUT | BACKWARD),
    exact("diag_embed", [call(t("N", 4)), call(t(2, 3), offset=1, dim1=0, dim2=2)], batched=True),
]
