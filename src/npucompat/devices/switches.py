"""Sets and reads those of torch_npu's switches that change results."""

import os

import msgspec
import torch_npu

from npucompat import torch_internals
from npucompat.model.job import Settings
from npucompat.model.notes import SWITCHES_VARIABLE


def apply(wanted: Settings) -> None:
    """Sets the switches without opening the device. `inf_nan` is a variable, which was set before the process began."""
    if wanted.jit_compile is not None:
        torch_npu.npu.set_compile_mode(jit_compile=wanted.jit_compile)
    if wanted.allow_internal_format is not None:
        torch_npu.npu.config.allow_internal_format = wanted.allow_internal_format
    if wanted.matmul_hf32 is not None:
        torch_npu.npu.matmul.allow_hf32 = wanted.matmul_hf32
    if wanted.conv_hf32 is not None:
        torch_npu.npu.conv.allow_hf32 = wanted.conv_hf32


def apply_to_program() -> None:
    """Under `exec`, this runs as soon as torch_npu is imported, so the program's own choices still win."""
    apply(msgspec.json.decode(os.environ[SWITCHES_VARIABLE], type=Settings))


def read() -> dict[str, bool]:
    return {
        "jit_compile": torch_internals.compiles_just_in_time(),
        "allow_internal_format": torch_internals.allows_internal_format(),
        "matmul_hf32": bool(torch_npu.npu.matmul.allow_hf32),
        "conv_hf32": bool(torch_npu.npu.conv.allow_hf32),
        "inf_nan": bool(torch_npu.npu.utils.is_support_inf_nan()),
    }
