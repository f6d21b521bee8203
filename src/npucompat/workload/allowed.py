"""Tells which functions a workload may call: the catalogue's operators, and the other names listed here."""

import re

from npucompat.model.names import DISTRIBUTED
from npucompat.suite import catalogue

UNKNOWN = "not a tensor operator that the suite knows"
_MODULE = re.compile(r"^(?:torch_npu|torch(?:\.Tensor|\.nn\.(?:functional|init)|\._C\._nn)?)\.")
_NAME = re.compile(r"(?:linalg\.|fft\.|special\.)?\w+")
_ALIASES = {
    "getitem": "index", "truediv": "div", "divide": "div", "floordiv": "floor_divide",
    "mod": "remainder", "multiply": "mul", "subtract": "sub", "negative": "neg", "absolute": "abs", "clip": "clamp",
    "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor", "invert": "bitwise_not", "concat": "cat",
    "concatenate": "cat", "greater": "gt", "less": "lt", "greater_equal": "ge", "less_equal": "le", "not_equal": "ne",
    "swapaxes": "transpose", "log_sigmoid": "logsigmoid", "view_as": "view", "expand_as": "expand",
    "reshape_as": "reshape", "broadcast_to": "expand", "ravel": "flatten", "new_zeros": "zeros", "new_ones": "ones",
    "new_full": "full", "split_with_sizes": "split", "moveaxis": "movedim", "max_pool2d_with_indices": "max_pool2d",
    "special.expit": "sigmoid", "special.softmax": "softmax", "kaiming_uniform": "uniform", "constant": "fill",
    "randint_like": "randint", "_transformer_encoder_layer_fwd": "nn.transformer_encoder_layer",
    "_native_multi_head_attention": "nn.multihead_attention", "grouped_mm": "_grouped_mm",
}  # fmt: skip
_UNCATALOGUED = frozenset({"detach", "interpolate", "_fused_adam", "_fused_adamw", "_fused_sgd"})


def operator_of(path: str) -> tuple[str, bool] | None:
    """Returns the function's name in the grid, and whether it works in place, or None if it may not be called."""
    name = _MODULE.sub("", path)
    if name == path or not _NAME.fullmatch(name):
        return None
    if name.startswith("__") and name.endswith("__"):
        bare = name[2:-2]
        forms = [(bare, bare == "setitem")]
        # __iadd__ works in place, and __radd__ has its operands the other way round.
        if bare.startswith(("i", "r")):
            forms.append((bare[1:], bare[0] == "i"))
    else:
        forms = [(name.removesuffix("_"), name.endswith("_"))]
    for form, inplace in forms:
        known = _ALIASES.get(form, form)
        # A collective is only counted, since a replay has no peers.
        if known in _UNCATALOGUED or (known in catalogue.operators() and not known.startswith(f"{DISTRIBUTED}.")):
            return known, inplace
    return None


def name_of(path: str) -> str:
    """Returns the name under which a function is shown and accepted, whether it can be replayed or not."""
    if found := operator_of(path):
        return found[0]
    return path if path in ("torch.compile", "torch.jit") else _MODULE.sub("", path).removeprefix("ops.")[:60]
