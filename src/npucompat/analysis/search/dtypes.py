"""Finds a dtype that is typed beside the names, as in `conv2d fp16`. The page applies the same table and pattern."""

import re

from npucompat.model.names import DTYPES

# `half`, `float`, `int` and `bool` are operators, and so are not among these.
WORDS = {dtype: dtype for dtype in DTYPES if dtype != "bool"} | {
    "fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64",
    "半精度": "float16", "单精度": "float32", "双精度": "float64",
    "dt_float": "float32", "dt_double": "float64", "dt_bf16": "bfloat16", "dt_bool": "bool",
}  # fmt: skip
WORDS |= {f"dt_{dtype}": dtype for dtype in DTYPES}
# In `x.to(torch.float16)` or `dtype=float16`, a dtype is an argument, and tells nothing of the input.
PATTERN = rf"(?:\bin\s+)?(?<![A-Za-z0-9_.=(\[])({'|'.join(WORDS)})(?![A-Za-z0-9_(\[])"


def without_dtype(query: str) -> tuple[str, str]:
    """Returns the rest of the query, and its first dtype. A dtype that stands alone is a name, as `bfloat16` is."""
    found, rest = re.search(PATTERN, query, re.IGNORECASE), re.sub(PATTERN, " ", query, flags=re.IGNORECASE)
    return (rest, WORDS[found[1].lower()]) if found and re.search(r"\w", rest) else (query, "")
