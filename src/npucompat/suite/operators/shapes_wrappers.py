"""Functions that torch builds from the views and copies of shapes.py."""

from typing import Any

from npucompat.suite.declare import (
    BACKWARD,
    COMPLEX,
    INPLACE,
    OUT,
    Constant,
    Dtype,
    Operator,
    Sample,
    call,
    only,
    t,
)
from npucompat.suite.operators.rare import SINGLE, moving, rare

_BLOCK = t(3, 4, 6)
# These operators read the memory under a tensor, so no other layout is derived for it.
_DENSE = t(4, 5, strides=(5, 1))
_WINDOWS = [call(_DENSE, (3, 2), (2, 5)), call(_DENSE, (2, 3), (1, 4), 3)]
_LAST = {"memory_format": Constant("channels_last")}


def _view(name: str, *samples: Sample, **options: Any) -> Operator:
    return moving(name, *samples, **{"view": True, "dtypes": SINGLE, **options})


def _copy_of(view: str, *samples: Sample) -> Operator:
    return moving(f"{view}_copy", *samples, dtypes=SINGLE, variants=OUT | BACKWARD)


def _resizing(name: str, *samples: Sample) -> Operator:
    """Each call shrinks its tensor or keeps its size, since the values of new elements are not defined."""
    return moving(name, *samples, variants=INPLACE, inplace_only=True, view=True)


OPERATORS = [
    _view("as_strided", *_WINDOWS, variants=INPLACE | BACKWARD),
    _view("adjoint", call(_BLOCK), dtypes=SINGLE + COMPLEX),
    _view("conj", call(t(4, 5)), dtypes=COMPLEX),
    _view("positive", call(t(4, 5))),
    _view("linalg.diagonal", call(_BLOCK), call(_BLOCK, offset=1, dim1=0, dim2=1)),
    *(_view(f"atleast_{rank}d", call(t()), call(t(5)), call(t(4, 5))) for rank in (1, 2, 3)),
    *(_view(name, call(t(4, 4, 4), 2), call(t(4, 4, 4), (1, 3))) for name in ("hsplit", "vsplit", "dsplit")),
    *(moving(name, call(_BLOCK, 2), call(_BLOCK, 3, 2), dtypes=SINGLE) for name in ("unsafe_chunk", "unsafe_split")),
    *(moving(name, call(t(4, 5)), dtypes=COMPLEX) for name in ("resolve_conj", "resolve_neg")),
    _copy_of("alias", call(t(4, 5))),
    _copy_of("as_strided", *_WINDOWS),
    _copy_of("diagonal", call(t(4, 5)), call(_BLOCK, 1, 1, 2)),
    _copy_of("expand", call(t(4, 1), (2, 4, 3)), call(t(4, 1), (4, 3), implicit=True)),
    _copy_of("narrow", call(_BLOCK, 1, 1, 2)),
    _copy_of("permute", call(_BLOCK, (2, 0, 1))),
    _copy_of("squeeze", *(call(t(1, 3, 1), *dims) for dims in ((), (2,), ((0, 2),)))),
    _copy_of("t", call(t(4, 5))),
    _copy_of("transpose", call(_BLOCK, 0, 2)),
    _copy_of("unbind", call(t(3, 5)), call(_BLOCK, 1)),
    _copy_of("unfold", call(t(4, 9), 1, 3, 2)),
    _copy_of("unsqueeze", call(t(4, 5), 1)),
    moving(
        "view_copy",
        only(call(_DENSE, (2, 10)), SINGLE),
        only(call(_DENSE, Dtype("int32")), ("int64",)),
        variants=OUT | BACKWARD,
    ),
    _resizing("resize", call(_DENSE, (2, 3)), call(t(4, 1, 1, 6, strides=(6, 6, 6, 1)), (4, 6, 1, 1), **_LAST)),
    _resizing("resize_as", call(_DENSE, t(2, 3)), call(_DENSE, t(4, 5, 1, 1), **_LAST)),
    moving("as_strided_scatter", call(_DENSE, t(3, 2), (3, 2), (2, 5)), call(_DENSE, t(2, 3), (2, 3), (1, 4), 3)),
    moving("diagonal_scatter", call(t(4, 5), t(4)), call(_BLOCK, t(3, 4), 1, 1, 2)),
    moving("block_diag", call(t(2, 3), t(4), t(3, 2))),
    moving("broadcast_tensors", call(t(3, 1, 5), t(4, 1))),
    moving("cartesian_prod", call(t(3), t(4), t(2))),
    moving("column_stack", call((t(4, 2), t(4))), variants=OUT | BACKWARD),
    moving("dstack", call((t(4, 5), t(4, 5, 2))), variants=OUT | BACKWARD),
    moving("combinations", call(t(5)), call(t(4), 3, True)),
    moving("constant_pad_nd", call(_BLOCK, (1, 2)), call(_BLOCK, (-1, 2, 0, 1), 3)),
    moving("diagflat", call(t(2, 3)), call(t(4), -1)),
    moving("fliplr", call(_BLOCK)),
    moving("flipud", call(_BLOCK)),
    moving("meshgrid", *(call(t(3), t(4), t(2), indexing=how) for how in ("ij", "xy"))),
    rare("sum_to_size", call(_BLOCK, (4, 1))),
    *(moving(name, call(t(4, 5)), call(t(2, 3, 4, 5), **_LAST), dtypes=SINGLE) for name in ("cfloat", "cdouble")),
]
