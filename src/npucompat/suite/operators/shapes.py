"""Views, copies, and operators that join or split tensors."""

from typing import Any

import numpy as np

from npucompat.suite.declare import (
    ALL,
    BACKWARD,
    COMPLEX,
    EVERY_DIM,
    FLOATS,
    INPLACE,
    OUT,
    SINGLE_AND_DOUBLE,
    Array,
    Constant,
    Operator,
    Sample,
    Scalar,
    call,
    exact,
    literal,
    only,
    t,
)

_DTYPES = (*FLOATS, "int64", "int8", "bool", "complex64")
_BLOCK = t(3, 4, 5)


def _moving(name: str, samples: list[Sample], formula: Any = None, **options: Any) -> Operator:
    return exact(
        name, samples, formula, **{"dtypes": _DTYPES, "signed_zeros": True, "edges": ("special", "extremes"), **options}
    )


def _view(name: str, samples: list[Sample], formula: Any = None, **options: Any) -> Operator:
    return _moving(name, samples, formula, view=True, **options)


def _tile(x: Array, counts: tuple[int, ...]) -> Any:
    return np.tile(x, counts)


def _split(x: Array, sizes: Any, dim: int = 0) -> Any:
    ends = range(sizes, x.shape[dim], sizes) if isinstance(sizes, int) else np.cumsum(sizes)[:-1]
    return np.split(x, list(ends), dim)


_LAST = [only(call(t(2, 3, 4, 5), memory_format=Constant("channels_last")), edge=True)]

OPERATORS = [
    _moving(
        "cat",
        [
            call((t("N", "M"), t(2, "M"), t("N", "M"))),
            call((_BLOCK, _BLOCK), EVERY_DIM),
            call((t(2, 3, 4, 5), t(2, 1, 4, 5)), 1),
            only(call((t(4, 5), t(4, 3, dtype="float32")), 1), ("float16", "int8"), edge=True),
            call([t(2, 3)] * 40, 1),
        ],
        np.concatenate,
        dtypes=ALL,
        variants=OUT | BACKWARD,
    ),
    _moving(
        "stack", [call((t(...), t(...))), call((_BLOCK,) * 3, EVERY_DIM)], np.stack, dtypes=ALL, variants=OUT | BACKWARD
    ),
    _moving("hstack", [call((t("N", "M"), t("N", 2)))], np.hstack, variants=OUT | BACKWARD),
    _moving("vstack", [call((t("N", "M"), t("M")))], np.vstack, variants=OUT | BACKWARD),
    _moving("clone", [call(t(...)), *_LAST], np.copy, dtypes=ALL),
    _moving("contiguous", [call(t(...)), *_LAST], np.copy, dtypes=ALL),
    _moving(
        "copy",
        [
            call(t(...), t(...)),
            call(t(4, 5), t(5)),
            call(t(4, 5), t(4, 5, host=True)),
            only(call(t(4, 5), t(4, 5, dtype="float32")), FLOATS),
        ],
        lambda x, source: np.broadcast_to(source, x.shape),
        dtypes=ALL,
        variants=INPLACE,
        inplace_only=True,
    ),
    _moving("flip", [call(t("N", "M"), (1,)), call(_BLOCK, (EVERY_DIM,)), call(_BLOCK, (0, 2))], np.flip),
    _moving(
        "roll",
        [
            call(t("N", "M"), 2, 1),
            call(_BLOCK, -7, EVERY_DIM),
            call(_BLOCK, Scalar(3, counts=True)),
            call(_BLOCK, (1, 2), (0, 2)),
        ],
        np.roll,
    ),
    _moving("rot90", [call(t("N", "M")), call(_BLOCK, 3, (1, 2))], np.rot90, batched=True),
    _moving("repeat", [call(t("N", "M"), (2, 3)), call(t(5), (2, 1, 3))], _tile),
    _moving("tile", [call(t("N", "M"), (2,)), call(t(5), (2, 3))], _tile, batched=True),
    _moving(
        "repeat_interleave",
        [call(t("N", "M"), 3), call(_BLOCK, 2, EVERY_DIM), call(t(3, 4), literal(2, 0, 3), 0)],
        np.repeat,
    ),
    _moving("reshape", [call(t(...), (-1,)), call(_BLOCK, (5, -1, 2))], np.reshape),
    _moving("flatten", [call(t(...)), call(t(2, 3, 4, 5), 1, 2)]),
    _moving("split_with_sizes_copy", [call(t(7, "M"), (2, 1, 4))], _split, variants=OUT | BACKWARD),
    _view("view", [call(t("M"), (1, -1)), call(_BLOCK, (12, 5))], np.reshape),
    _view("unflatten", [call(t("N", 6), 1, (2, 3))]),
    _view("transpose", [call(t("N", "M"), 0, 1), call(_BLOCK, EVERY_DIM, 1)], np.swapaxes, variants=INPLACE | BACKWARD),
    _view("t", [call(t("N", "M"))], np.transpose, variants=INPLACE | BACKWARD),
    _view("permute", [call(t("N", 2, 4, "M"), (3, 0, 2, 1))], np.transpose),
    _view("movedim", [call(t("N", 4, "M"), 0, 2)], np.moveaxis, batched=True),
    _view("squeeze", [call(t("N", 1, 4), 1), call(t(1, 3, 1))], np.squeeze, variants=INPLACE | BACKWARD),
    _view("unsqueeze", [call(t(...), 0), call(_BLOCK, EVERY_DIM)], np.expand_dims, variants=INPLACE | BACKWARD),
    _view("expand", [call(t("M", 1), (2, "M", 4))], np.broadcast_to),
    _view(
        "narrow",
        [call(t("N", 7), 1, 2, 4), call(_BLOCK, EVERY_DIM, 1, 2)],
        lambda x, dim, start, count: np.take(x, range(start, start + count), dim),
    ),
    _view("select", [call(t("N", 7), 1, -2), call(_BLOCK, EVERY_DIM, 1)], lambda x, dim, index: np.take(x, index, dim)),
    _view(
        "slice",
        [call(t("N", 7), (slice(None), slice(1, None, 2))), call(_BLOCK, (1, None, ..., slice(2, 4)))],
        lambda x, key: x[key],
        path="torch.Tensor.__getitem__",
    ),
    _view("diagonal", [call(t("N", "M")), call(_BLOCK, 1, 1, 2)], np.diagonal, batched=True),
    _view("split", [call(t(7, "M"), 3), call(_BLOCK, (1, 4), 2)], _split),
    _view(
        "chunk",
        [call(t(7, "M"), 3), call(_BLOCK, 2, EVERY_DIM)],
        lambda x, count, dim=0: _split(x, -(-x.shape[dim] // count), dim),
    ),
    _view("tensor_split", [call(t(7, "M"), 3), call(_BLOCK, literal(1, 3, host=True), 2)], np.array_split),
    _view("unbind", [call(t(3, "M")), call(_BLOCK, EVERY_DIM)], lambda x, dim=0: list(np.moveaxis(x, dim, 0))),
    _view("real", [call(t(...))], np.real, dtypes=COMPLEX),
    _view("imag", [call(t(...))], np.imag, dtypes=COMPLEX),
    _view(
        "view_as_complex",
        [call(t("M", 2, strides=(2, 1)))],
        lambda x: x[..., 0] + 1j * x[..., 1],
        dtypes=SINGLE_AND_DOUBLE,
        edges=(),
    ),
    _view("view_as_real", [call(t(...))], lambda x: np.stack([x.real, x.imag], -1), dtypes=COMPLEX),
]
