"""The dtypes of a byte or less that numpy lacks. Their bits are kept in a uint8, and formulas see their values."""

import numpy as np
import torch

from npucompat.emulator import IS_950
from npucompat.emulator.formats import Array

FOUR_BIT = ("int4", "float4_e2m1")
_FLOATS = ("float8_e4m3fn", "float8_e5m2", "float8_e8m0", "float4_e2m1")
# On the other chips, a kernel that computed with these floats would show what cannot work as working.
NARROW = ("int4", *(_FLOATS if IS_950 else ()))
_E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def values_of(bits: Array, dtype: str) -> torch.Tensor:
    if dtype == "float8_e8m0":
        return torch.tensor(np.where(bits == 255, np.nan, 2.0 ** (bits - 127.0)))
    if dtype in FOUR_BIT:
        return torch.tensor(_E2M1[bits] if dtype == "float4_e2m1" else np.where(bits > 7, bits - 16.0, bits))
    return torch.from_numpy(bits).view(getattr(torch, dtype)).double()


def bits_of(values: torch.Tensor, dtype: str) -> Array:
    """Only float8 is rounded here. Each kernel has its own way to round to the others."""
    if dtype in ("float8_e4m3fn", "float8_e5m2"):
        return values.to(getattr(torch, dtype)).view(torch.uint8).numpy()
    numbers = values.double().numpy()
    if dtype == "float4_e2m1":
        bits = np.searchsorted(_E2M1[:7], np.abs(numbers)) + 8 * np.signbit(numbers)
    else:
        bits = numbers % 16 if dtype == "int4" else np.nan_to_num(np.log2(numbers) + 127, nan=255)
    stored = np.asarray(bits).astype(np.uint8)
    if not np.array_equal(values_of(stored, dtype).numpy(), numbers, equal_nan=True):
        raise NotImplementedError(f"rounding to {dtype}")
    return stored
