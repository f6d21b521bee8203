"""Operators under torch's own functions, which compilers and some libraries call by name."""

from typing import Any

from npucompat.suite.declare import INPLACE, NONE, PROBABILITY, Dtype, Operator, between, call, index, only, t
from npucompat.suite.operators.rare import moving, rare

_IMAGES, _VOLUMES = t(2, 4, 6, 6), t(1, 2, 3, 4, 5)
_GRID = between(-1.25, 1.25)


def _sampler(rank: int, x: Any) -> Operator:
    grid = t(x.shape[0], *[3] * rank, rank, of=_GRID, fixed=True)
    # The numbers stand for the modes of interpolation and padding.
    return rare(f"grid_sampler_{rank}d", call(x, grid, 0, 0, False), call(x, grid, 0, 1, True), slack=1.0)


def _bitwise(name: str) -> Operator:
    """Declares `x & y` or the like, which is another operator than `bitwise_and` at the dispatcher."""
    in_place = name.startswith("i")
    # With a number, bools give integers, which their own tensor cannot hold.
    with_number = only(call(t(4, 5), 3), ("int32",) if in_place else None)
    return moving(
        name, call(t(4, 5), t(4, 5)), with_number, path=f"torch.Tensor.__{name}__", dtypes=("int32", "bool"),
        variants=INPLACE if in_place else NONE, inplace_only=in_place, elementwise=True,
    )  # fmt: skip


OPERATORS = [
    *map(_bitwise, ("and", "or", "xor", "iand", "ixor")),
    moving("_dim_arange", call(t(4, 5), 1), variants=NONE),
    _sampler(2, _IMAGES),
    _sampler(3, _VOLUMES),
    rare(
        "convolution",
        call(_IMAGES, t(6, 2, 3, 3), t(6), (2, 1), (1, 0), (1, 2), False, (0, 0), 2),
        call(_IMAGES, t(4, 3, 2, 2), None, (2, 2), (1, 1), (1, 1), True, (1, 0), 1),
        cube="conv",
    ),
    rare(
        "_safe_softmax",
        call(t(4, 19), 1),
        call(t(4, 19), 0, Dtype("float16")),
        path="torch.ops.aten._safe_softmax",
        edges=("masked",),
    ),
    rare(
        "_softmax_backward_data",
        call(t(4, 19), t(4, 19, of=PROBABILITY), 1, Dtype()),
        path="torch._softmax_backward_data",
    ),
    rare(
        "_masked_scale",
        call(t(4, 5), index(4, 5, below=2, dtype="uint8"), 1.5),
        reference=lambda x, kept, scale: x * kept * scale,
        variants=NONE,
    ),
]
