"""Chooses inputs for a recorded call with which its result is defined."""

import math
from typing import Any

from msgspec.structs import replace

from npucompat.suite import catalogue
from npucompat.suite.cases import Constant, Domain, Dtype, Sample, Tensor, leaves
from npucompat.suite.dtypes import FORMATS
from npucompat.suite.samples import rewritten
from npucompat.workload.fused import with_structure

# With its float64 copies, a tensor of this size takes some 10 GB. A larger call is judged without its values.
MOST_ELEMENTS = 2**28
# The judges of these operators need the positional parameters after the input by name.
RANKING = {
    "sort": ("dim", "descending"), "argsort": ("dim", "descending"), "topk": ("k", "dim", "largest", "sorted"),
    "kthvalue": ("k", "dim", "keepdim"), "median": ("dim", "keepdim"), "mode": ("dim", "keepdim"),
    "cummax": ("dim",), "cummin": ("dim",),
}  # fmt: skip
_WRITES_BY_INDEX = ("scatter", "index_copy", "index_put", "put", "setitem")
# Each mask has a keyword and a position, and a flag that tells whether True hides a key.
_MASKS = {
    "scaled_dot_product_attention": (("attn_mask", 3, False),),
    "multi_head_attention_forward": (("key_padding_mask", 14, True), ("attn_mask", 16, True)),
    "nn.multihead_attention": (("mask", 9, True),),
    "nn.transformer_encoder_layer": (("mask", 18, True),),
}
# An additive mask hides a key with this, or with less.
_HIDING = -1e4
_INNER_DROPOUTS = {
    "scaled_dot_product_attention": ("dropout_p", 4),
    "multi_head_attention_forward": ("dropout_p", 10),
    "lstm": ("dropout", 5),
    "gru": ("dropout", 5),
    "rnn_tanh": ("dropout", 5),
    "rnn_relu": ("dropout", 5),
}
# With 0, torch would choose another implementation. With this, the result is still that of a call without dropout.
_NEXT_TO_NEVER = 2.0**-50


class Unreplayable(Exception):
    """A recorded call cannot become a case. The message is the reason that users read."""


def setting(sample: Sample, name: str, position: int, default: Any = None) -> Any:
    return sample.args[position] if len(sample.args) > position else sample.kwargs.get(name, default)


def _with_tensors(sample: Sample, change: Any) -> Sample:
    return rewritten(sample, lambda leaf: change(leaf) if type(leaf) is Tensor else leaf)


def _with_floats_from(sample: Sample, domain: Domain) -> Sample:
    return _with_tensors(sample, lambda tensor: replace(tensor, domain=domain) if tensor.dtype in FORMATS else tensor)


def _unique_indices(tensor: Tensor) -> Tensor:
    """torch does not define which of two writes to one element wins."""
    fits = tensor.domain.high * math.prod(tensor.shape[:-1]) <= MOST_ELEMENTS
    if tensor.dtype in ("int64", "int32") and tensor.shape and fits:
        return replace(tensor, domain=Domain("permutation", 0, max(tensor.domain.high, tensor.shape[-1])))
    return tensor


def _with_setting(sample: Sample, name: str, position: int, value: Any) -> Sample:
    if len(sample.args) > position:
        return replace(sample, args=(*sample.args[:position], value, *sample.args[position + 1 :]))
    return replace(sample, kwargs={**sample.kwargs, name: value})


def _first_key_shown(mask: Tensor, true_hides: bool) -> Tensor:
    """A query that sees no key has no defined result. A mask of 0 and -inf is recorded with the range of 0 alone."""
    low, high = mask.domain.low, mask.domain.high
    if mask.dtype == "bool":
        values: tuple[float, float] = (not true_hides, true_hides)
    elif low <= _HIDING or low == high == 0:
        values = (0, low or -math.inf)
    else:
        return mask
    rows = (values[key % period == 1] for period in (2, 3) for key in range(mask.shape[-1] if mask.shape else 1))
    return replace(mask, domain=Domain("literal", items=tuple(rows)))


def _of_attention_and_recurrence(name: str, sample: Sample) -> Sample:
    for word, position, true_hides in _MASKS.get(name, ()):
        if type(mask := setting(sample, word, position)) is Tensor:
            sample = _with_setting(sample, word, position, _first_key_shown(mask, true_hides))
    if name in _INNER_DROPOUTS:
        word, position = _INNER_DROPOUTS[name]
        # A packed sequence comes with its sizes.
        if word == "dropout" and type(setting(sample, "", 3)) is not bool:
            position += 1
        if setting(sample, word, position):
            return _with_setting(sample, word, position, _NEXT_TO_NEVER)
    return sample


def made_definite(name: str, sample: Sample) -> Sample:
    """Random inputs must not take the call where its result is undefined, or where the program never went."""
    if name.startswith("npu_") or name == "_grouped_mm":
        if structured := with_structure(catalogue.operators()[name], sample):
            return structured
        raise Unreplayable("its inputs cannot be made to agree with each other")
    sample = _of_attention_and_recurrence(name, sample)
    if name in ("_fused_adam", "_fused_adamw", "_fused_sgd"):
        # Parameters and gradients come first, then the optimiser's state, then Adam's counts of steps.
        state = _with_tensors(Sample(sample.args[2:5], {}), lambda t: replace(t, updated=True))
        steps = _with_tensors(Sample(sample.args[5:], {}), lambda t: replace(t, domain=replace(t.domain, kind="whole")))
        return replace(sample, args=(*sample.args[:2], *state.args, *steps.args))
    if name.startswith("as_strided"):
        raise Unreplayable("it reads the memory around a tensor")
    if name == "segment_reduce":
        raise Unreplayable("its inputs cannot be made to agree with each other")
    if name == "rrelu" and setting(sample, "training", 3):
        raise Unreplayable("its result is random")
    if "dropout" in name:
        # A zero in the result then shows that an element was dropped.
        return _with_floats_from(sample, Domain("nonzero", 0.5, 3))
    if name == "multinomial" and (setting(sample, "num_samples", 1) == 1 or setting(sample, "replacement", 2)):
        # A few draws show a fault only by a class that has no weight, as most have after top-k. Each row starts anew.
        classes = max((size for tensor in sample.tensors() for size in tensor.shape[-1:]), default=1)
        weights = tuple((1, 0, 0, 0.25, 0, 0, 0)[index % 7] for index in range(classes))
        return _with_floats_from(sample, Domain("literal", items=weights))
    if name in ("view", "view_copy") and any(type(leaf) is Dtype for leaf in leaves((sample.args, sample.kwargs))):
        if any(tensor.dtype in FORMATS for tensor in sample.tensors()):
            raise Unreplayable("it reads the bits of a float")
        # As a constant, the dtype is not widened for the reference.
        return rewritten(sample, lambda leaf: Constant(leaf.name) if type(leaf) is Dtype else leaf)
    if name in RANKING:
        sample = Sample(sample.args[:1], dict(zip(RANKING[name], sample.args[1:], strict=False)) | sample.kwargs)
        if sample.kwargs.get("sorted") is False:
            raise Unreplayable("the order of its result is not defined")
    if name in RANKING or "max_pool" in name:
        return _with_floats_from(sample, Domain("distinct"))
    if name in _WRITES_BY_INDEX and sample.args:
        rest = _with_tensors(replace(sample, args=sample.args[1:]), _unique_indices)
        return replace(rest, args=(sample.args[0], *rest.args))
    if name in ("cross_entropy", "nll_loss"):
        # The one negative class is ignore_index.
        return _with_tensors(
            sample,
            lambda t: t if t.dtype in FORMATS else replace(t, domain=replace(t.domain, low=max(t.domain.low, 0))),
        )
    if name in ("native_batch_norm", "_batch_norm_with_update"):
        running = [setting(sample, "running_mean", 3), setting(sample, "running_var", 4)]
        return _with_tensors(sample, lambda t: replace(t, updated=True) if any(t is own for own in running) else t)
    if name in ("batch_norm", "instance_norm"):
        running = [setting(sample, "running_mean", 1), setting(sample, "running_var", 2)]
        if setting(sample, "training" if name == "batch_norm" else "use_input_stats", 5, name != "batch_norm") is True:
            return _with_tensors(sample, lambda t: replace(t, updated=True) if any(t is own for own in running) else t)
    return sample
