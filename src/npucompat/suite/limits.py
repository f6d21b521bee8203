"""The error that each dtype is allowed. docs/verdicts.md says where the numbers come from."""

from typing import NamedTuple


class Limits(NamedTuple):
    # Every element must meet rtol and atol, which come from CANN's mixed-tolerance standard.
    rtol: float
    atol: float
    # The mean relative error must meet this threshold of CANN's single-benchmark standard.
    mean: float


LIMITS = {
    "float16": Limits(2.0**-9, 2.0**-9, 2.0**-10),
    "bfloat16": Limits(2.0**-6, 2.0**-6, 2.0**-7),
    "float32": Limits(2.0**-10, 2.0**-16, 2.0**-13),
    "hf32": Limits(2.0**-9, 2.0**-10, 2.0**-11),
    # CANN publishes none. These are float32's times 2^-20, which a kernel that computes in float32 cannot meet.
    "float64": Limits(2.0**-30, 2.0**-36, 2.0**-33),
}
LIMITS |= {"complex64": LIMITS["float32"], "complex128": LIMITS["float64"]}
