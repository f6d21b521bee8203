"""Matrix products."""

from typing import Any

import numpy as np

from npucompat.suite.declare import (
    BACKWARD,
    EVERY_VARIANT,
    FLOATS,
    INPLACE,
    NONE,
    OUT,
    Array,
    Dtype,
    Operator,
    Sample,
    Tensor,
    call,
    literal,
    only,
    t,
)

_DTYPES = (*FLOATS, "int32", "complex64")
_EDGES = ("tiny", "large", "large-mean", "nan", "inf")


def _served(*args: Tensor) -> Sample:
    """Describes a call of a server, which keeps its weights in FRACTAL_NZ and needs no gradient."""
    return only(call(*args), ("float32", "float16", "bfloat16"), NONE)


def _blocked(*shape: int) -> Tensor:
    return t(*shape, npu_format=29)


def _product(
    name: str, samples: list[Sample], formula: Any, variants: Any = OUT | BACKWARD, **options: Any
) -> Operator:
    return Operator(
        name,
        samples,
        formula,
        **{"dtypes": _DTYPES, "variants": variants, "edges": _EDGES, "cube": "matmul", **options},
    )


def _accumulating(name: str, product: Any, added: Tensor, left: Tensor, right: Tensor) -> Operator:
    def formula(old: Array, x: Array, y: Array, beta: float = 1, alpha: float = 1) -> Any:
        # With beta 0 the old values are ignored, even NaN.
        return alpha * product(x, y) + (beta * old if beta else 0)

    usual = [t(*({"N": 3, "M": 5, "J": 19, "B": 2}[size] for size in tensor.shape)) for tensor in (added, left, right)]
    samples = [
        call(added, left, right),
        only(call(*usual, beta=0.5, alpha=-1.5), FLOATS),
        only(call(t(usual[0].shape[-1]), *usual[1:]), variants=~INPLACE),
        only(call(literal(np.nan, dtype="", shape=usual[0].shape), *usual[1:], beta=0), FLOATS, ~BACKWARD, edge=True),
    ]
    return _product(name, samples, formula, EVERY_VARIANT)


def _in_single(name: str, *operands: Tensor, **factors: float) -> Operator:
    """Declares the overload that gives float32 for half-precision operands, which the CPU lacks."""

    def reference(*tensors: Any, out_dtype: Any, beta: float = 1, alpha: float = 1) -> Any:
        *old, x, y = (tensor.to(out_dtype) for tensor in tensors)
        return alpha * (x @ y) + beta * sum(old)

    sample = call(*operands, out_dtype=Dtype("float32"), **factors)
    options: dict[str, Any] = {"path": f"torch.{name}", "reference": reference, "edges": ()}
    return _product(f"{name}.out_dtype", [sample], None, NONE, dtypes=("float16", "bfloat16"), **options)


OPERATORS = [
    _product(
        "matmul",
        [
            call(t("N", "J"), t("J", "M")),
            call(t(2, 3, 4, 19), t(2, 3, 19, 5)),
            call(t(2, 1, 4, 19), t(3, 19, 5)),
            call(t(2, 4, 19), t(19, 5)),
            call(t(19), t(19)),
            only(call(t(19), t(19, 5)), variants=BACKWARD),
            call(t(2, 4, 19), t(19)),
            call(t(129, 65), t(65, 130)),
            call(t(3, 0), t(0, 5)),
            _served(t(5, 40), _blocked(40, 24)),
            _served(t(2, 5, 64), _blocked(64, 32)),
        ],
        np.matmul,
        batched=True,
    ),
    _product("mm", [call(t("N", "J"), t("J", "M")), _served(t(5, 40), _blocked(40, 24))], np.matmul),
    _product("bmm", [call(t("B", "N", "J"), t("B", "J", "M")), _served(t(2, 5, 40), _blocked(2, 40, 24))], np.matmul),
    _product("mv", [call(t("N", "J"), t("J"))], np.matmul),
    _product("dot", [call(t("K"), t("K"))], np.dot),
    _product("vdot", [call(t("K"), t("K"))], np.vdot),
    _product("inner", [call(t("N", "J"), t("M", "J"))], np.inner),
    _product("outer", [call(t("N"), t("M"))], np.outer),
    _product("kron", [call(t("N", 2), t(3, "M"))], np.kron),
    _accumulating("addmm", np.matmul, t("N", "M"), t("N", "J"), t("J", "M")),
    _accumulating("addmv", np.matmul, t("M"), t("M", "J"), t("J")),
    _accumulating("addr", np.outer, t("N", "M"), t("N"), t("M")),
    _accumulating("baddbmm", np.matmul, t("B", "N", "M"), t("B", "N", "J"), t("B", "J", "M")),
    _accumulating("addbmm", lambda x, y: (x @ y).sum(0), t("N", "M"), t("B", "N", "J"), t("B", "J", "M")),
    _in_single("mm", t(3, 19), t(19, 5)),
    _in_single("bmm", t(2, 3, 19), t(2, 19, 5)),
    _in_single("addmm", t(3, 5), t(3, 19), t(19, 5), beta=0.5, alpha=-1.5),
    _in_single("baddbmm", t(2, 3, 5), t(2, 3, 19), t(2, 19, 5), beta=0.5, alpha=-1.5),
    _product(
        "linear",
        [
            call(t("N", "J"), t("M", "J"), t("M")),
            call(t(2, 3, 19), t(5, 19)),
            call(t(2, 3, 19), t(5, 19), t(5)),
            *(_served(x, _blocked(24, 40), *bias) for x in (t(5, 40), t(2, 5, 40)) for bias in ((), (t(24),))),
        ],
        lambda x, weight, bias=0: x @ weight.T + bias,
        dtypes=FLOATS,
    ),
    _product(
        "bilinear",
        [call(t("N", 4), t("N", 6), t(5, 4, 6), t(5))],
        lambda x, y, weight, bias: np.einsum("ni,oij,nj->no", x, weight, y) + bias,
        BACKWARD,
        dtypes=FLOATS,
    ),
    _product(
        "einsum",
        [
            call("bnj,bmj->bnm", t("B", "N", "J"), t("B", "M", "J")),
            call("ii->i", t(4, 4)),
            call("ij,j,k->ik", t(3, 4), t(4), t(5)),
        ],
        np.einsum,
        BACKWARD,
    ),
    _product("tensordot", [call(t("N", 4, 5), t(4, 5, "M"), dims=2)], lambda x, y, dims: np.tensordot(x, y, dims)),
]
