"""--shapes-only: large kernels are checked and counted, but not computed. These sizes decide which."""

from npucompat.emulator import SHAPES_ONLY_ABOVE
from npucompat.model import shapes_only

# A tensor with more elements than this is large. The suite uses the default for calls over its size limit.
LARGE_ABOVE = SHAPES_ONLY_ABOVE or shapes_only.LARGE_ABOVE
# Masks, indices and counts steer a program. They are computed up to these sizes, as floats and as whole numbers.
MOST_FLOATS, MOST_WHOLE_NUMBERS = 2**22, 2**24


def is_float(dtype: str) -> bool:
    """The dtypes of quantised weights count as floats."""
    return "float" in dtype or "complex" in dtype or dtype in ("int8", "int4")
