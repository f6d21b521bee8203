"""torch's own grouped matrix product, with which stock mixtures of experts run every expert at once."""

from typing import Any

from npucompat.suite.declare import BACKWARD, Dtype, call, literal, only, t
from npucompat.suite.operators.fused_shared import DTYPES, counting, fused, joined, spans, transposed, unused
from npucompat.suite.outputs import Output


def _grouped_mm(mat_a: Any, mat_b: Any, offs: Any = None, bias: Any = None, out_dtype: Any = None) -> Any:
    """torch has no float64 form of this. `offs` ends each group, along the dimension that a matrix has no batch for."""
    unused(bias=bias)
    if offs is None:
        return mat_a @ mat_b
    groups = list(enumerate(spans(offs.tolist())))
    if mat_a.dim() == mat_b.dim():
        return joined([(mat_a[:, span] @ mat_b[span])[None] for _, span in groups])
    by_rows = mat_a.dim() == 2
    done = joined([mat_a[span] @ mat_b[i] if by_rows else (mat_a[i] @ mat_b[:, span]).mT for i, span in groups])
    length = len(mat_a) if by_rows else mat_b.shape[1]
    whole = joined([done, done.new_zeros(length - len(done), done.shape[1])])
    # What belongs to no group is not written.
    written = counting(whole, length)[:, None] < len(done)
    return Output(whole, specified=written) if by_rows else Output(whole.mT, specified=written.mT)


def _ends(*ends: int) -> Any:
    return literal(*ends, dtype="int32")


_TOKENS, _EXPERTS = t(24, 64), t(3, 64, 32)

OPERATORS = [
    # torch takes only matrices whose rows or columns start at multiples of 16 bytes.
    fused(
        "_grouped_mm",
        [
            call(_TOKENS, transposed(_EXPERTS), offs=_ends(7, 7, 24)),
            call(_TOKENS, _EXPERTS, offs=_ends(8, 16, 24), out_dtype=Dtype()),
            only(call(_TOKENS, _EXPERTS, offs=_ends(7, 7, 20)), variants=~BACKWARD),
            call(_TOKENS, transposed(t(64, 32)), offs=_ends(16, 48, 64)),
            call(t(3, 8, 64), transposed(t(64, 32)), offs=_ends(8, 24, 32)),
            call(t(3, 8, 64), _EXPERTS),
        ],
        _grouped_mm,
        any_layout=False,
        dtypes=DTYPES,
        variants=BACKWARD,
        cube="matmul",
    ),
]
