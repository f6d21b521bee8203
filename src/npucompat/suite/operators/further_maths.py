"""Further calls of arithmetic, reductions, products, linear algebra and transforms."""

from math import inf, nan

from msgspec.structs import replace

from npucompat.suite.declare import (
    COMPLEX,
    DISTINCT,
    INPLACE,
    NONE,
    NONZERO,
    OUT,
    POSITIVE,
    Domain,
    Dtype,
    Sample,
    Tensor,
    between,
    call,
    index,
    literal,
    mask,
    only,
    t,
)

_X, _ROW, _BLOCK = t(4, 5), t(5), t(3, 4, 5)
_QUARTERS = t(127, of=Domain("quarters", 0, 30), fixed=True)
_FEW = Domain("whole", 0, 6)
# Neither is symmetric or triangular, so it matters which half an operator reads.
_SQUARE, _SQUARES = (t(*shape, of=Domain("dominant"), fixed=True) for shape in ((4, 4), (2, 4, 4)))
_DEFINITE = t(4, 4, of=Domain("positive-definite"), fixed=True)
_SIGNAL = t(2, 100)
_LIST, _DIVISORS, _POWERS = ((t(4, 5, of=of), t(67, of=of)) for of in (None, NONZERO, POSITIVE))
_WHOLE = tuple(index(size, low=1, below=9, dtype="int32") for size in (5, 67))
_MIXED = (t(4, 5), t(67, dtype="float16"))
_ON_HOST = literal(0.5, -2, dtype="float32", host=True)


def _number(value: float, dtype: str = "") -> Tensor:
    return literal(value, dtype=dtype, shape=(), grad=False)


def _broadcasting(*args: Tensor, **kwargs: object) -> Sample:
    """Describes a call whose result is larger than its first tensor."""
    return only(call(*args, **kwargs), variants=~INPLACE)


def _of_pinv(small: float) -> list[Sample]:
    limit = _number(small, "float64")
    return [
        *(only(call(_SQUARE, rcond), variants=NONE) for rcond in (small, limit)),
        *(only(call(_DEFINITE, rcond, hermitian=True), variants=NONE) for rcond in (small, limit)),
        only(call(_SQUARE, atol=2.25, rtol=0.0), variants=NONE),
        only(call(_SQUARE, atol=_number(2.25, "float64")), variants=NONE),
        *(only(call(_DEFINITE, rtol=rtol, hermitian=True), variants=NONE) for rtol in (small, limit)),
        only(call(_DEFINITE, hermitian=True), COMPLEX, NONE),
    ]


CALLS: dict[str, list[Sample]] = {
    "pow": [call(t(4, 5, of=POSITIVE), exponent) for exponent in (-0.5, -2, 2)],
    "clamp": [call(_X, min=_ROW), call(_X, max=t()), only(call(_ROW, min=t(4, 1), max=t(3, 1, 1)), variants=OUT)],
    "lerp": [_broadcasting(_ROW, t(4, 1), t(3, 1, 1, of=between(0, 1))), call(_X, _ROW, t())],
    "addcmul": [_broadcasting(_ROW, t(4, 1), t(3, 1, 1))],
    "addcdiv": [_broadcasting(_ROW, t(4, 1), t(3, 1, 1, of=NONZERO))],
    "round": [call(_QUARTERS, decimals=digits) for digits in (0, 2, -2)],
    "nan_to_num": [
        call(literal(nan, 1, -2, dtype=""), nan=0.5),
        call(literal(nan, inf, -2, dtype=""), posinf=7.0),
        call(literal(nan, -inf, -2, dtype=""), neginf=-3.0),
    ],
    "where": [only(call(mask(4, 5)), variants=NONE)],
    "isin": [
        call(literal(0, 1, 2, 3, dtype=""), literal(3, 1, 7, dtype=""), assume_unique=True),
        call(literal(0, 1, 2, 3, dtype=""), 2, assume_unique=True),
        call(3, literal(3, 1, 7, dtype=""), assume_unique=True),
    ],
    **{name: [call(_X, _X), call(t(4, 1), _ROW)] for name in ("max", "min")},
    "norm": [call(_BLOCK, p="fro", dim=(2, 0)), only(call(_X, p=3, keepdim=True), variants=NONE)],
    "linalg.norm": [call(_BLOCK, dim=(2, 0)), call(t(3, 4, 5, fixed=True), "nuc", (2, 0)), call(_ROW, 3)],
    "linalg.matrix_norm": [call(_BLOCK, order, dim=(2, 0)) for order in (1, "fro")],
    # A zero among the factors takes the gradient down another path.
    "prod": [only(call(literal(2, 0, -1, 0.5, 3, dtype="", shape=(3, 4)), 1), (one,)) for one in ("float32", *COMPLEX)],
    **{name: [call(_X, dim=1, dtype=Dtype("float64"))] for name in ("softmax", "softmin", "log_softmax")},
    "cdist": [call(t(2, 1, 5, 6), t(3, 4, 6))],
    "cosine_similarity": [call(t(3, 1, 5), t(4, 5), dim=2)],
    # No value lies near the border between two bins.
    "histc": [call(literal(-1, 0.25, 0.25, 1.75, 2, dtype=""), **bins) for bins in ({"bins": 3}, {})],
    "bincount": [call(index(35, below=6), weights=t(35, dtype=dtype)) for dtype in ("float32", "float64", "int32")],
    "diff": [call(_X, prepend=t(4, 2)), call(_X, n=2, dim=0, prepend=t(1, 5), append=t(2, 5))],
    "topk": [only(call(t(4, 19, of=DISTINCT), 5, sorted=False), variants=OUT)],
    "quantile": [call(t(4, 7, of=DISTINCT), literal(0.875, 0, 0.3125, 1, dtype="", grad=False), dim=1)],
    "searchsorted": [
        call(literal(0, 1, 1, 3, dtype=""), t(4, 5, of=_FEW)),
        call(literal(0, 1, 1, 3, 2, 2, 4, 5, dtype="", shape=(2, 4)), t(2, 5, of=_FEW)),
        *(call(literal(3, 1, 0, 1, dtype=""), found, sorter=literal(2, 1, 3, 0)) for found in (t(9, of=_FEW), 1)),
    ],
    "bucketize": [call(1, literal(0, 1, 1, 3, dtype=""))],
    # With `dim`, torch sorts whatever is asked.
    "unique": [call(t(2, 19, of=_FEW), sorted=False, dim=1, return_inverse=True, return_counts=True)],
    "unique_consecutive": [call(t(19, 2, of=Domain("whole", 0, 2)), return_inverse=True, dim=0)],
    "matmul": [
        only(call(left, right), variants=~INPLACE)
        for left, right in ((t(19), t(2, 19, 5)), (t(4, 19), t(2, 19, 5)), (t(2, 4, 19), t(1, 19, 5)))
    ],
    "addmm": [_broadcasting(added, t(3, 19), t(19, 5), beta=2) for added in (t(), t(3, 1))],
    "addmv": [
        _broadcasting(t(), t(5, 19), t(19), beta=2),
        # The CPU cuts the factors to whole numbers.
        only(call(t(5), t(5, 19), t(19), beta=0.5, alpha=-1.5), ("int32",), edge=True),
    ],
    "baddbmm": [_broadcasting(t(2, 1, 1), t(2, 3, 19), t(2, 19, 5), beta=2)],
    "linear": [only(call(t(19), t(5, 19), _ROW), variants=NONE), only(call(t(3, 19), t(19)), variants=NONE)],
    "einsum": [
        call("...ij,...jk", t(2, 1, 3, 4), t(3, 4, 5)),
        call("iij->j", t(4, 4, 3)),
        call("ij,ij->", _X, t(1, 5)),
    ],
    "tensordot": [call(_BLOCK, t(5, 3, 2), dims=((2, 0), (0, 1))), call(_ROW, _X, dims=0)],
    "linalg.pinv": _of_pinv(0.65),
    "pinverse": [only(call(_SQUARE, rcond=0.65), variants=NONE)],
    "linalg.matrix_rank": [call(_SQUARE, atol=2.25), call(_SQUARE, rtol=0.65)],
    "linalg.solve": [call(_SQUARES, t(2, 3, 4), left=False), call(_SQUARES, t(2, 4)), call(_SQUARE, t(2, 4, 3))],
    "linalg.solve_triangular": [
        call(_SQUARES, t(3, 4), upper=True, left=False),
        call(_SQUARE, t(2, 4, 3), upper=True),
        # The gradient of the right side alone needs no matrix product, which a device may lack in this dtype.
        only(call(replace(_SQUARE, grad=False), t(4, 3), upper=True), COMPLEX),
    ],
    "triangular_solve": [call(t(4, 3), _SQUARES), call(t(2, 4, 3), _SQUARE, transpose=True)],
    **{name: [only(call(_SQUARE, UPLO="U"), variants=NONE)] for name in ("linalg.eigh", "linalg.eigvalsh")},
    "linalg.qr": [call(t(6, 3, fixed=True), mode="r")],
    "linalg.cross": [call(t(2, 1, 3), t(1, 4, 3))],
    **{f"fft.{name}": [call(t(3, 5, 6), s=(-1, 4))] for name in ("fft2", "ifft2", "fftn", "ifftn", "rfft2", "rfftn")},
    "stft": [
        call(_SIGNAL, 16, win_length=11, window=t(11, of=POSITIVE, grad=False), return_complex=False),
        only(call(_SIGNAL, 16, win_length=12, center=False, return_complex=True, align_to_window=True), edge=True),
    ],
    # A list of integers or of several dtypes must leave the fused kernel's path.
    **{
        f"_foreach_{name}": [
            only(call(_WHOLE, 1.5), variants=NONE),
            only(call(_WHOLE, (2, 0.5)), variants=NONE),
            call(_MIXED, 3),
            call(_LIST, (2, True)),
        ]
        for name in ("add", "mul", "div", "maximum", "minimum", "clamp_min", "clamp_max")
    },
    "_foreach_sub": [only(call(_WHOLE, 1.5), variants=NONE), call(_MIXED, (2, 0.5))],
    "_foreach_pow": [call(2.5, _LIST), call(_POWERS, (2, -1)), only(call(_WHOLE, 1.5), variants=NONE)],
    **{
        f"_foreach_{name}": [call(_LIST, _LIST, _DIVISORS, scalars) for scalars in ((0.5, -2), _ON_HOST, True)]
        for name in ("addcmul", "addcdiv")
    },
    "_foreach_lerp": [call(_LIST, _LIST, _LIST), call(_LIST, _LIST, (0.25, 1.5))],
    "nn.utils.clip_grad_norm": [call(_LIST, 1.0, norm_type=order) for order in (1, inf)],
}
