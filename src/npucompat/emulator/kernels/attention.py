"""Fused attention. Its kernels come in many versions with long lists of parameters, so they are read by name.

Shapes here are BNSD: batch, heads, sequence, and the size of a head. A query that sees no key gives zeros.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from npucompat.emulator.declare import Kernel
from npucompat.emulator.failures import WrongArguments
from npucompat.emulator.kernels.validation import check_length, in_range, spans_of
from npucompat.emulator.launches import KernelLaunch
from npucompat.emulator.library.interface import kernel_signatures

Given = dict[str, Any]

_ALIASES = {"keyIn": "key", "realShift": "pseShift", "headNum": "numHeads", "blocktable": "blockTable"}
_KNOWN = {"query", "key", "value", "attenMask", "pseShift"}
_KNOWN_IN_SERVING = _KNOWN | {"blockTable", "queryRope", "keyRope", "learnableSink"}
_KNOWN_IN_SERVING |= {"keyAntiquantScale", "valueAntiquantScale"}
_KNOWN_IN_TRAINING = _KNOWN | {"dropMask", "dy", "softmaxMax", "softmaxSum", "softmaxIn", "attentionIn"}
# These are the values of `sparseMode`.
_DEFAULT, _WHOLE_MASK, _CAUSAL_FROM_START, _CAUSAL_FROM_END, _BAND, _PREFIX = range(6)
# Each row's maximum and sum is repeated to fill a block of 32 bytes.
_COPIES = 8


def _as_bnsd(x: Tensor, layout: str, heads: int) -> Tensor:
    if layout.endswith("H"):
        x, layout = torch.unflatten(x, -1, (heads, x.shape[-1] // heads)), layout[:-1] + "ND"
    elif "T" in layout:
        x, layout = x[None], "B" + layout.replace("T", "S")
    return x.permute([layout.index(axis) for axis in "BNSD"])


def _in_layout(x: Tensor, layout: str) -> Tensor:
    return x.permute(["BNSD".index(axis) for axis in layout.replace("H", "ND").replace("T", "BS")])


def _operands(given: Given) -> tuple[Tensor, Tensor, Tensor, int]:
    """Also returns how many heads of the query share each head of the key. The key and value are repeated to match."""
    layout, heads = given["inputLayout"], given["numHeads"]
    key, value = given["key"], given["value"]
    query = _as_bnsd(given["query"], layout, heads)
    key, value = (
        _as_bnsd(one, layout, key.shape[-1] // query.shape[-1] if layout.endswith("H") else 0) for one in (key, value)
    )
    sharing = query.shape[1] // key.shape[1]
    return query, key.repeat_interleave(sharing, 1), value.repeat_interleave(sharing, 1), sharing


def _hidden(given: Given, mask: Tensor | None, rows: int, columns: int) -> Any:
    mode, before, after = (
        given.get("sparseMode", _DEFAULT),
        given.get("preTokens", rows),
        given.get("nextTokens", columns),
    )
    # The manual of the kernels for training says that they ignore the mode if there is no mask.
    if mask is None and (mode == _DEFAULT or "keepProb" in given):
        return None
    if mask is None or mode > _PREFIX:
        raise NotImplementedError(f"sparse mode {mode}" + " with no mask" * (mask is None))
    ahead = torch.arange(columns, dtype=torch.int64) - torch.arange(rows, dtype=torch.int64)[:, None]
    if mode in (_DEFAULT, _WHOLE_MASK, _PREFIX):
        hidden = mask[..., :rows, :columns].bool()
        # The kernel skips whole tiles outside the band, so the result would depend on their size.
        if mode == _DEFAULT and (((ahead > after) | (ahead < -before)) & ~hidden).any():
            raise NotImplementedError("a mask that shows keys outside the band")
        return hidden
    corner = mask[..., :rows, :columns].bool()
    if (corner != (ahead > 0)[: corner.shape[-2], : corner.shape[-1]]).any():
        raise NotImplementedError(f"sparse mode {mode} with a mask that is not the upper triangle")
    ahead = ahead if mode == _CAUSAL_FROM_START else ahead - (columns - rows)
    return (ahead > after) | (ahead < -before) if mode == _BAND else ahead > 0


def _scores(given: Given, query: Tensor, key: Tensor) -> Any:
    scores, shift, scale = query @ key.mT, given.get("pseShift"), given["scaleValue"]
    if shift is not None and shift.shape[-2] not in (1, scores.shape[-2]) and "keepProb" in given:
        raise NotImplementedError("a compressed shift")
    if shift is None:
        scores = scores * scale
    else:
        shift = shift[..., : scores.shape[-2], : scores.shape[-1]]
        scores = (scores + shift) * scale if given.get("pseType", 1) == 1 else scores * scale + shift
    hidden = _hidden(given, given["attenMask"], *scores.shape[-2:])
    return scores if hidden is None else scores.masked_fill(hidden, -math.inf)


def _peak_and_sum(scores: Tensor) -> tuple[Tensor, Tensor]:
    # The padding is the peak where all keys are hidden, or where there are none.
    peak = torch.nn.functional.pad(scores, (0, 1), value=torch.finfo(torch.float32).min).amax(-1, keepdim=True)
    return peak, (scores - peak).exp().sum(-1, keepdim=True)


def _shares(scores: Tensor, peak: Tensor, total: Tensor) -> Tensor:
    return ((scores - peak).exp() / total).masked_fill(total == 0, 0)


def _as_saved(scores: Tensor) -> Tensor:
    """The saved maximum is a float32, and must cancel the largest score exactly in the backward kernel."""
    return scores.float().to(scores.dtype)


def _drops(given: Given) -> bool:
    """torch_npu makes no mask for a `keepProb` that is 1 in the kernel's float32."""
    return given["keepProb"] != 1 and (given["dropMask"] is not None or given["keepProb"] < 1 - 2.0**-25)


def _kept(given: Given, shares: Tensor) -> Any:
    """Returns dropout's factor, from a mask with one bit for each score."""
    if not _drops(given):
        return 1.0
    if given["dropMask"] is None:
        raise NotImplementedError("a dropout mask that the kernel makes itself")
    bits = given["dropMask"].reshape(-1, 1) >> torch.arange(8, dtype=torch.uint8) & 1
    return bits.flatten()[: shares.numel()].reshape(shares.shape).to(shares.dtype) / given["keepProb"]


def _sequences(given: Given) -> Iterator[tuple[slice, slice]]:
    """The queries and the keys of each sequence that is packed along S."""
    packed = given["inputLayout"] == "TND"
    shifted = given["pseShift"] is not None
    if shifted and given.get("pseType", 1) > 1:
        raise NotImplementedError("positions that the kernel makes itself")
    if packed and (shifted or _drops(given) or given.get("softmaxOutLayout") or given.get("softmaxInLayout")):
        raise NotImplementedError("packed sequences with a shift, dropout, or another layout of the statistics")
    if not packed:
        yield slice(None), slice(None)
        return
    ends = zip([0, *given["actualSeqQLen"]], [0, *given["actualSeqKvLen"]], strict=True)
    for (first_row, first_column), (rows, columns) in itertools.pairwise(ends):
        check_length(rows, len(given["query"]), "the queries' end")
        # The lists may be padded with zeros.
        if rows not in (0, first_row):
            check_length(first_row, rows, "the queries' start")
            check_length(columns, len(given["key"]), "the keys' end")
            check_length(first_column, columns, "the keys' start")
            yield slice(first_row, rows), slice(first_column, columns)


def _training(given: Given) -> Any:
    query, key, value, _ = _operands(given)
    result, statistics = query.new_zeros(*query.shape[:-1], value.shape[-1]), []
    for rows, columns in _sequences(given):
        scores = _scores(given, query[:, :, rows], key[:, :, columns])
        shares = _shares(scores, *_peak_and_sum(scores))
        result[:, :, rows] = shares * _kept(given, shares) @ value[:, :, columns]
        statistics.append(torch.stack(_peak_and_sum(_as_saved(scores))).flatten(1))
    peak, total = torch.cat(statistics, 1).repeat_interleave(_COPIES, 1)
    return peak, total, None, _in_layout(result, given["inputLayout"])


def _training_backward(given: Given) -> Any:
    query, key, value, sharing = _operands(given)
    layout, heads, scale = given["inputLayout"], given["numHeads"], given["scaleValue"]
    grad_output, result = (_as_bnsd(given[name], layout, heads) for name in ("dy", "attentionIn"))
    statistics = torch.stack([given[name].flatten()[::_COPIES] for name in ("softmaxMax", "softmaxSum")])
    by_query, by_key, by_value = map(torch.zeros_like, (query, key, value))
    for rows, columns in _sequences(given):
        q, k, v, into = query[:, :, rows], key[:, :, columns], value[:, :, columns], grad_output[:, :, rows]
        count = math.prod(q.shape[:-1])
        (peak, total), statistics = statistics[:, :count].reshape(2, *q.shape[:-1], 1), statistics[:, count:]
        shares = _shares(_as_saved(_scores(given, q, k)), peak, total)
        kept = _kept(given, shares)
        by_scores = shares * (into @ v.mT * kept - (into * result[:, :, rows]).sum(-1, keepdim=True)) * scale
        by_query[:, :, rows], by_key[:, :, columns] = by_scores @ k, by_scores.mT @ q
        by_value[:, :, columns] = (shares * kept).mT @ into
    by_key, by_value = (torch.unflatten(one, 1, (heads // sharing, sharing)).sum(2) for one in (by_key, by_value))
    # The shift's gradient is reserved, and is not computed.
    return [_in_layout(one, layout) for one in (by_query, by_key, by_value)]


def _of_item(values: Any, item: int, name: str) -> Any:
    """One value serves the whole batch."""
    if 1 < len(values) <= item:
        raise WrongArguments(f"{name} has {len(values)} items, which is fewer than the batch has")
    return values[item if len(values) > 1 else 0]


def _used_blocks(table: Tensor, lengths: list[int] | None, blocks: int, size: int) -> Tensor:
    """A row may have anything after its sequence's last block. Block 0 is read instead."""
    if lengths:
        own = torch.tensor([_of_item(lengths, item, "the list of lengths") for item in range(len(table))])
        table = table.masked_fill(torch.arange(table.shape[1], dtype=torch.int64) * size >= own[:, None], 0)
    return in_range(table, blocks, "block id")


def _cache(given: Given, name: str, heads: int, lengths: list[int] | None) -> list[Tensor]:
    """Returns the keys, values or rotary keys of each sequence, as NSD."""
    x, table, layout = given[name], given.get("blockTable"), given["inputLayout"].partition("_")[0]
    x = torch.cat(x) if isinstance(x, list) else x
    if table is not None:
        x = _as_bnsd(x, "BSH", heads) if x.dim() == 3 else x.movedim(2, 3).flatten(3) if x.dim() == 5 else x
        x = x[_used_blocks(table, lengths, len(x), x.shape[2])].movedim(1, 2).flatten(2, 3)
    else:
        x = _as_bnsd(x, layout, heads)
    if (scale := given.get(f"{name}AntiquantScale")) is not None:
        if given[f"{name}AntiquantMode"] or x.dtype is not torch.int8:
            raise NotImplementedError("a cache that is not int8 with a scale for each channel")
        x = x * (scale.reshape(heads, 1, -1) if scale.numel() > 1 else scale.reshape(()))
    x = x.repeat_interleave(given["numHeads"] // heads, 1)
    if "T" in layout and table is None:
        return [x[0][:, span] for span in spans_of(lengths or (), x.shape[2], "the list of the keys' lengths")]
    if not lengths:
        return list(x)
    sequences = []
    for item, padded in enumerate(x):
        check_length(length := _of_item(lengths, item, "the list of lengths"), padded.shape[1], "the keys' length")
        sequences.append(padded[:, :length])
    return sequences


def _queries(query: Tensor, lengths: list[int] | None, packed: bool) -> Iterator[tuple[int, slice, slice]]:
    """Returns where each sequence lies in the query."""
    if packed:
        for span in spans_of(lengths or (), query.shape[2], "the list of the queries' lengths"):
            yield 0, slice(None), span
        return
    for item in range(len(query)):
        length = _of_item(lengths, item, "the list of lengths") if lengths else query.shape[2]
        check_length(length, query.shape[2], "the queries' length")
        yield item, slice(None), slice(length)


def _inference(given: Given) -> tuple[Tensor, Tensor | None]:
    """The result, and the logarithm of each row's sum if that is asked for."""
    layout, mask, heads = given["inputLayout"].partition("_")[0], given["attenMask"], given["numHeads"]
    if not given["query"].is_floating_point():
        raise NotImplementedError("a quantised query")
    query, key_heads = _as_bnsd(given["query"], layout, heads), given["numKeyValueHeads"] or heads
    rope = given.get("queryRope")
    lengths, packed = (given.get("actualSeqLengths"), given.get("actualSeqLengthsKv")), "T" in layout
    if (
        query.shape[2] == 1
        and not packed
        and rope is None
        and ("preTokens" not in given or isinstance(given["key"], list))
    ):
        # Decoding has no band, and its mask has a row for each item of the batch.
        lengths = None, lengths[1] if "preTokens" in given else lengths[0]
        if given.get("sparseMode", _DEFAULT) > _WHOLE_MASK and mask is not None:
            raise NotImplementedError("a sparse mode with one query")
        given = given | {"sparseMode": _DEFAULT, "preTokens": 1, "nextTokens": 2**31 - 1}
        mask = None if mask is None else mask.reshape(len(mask), 1, -1)
    keys, values = (_cache(given, name, key_heads, lengths[1]) for name in ("key", "value"))
    if rope is not None:
        query = torch.cat((query, _as_bnsd(rope, layout, heads)), -1)
        keys = [torch.cat(pair, -1) for pair in zip(keys, _cache(given, "keyRope", key_heads, lengths[1]), strict=True)]
    result = query.new_zeros(*query.shape[:-1], values[0].shape[-1])
    logarithms = query.new_full((*query.shape[:-1], 1), math.inf)
    for item, rows in enumerate(_queries(query, lengths[0], packed)):
        own = {
            name: _of_item(one, item, name) if one is not None and one.dim() > 2 else one
            for name, one in (("attenMask", mask), ("pseShift", given["pseShift"]))
        }
        scores = _scores(given | own | {"pseType": 0}, query[rows], keys[item])
        if scores.numel():
            # A sink is one more score for each head, whose value is zero.
            sink = given.get("learnableSink")
            sinks = [] if sink is None else [sink[:, None, None].expand(-1, scores.shape[1], 1)]
            peak, total = _peak_and_sum(torch.cat((scores, *sinks), -1))
            result[rows] = _shares(scores, peak, total) @ values[item]
            logarithms[rows] = (peak + total.log()).masked_fill(total == 0, math.inf)
    wanted = _in_layout(logarithms, "TND" if packed else "BNSD") if given.get("softmaxLseFlag") else None
    return _in_layout(result, given["inputLayout"].rpartition("_")[2]), wanted


def _merged(logarithms: list[Tensor], parts: list[Tensor], _: int) -> Any:
    peak, total = _peak_and_sum(stacked := torch.stack(logarithms, -1))
    return (torch.stack(parts, -1) * _shares(stacked, peak, total)[:, None]).sum(-1), peak + total.log()


def _versions(name: str, endings: str, formula: Callable[[Given], Any], known: set[str]) -> Iterator[Kernel]:
    """A tensor that is not `known` asks for something that the formula leaves out, such as quantisation."""

    def kernel(version: str) -> Kernel:
        names = [one.name for one in kernel_signatures()[f"aclnn{version}"]]
        outputs = tuple(one for one in names if one.removesuffix("Optional").endswith(("Out", "softmaxLse")))
        plain = [one.removesuffix("Optional") for one in names if one not in outputs]

        def by_name(*arguments: Any, launch: KernelLaunch) -> Any:
            if 0 in launch.inputs[0].shape:
                # With no query, only the gradients of the key and the value have elements.
                return [0] * len(outputs) if len(outputs) > 1 else 0
            given = {_ALIASES.get(one, one): argument for one, argument in zip(plain, arguments, strict=True)}
            for one, argument in given.items():
                if isinstance(argument, Tensor) and argument.numel() and one not in known:
                    raise NotImplementedError(one)
            found = formula(given)
            # The last outputs belong to inputs that are not known.
            return (*found, *[None] * (len(outputs) - len(found))) if len(outputs) > 1 else found

        return Kernel(version, by_name, outs=outputs)

    return (kernel(name + ending) for ending in ("", *endings.split()))


KERNELS = [
    *_versions("FlashAttentionScore", "V2 V4", _training, _KNOWN_IN_TRAINING),
    *_versions("FlashAttentionVarLenScore", "V2 V4", _training, _KNOWN_IN_TRAINING),
    *_versions("FlashAttentionScoreGrad", "V2 V4", _training_backward, _KNOWN_IN_TRAINING),
    *_versions("FlashAttentionUnpaddingScoreGrad", "V2 V4", _training_backward, _KNOWN_IN_TRAINING),
    *_versions("PromptFlashAttention", "V2 V3", lambda given: _inference(given)[0], _KNOWN),
    *_versions("IncreFlashAttention", "V2 V3 V4", lambda given: _inference(given)[0], _KNOWN | {"blockTable"}),
    *_versions("FusedInferAttentionScore", "V2 V3 V4 V5", _inference, _KNOWN_IN_SERVING),
    Kernel("AttentionUpdate", _merged, outs=2),
]
