"""Tells which rows of the grid stand for an entry of OpInfo, and why some entries have none."""

import fnmatch
import functools

from npucompat.suite import catalogue
from npucompat.workload.allowed import operator_of

# An entry goes by its name, with its variant after a dot. These patterns have no row.
LEFT_OUT = {
    "They take or give sparse tensors": "sparse.* to_sparse",
    "They run on CUDA alone": "jiterator_* torch.ops.aten._efficient_attention_forward torch.ops.aten._flash_*",
    "They take float8, or give complex32 or uint64": "torch._scaled_mm* chalf hash_tensor",
    "They run no kernel": "broadcast_shapes item",
    "They take a mask or indices in the device's own form; `backward` cases reach them": (
        "native_dropout_backward max_pool2d_with_indices_backward"
    ),
}
# These entries are other spellings of the rows that match a pattern.
_SPELLINGS = {
    **dict.fromkeys(("T", "mT"), "permute"),
    **dict.fromkeys(("H", "mH"), "adjoint"),
    **{f"interpolate.{mode}": f"interpolate.{mode}[123]d*" for mode in ("nearest", "nearest-exact")},
    **{f"interpolate.{mode}linear": f"interpolate.{mode}linear[123]d*" for mode in ("", "bi", "tri")},
    "interpolate.bicubic": "interpolate.bicubic2d*",
    "interpolate.area": "adaptive_avg_pool[123]d",
    "upsample_bilinear": "interpolate.bilinear2d",
    "upsample_nearest": "interpolate.nearest[123]d",
    "_upsample_bilinear2d_aa": "interpolate.bilinear2d.antialias",
    "pad.replicate_negative": "pad.replicate",
    "_segment_reduce": "segment_reduce",
    "matrix_exp": "linalg.matrix_exp",
    "special.polygamma": "polygamma",
    "torch.ops.aten._safe_softmax.default": "_safe_softmax",
    "Tensor.unfold": "tensor.unfold",
    "normal.in_place": "normal_",
    # This entry multiplies two matrices first.
    "linalg.pinv.singular": "linalg.pinv matmul",
}


def why_left_out(name, variant=""):
    entry = f"{name}.{variant}" if variant else name
    reasons = (why for why, patterns in LEFT_OUT.items() for one in patterns.split() if fnmatch.fnmatchcase(entry, one))
    return next(reasons, why_left_out(name) if variant else "")


@functools.cache
def rows_of(name, variant=""):
    known = catalogue.operators()
    # OpInfo's `unfold` is the method. The function of that name is in torch.nn.functional.
    bare = "Tensor.unfold" if name == "unfold" else name.removeprefix("nn.functional.")
    for spelling in (f"{bare}.{variant}", bare):
        # A row whose name goes on after a dot has further calls of the same function.
        patterns = _SPELLINGS.get(spelling, f"{spelling} {spelling}.*").split()
        if rows := [row for pattern in patterns for row in fnmatch.filter(known, pattern)]:
            return rows
    # A workload knows the other names of an operator, such as `__radd__` and `view_as`.
    row, _ = operator_of(f"torch.{bare}") or ("", False)
    return [row] if row in known else []
