"""The values that a parameter is given beside its default. The CPU says which of them are valid in a call.

A key is a parameter's name, or `function:name` where one function gives that name another meaning.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from npucompat.suite.arguments.signatures import NUMBERS, REQUIRED, Parameter
from npucompat.suite.cases import Constant, Dtype, Placeholder, Tensor

# A schema does not list the values of a string.
STRINGS: dict[str, tuple[str, ...]] = {
    "approximate": ("none", "tanh"),
    "compute_mode": ("use_mm_for_euclid_dist_if_necessary", "use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist"),
    "interpolation": ("linear", "lower", "higher", "midpoint", "nearest"),
    "norm": ("backward", "forward", "ortho"),
    "pad_mode": ("reflect", "constant", "replicate", "circular"),
    "padding_mode": ("zeros", "border", "reflection"),
    "reduction": ("mean", "none", "sum"),
    "rounding_mode": ("trunc", "floor"),
    "side": ("left", "right"),
    "UPLO": ("L", "U"),
    "conv1d:padding": ("valid", "same"),
    "conv2d:padding": ("valid", "same"),
    "conv3d:padding": ("valid", "same"),
    "embedding_bag:mode": ("mean", "sum", "max"),
    "grid_sample:mode": ("bilinear", "nearest", "bicubic"),
    "index_reduce:reduce": ("prod", "mean", "amax", "amin"),
    "interpolate:mode": ("nearest", "nearest-exact", "linear", "bilinear", "bicubic", "trilinear", "area"),
    "kl_div:reduction": ("mean", "none", "sum", "batchmean"),
    "linalg.cond:p": ("fro", "nuc"),
    "linalg.matrix_norm:ord": ("fro", "nuc"),
    "linalg.norm:ord": ("fro", "nuc"),
    "linalg.qr:mode": ("reduced", "complete", "r"),
    "pad:mode": ("constant", "reflect", "replicate", "circular"),
    "scatter:reduce": ("add", "multiply"),
    "scatter_reduce:reduce": ("sum", "prod", "mean", "amax", "amin"),
    "_segment_reduce:reduce": ("sum", "prod", "mean", "max", "min"),
}
# A wrapper that keeps an int64 in an int reads this as 1, or raises.
_OVER_32_BITS = 2**32 + 1
# Each of these values takes a branch of its own, in torch or in a kernel.
_SETTINGS: dict[str, tuple[Any, ...]] = {
    "align_corners": (True, False),
    "correction": (0, 2, 0.5, _OVER_32_BITS),
    "diagonal": (1, -1, 7, -7),
    "divisor_override": (3,),
    "eps": (0.25,),
    "ignore_index": (2, 0, _OVER_32_BITS),
    "label_smoothing": (0.125, 1.0),
    "margin": (0.375, 2.5),
    "n": (5, 40),
    "negative_slope": (-0.5, 2.5),
    "offset": (1, -1, 7, -7),
    "ord": (1, math.inf, 0, 3, -1, 0.5, -math.inf),
    "p": (1, math.inf, 0, 3, 0.5),
    "padding_idx": (2, -1, 0),
    "scale": (0.5,),
    "cosine_similarity:eps": (8.0,),
    "normalize:eps": (8.0,),
    "diff:n": (0, 2),
    "embedding_renorm_:norm_type": (1.0, 3.0, math.inf),
    "linalg.matrix_norm:ord": (-1, math.inf, -math.inf, -2),
    "logspace:base": (0.5,),
    "lp_pool2d:norm_type": (1, 3),
    "multi_margin_loss:p": (2,),
    "norm:p": (1, math.inf, 0, 3, -1, 0.5, -math.inf, "nuc"),
    "renorm:p": (1, 3, math.inf),
    "rot90:k": (-1, 2, 4),
    "smooth_l1_loss:beta": (0.0, 2.5),
    "stft:onesided": (False,),
    "topk:k": (0, 3),
    "triplet_margin_loss:p": (1, 3),
}
# Only a declaration can vary these.
DECLARED_ONLY = frozenset({
    # They promise something of the inputs, or need other inputs.
    "assume_unique", "batch_first", "bidirectional", "groups", "has_biases", "hermitian", "include_last_offset",
    "is_causal", "use_separate_proj_weight", "_weight_norm:dim", "max_unpool1d", "max_unpool2d", "max_unpool3d",
    # They make the result random or unordered, or let rounding decide it.
    "dropout", "dropout_p", "pivot", "sorted", "train", "training", "use_gelu", "histc", "_random_samples",
    "histogram", "histogramdd",
    # They write to an input, or choose another kind of memory.
    "inplace", "max_norm", "use_input_stats", "pin_memory", "requires_grad", "sparse", "sparse_grad", "to:device",
    # They choose another row of the grid, or another way to judge.
    "interpolate", "pad:mode", "linalg.qr:mode",
})  # fmt: skip
_OF_A_WINDOW = {"kernel_size": 2, "stride": 2, "padding": 1, "dilation": 2}


class Choice(NamedTuple):
    value: Any
    # The dtype of the cases that take it. An empty name stands for the first dtype of the call.
    dtype: str = ""


def _choices(dtype: str, *values: Any) -> list[Choice]:
    return [Choice(value, dtype) for value in values]


# Numbers of another kind than the tensor, which a wrapper must promote.
_OPERANDS = [
    *_choices("float32", 3, True, -0.75),
    *_choices("int32", 2.5, True, -3),
    *_choices("uint8", 2.5),
    *_choices("bool", 2, 0.5, False),
    *_choices("complex64", 2j),
]
# These are lost if a wrapper converts them to the tensor's dtype, or passes them on as a double.
_HUGE = [Choice(70_000.0, "float16"), Choice(2**53 + 1, "int64")]
# A factor such as `alpha` may not be of a higher kind than the tensor.
_FACTORS = [*_choices("float32", -2, 0, 0.5), *_choices("int32", -2, 0), Choice(False, "bool"), Choice(2j, "complex64")]
_DTYPES = [
    Choice(Dtype("float32"), "float16"),
    Choice(Dtype("float32"), "int32"),
    Choice(Dtype("int32"), "int8"),
    Choice(Dtype("int32"), "bool"),
]


class Setting(NamedTuple):
    """One parameter in one call."""

    function: str
    parameter: Parameter
    # All arguments of the call, defaults included.
    arguments: dict[str, Any]
    # The rank of the call's first tensor, and its operator's dtypes.
    rank: int
    dtypes: tuple[str, ...]

    @property
    def value(self) -> Any:
        return self.arguments[self.parameter.name]


def strings_of(function: str, parameter: Parameter) -> tuple[str, ...]:
    known = STRINGS.get(f"{function}:{parameter.name}") or STRINGS.get(parameter.name, ())
    # Another string as the default shows that the name means something else here.
    is_meant = not isinstance(parameter.default, str) or parameter.default in known
    return known if is_meant and parameter.kind in ("str", "any") else ()


def _dims(setting: Setting) -> list[Any]:
    parameter = setting.parameter
    if parameter.length is None and type(setting.value) is not tuple:
        return [] if parameter.default is REQUIRED else [0, -1]
    if "s" in setting.arguments:
        # A transform's last dimension is special, so their order matters.
        return [(-1, 0), (0, 1)]
    return [(-1, 0), (), (0,), tuple(range(setting.rank)), *[None] * parameter.takes_none]


def _window_sizes(setting: Setting) -> list[Any]:
    """Returns one number, a list of one number, and a list whose numbers differ."""
    name, sides = setting.parameter.name, setting.parameter.length or max(setting.rank - 2, 1)
    size = _OF_A_WINDOW[name]
    uneven = (size, size + 1, size) if name == "kernel_size" else (size, size - 1, size - 1)
    if name == "kernel_size" and "weight" in setting.arguments:
        return []
    return [uneven[:sides], size, (size,), *[()] * (setting.parameter.default is None)]


def _dtypes(setting: Setting) -> list[Choice]:
    if setting.value is not None:
        # Without it, the other arguments decide the dtype.
        return [Choice(None)] if setting.value == Dtype() and setting.parameter.takes_none else []
    # A norm takes no narrower dtype.
    other = "float16" if "float16" in setting.dtypes and not setting.function.endswith("norm") else "float64"
    found = [Choice(Dtype(other), "float32"), *_DTYPES]
    if "int32" in setting.dtypes:
        found.append(Choice(Dtype("int32"), "float32"))
    return found


def _scalars(setting: Setting) -> list[Choice]:
    parameter = setting.parameter
    if parameter.default not in (REQUIRED, None):
        return _FACTORS
    promoted = [Choice(2j, "float32")] * ("complex64" in setting.dtypes)
    # The ends of a range decide how much memory it takes.
    return [*_OPERANDS, *promoted, *([] if parameter.name in ("start", "end", "step") else _HUGE)]


def _in_first_dtype(setting: Setting) -> Iterator[Any]:
    parameter, value = setting.parameter, setting.value
    yield from strings_of(setting.function, parameter)
    if parameter.kind == "bool" or type(parameter.default) is bool:
        yield from (True, False)
    elif parameter.kind == "MemoryFormat":
        yield from map(Constant, ("contiguous_format", *["channels_last"] * (setting.rank == 4)))
    elif type(value) is Tensor and parameter.takes_none:
        yield None
    elif parameter.name == "dim":
        yield from _dims(setting)
    elif parameter.name in _OF_A_WINDOW and setting.arguments.keys() & {"kernel_size", "padding"}:
        yield from _window_sizes(setting)
    elif type(value) in (int, float) and value == parameter.default:
        yield value + 1 if type(value) is int else 0.375


def choices(setting: Setting) -> list[Choice]:
    """Returns the other values of a parameter, of which the first is the one that is paired with other options."""
    parameter, name = setting.parameter, setting.parameter.name
    own_key = f"{setting.function}:{name}"
    if not DECLARED_ONLY.isdisjoint((own_key, name, setting.function)):
        found = []
    elif parameter.kind != "str" and (
        own_key in _SETTINGS or (name in _SETTINGS and parameter.default is not REQUIRED)
    ):
        found = _choices("", *_SETTINGS.get(own_key) or _SETTINGS[name])
    elif name == "dtype":
        found = _dtypes(setting)
    elif parameter.kind == "Device" and setting.value is None:
        # A wrapper that is told the device may forget that the dtype is still the tensor's.
        found = [Choice("cpu"), *(Choice(Placeholder.DEVICE, dtype) for dtype in ("float16", "int64"))]
    elif parameter.kind == "Scalar" and parameter.length is None and type(setting.value) in NUMBERS:
        found = _scalars(setting)
    else:
        found = _choices("", *_in_first_dtype(setting))
    # repr tells 1 from True and from 1.0.
    return [one for one in found if repr(one.value) != repr(setting.value) and parameter.takes(one.value)]
