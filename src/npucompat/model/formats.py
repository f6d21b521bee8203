"""Tells which of CANN's tensor formats are private."""

# UNDEFINED, NCHW, NHWC, ND, NCDHW, NC and NCL keep elements in torch's order.
PLAIN = frozenset({-1, 0, 1, 2, 30, 35, 47})


def is_private(npu_format: int | None) -> bool:
    return npu_format is not None and npu_format not in PLAIN


def why_format_lost(wanted: int | None, got: int) -> str:
    """Returns a reason if torch_npu gave a plain format for a private one. Such a case says nothing of the latter."""
    if is_private(wanted) and not is_private(got):
        return f"torch_npu gave the plain format {got} for the private format {wanted}"
    return ""
