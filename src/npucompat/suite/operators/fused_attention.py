"""torch_npu's attention for training. Shapes here are NSD, for one sequence: heads, tokens, and the size of a head."""

import math
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from npucompat.suite.declare import BACKWARD, Domain, Sample, call, literal, only, t
from npucompat.suite.operators.formulas import attention_slack
from npucompat.suite.operators.fused_shared import (
    DTYPES,
    counting,
    fused,
    joined,
    single,
    spans,
    unused,
)

FAR = 2**31 - 1
_POSITIONAL = ("query", "key", "value", "head_num", "input_layout", "pse", "padding_mask", "atten_mask", "scale")
# These choose how the result is computed, or matter only with dropout.
_WITHOUT_EFFECT = ("inner_precise", "gen_mask_parallel", "sync", "seed", "offset", "numels", "workspace")


def no_other_options(options: dict[str, Any]) -> None:
    unused(**{name: value for name, value in options.items() if name not in _WITHOUT_EFFECT})


def sequences(x: Any, layout: str, heads: int, lengths: Any = None) -> list[Any]:
    """Returns a view of each sequence. Packed layouts take the sequences' ends, and the others their lengths."""
    if "H" in layout:
        x, layout = x.unflatten(-1, (heads, -1)), layout.replace("H", "ND")
    if "T" in layout:
        return [x.permute(*map(layout.index, "NTD"))[:, span] for span in spans(lengths)]
    x = x.permute(*map(layout.index, "BNSD"))
    return [x[item, :, : lengths[item % len(lengths)] if lengths else None] for item in range(len(x))]


def blank_result(query: Any, layout: str, heads: int, size: int) -> Any:
    """Allocates a result whose heads have this size, in the layout after the underscore if there is one."""
    given, wanted = layout.partition("_")[0], layout.rpartition("_")[2]
    sizes = dict(zip(given, query.shape, strict=True)) | {"N": heads, "D": size, "H": heads * size}
    return query.new_zeros([sizes[axis] for axis in wanted]).double()


def of_item(x: Any, item: int) -> Any:
    return x if x is None or x.dim() < 3 else x[item % len(x)]


def attention_scores(
    query: Any, key: Any, scale: float, shift: Any, mask: Any, mode: int, before: int, after: int
) -> Any:
    rows, columns = query.shape[1], key.shape[1]
    scores = query.double() @ key.double().repeat_interleave(len(query) // len(key), 0).mT * scale
    if shift is not None:
        scores = scores + shift[..., :rows, :columns]
    unused(sparse_mode=mode > 4 or (mask is None and mode > 0))
    if mask is None:
        return scores
    ahead = counting(scores, columns) - counting(scores, rows)[:, None] - (columns - rows if mode > 2 else 0)
    hidden = ahead > 0 if mode in (2, 3) else (ahead > after) | (ahead < -before)
    if mode < 2:
        shown = ~mask[..., :rows, :columns].bool()
        unused(**{"a mask that shows keys outside the band": mode == 0 and bool((shown & hidden).any())})
        hidden = ~shown
    return scores.masked_fill(hidden, -math.inf)


def _training_scores(query: Any, key: Any, heads: int, layout: str, scale: float, **given: Any) -> Iterator[Any]:
    pse, mask = given.pop("pse", None), given.pop("atten_mask", None)
    band = given.pop("sparse_mode", 0), given.pop("pre_tockens", FAR), given.pop("next_tockens", FAR)
    queries = sequences(query, layout, heads, given.pop("actual_seq_qlen", None))
    keys = sequences(key, layout, _key_heads(query, key, heads), given.pop("actual_seq_kvlen", None))
    no_other_options(given | {"keep_prob": given.get("keep_prob", 1) != 1, "pse": pse is not None and layout == "TND"})
    for item, (q, k) in enumerate(zip(queries, keys, strict=True)):
        yield attention_scores(
            q, k, scale, None if pse is None else of_item(pse, item) * scale, of_item(mask, item), *band
        )


def _key_heads(query: Any, key: Any, heads: int) -> int:
    """Counts the key's heads. It matters only in a layout with H."""
    return int(heads * key.shape[-1] // query.shape[-1])


def filled(result: Any, layout: str, heads: int, lengths: Any, parts: list[Any]) -> Any:
    for item, part in enumerate(parts):
        # A view that was taken before an earlier write would not carry the gradient.
        sequences(result, layout, heads, lengths)[item].copy_(part)
    return result


def _training(
    query: Any,
    key: Any,
    value: Any,
    head_num: int,
    input_layout: str,
    pse: Any = None,
    padding_mask: Any = None,
    atten_mask: Any = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = FAR,
    next_tockens: int = FAR,
    **rest: Any,
) -> Any:
    rest |= {"pse": pse, "padding_mask": padding_mask, "atten_mask": atten_mask, "keep_prob": keep_prob}
    rest |= {"pre_tockens": pre_tockens, "next_tockens": next_tockens}
    scores = list(_training_scores(query, key, head_num, input_layout, scale, **rest))
    values = sequences(value, input_layout, _key_heads(query, key, head_num), rest.get("actual_seq_kvlen"))
    parts = [
        s.softmax(-1) @ v.double().repeat_interleave(head_num // len(v), 0) for s, v in zip(scores, values, strict=True)
    ]
    blank = blank_result(query, input_layout, head_num, values[0].shape[-1])
    result = filled(blank, input_layout, head_num, rest.get("actual_seq_qlen"), parts).type_as(query)
    # Ring attention merges its steps by each row's maximum and sum. They come sequence by sequence, eight times each.
    peaks = [s.detach().amax(-1, keepdim=True) for s in scores]
    sums = [(s.detach() - peak).exp().sum(-1) for s, peak in zip(scores, peaks, strict=True)]
    shape = query.shape[:2] if input_layout == "TND" else (len(scores), head_num, -1)
    rows = (joined([row.flatten() for row in own]).reshape(*shape, 1) for own in (peaks, sums))
    return result, *(single(own.repeat_interleave(8, -1), query) for own in rows)


def _cancelling(*args: Any, **options: Any) -> list[float]:
    given = dict(zip(_POSITIONAL, args, strict=False)) | options
    size = given["query"].shape[-1] // (given["head_num"] if "H" in given["input_layout"] else 1)
    return attention_slack(given["query"], given["key"], given["value"], given.get("scale", 1.0), size)


def _training_gradients(
    query: Any,
    key: Any,
    value: Any,
    dy: Any,
    head_num: int,
    input_layout: str,
    *,
    softmax_max: Any,
    softmax_sum: Any,
    attention_in: Any,
    scale_value: float = 1.0,
    **rest: Any,
) -> Any:
    """Computes the gradients from given statistics, since ring attention passes those of all its steps."""
    found = [x.new_zeros(x.shape).double() for x in (query, key, value)]
    heads, ends = _key_heads(query, key, head_num), (rest.get("actual_seq_qlen"), rest.get("actual_seq_kvlen"))
    of_queries = (sequences(x.double(), input_layout, head_num, ends[0]) for x in (query, dy, attention_in, found[0]))
    of_keys = (sequences(x.double(), input_layout, heads, ends[1]) for x in (key, value, *found[1:]))
    logarithms = (softmax_max.double() + softmax_sum.double().log())[..., 0].flatten()
    scores = _training_scores(query, key, head_num, input_layout, scale_value, **rest)
    for own, q, grad_output, result, by_q, k, v, by_k, by_v in zip(scores, *of_queries, *of_keys, strict=True):
        count, sharing = q.shape[0] * q.shape[1], len(q) // len(k)
        shares, logarithms = (own - logarithms[:count].reshape(len(q), -1, 1)).exp(), logarithms[count:]
        by_shares = grad_output @ v.repeat_interleave(sharing, 0).mT
        by_scores = shares * (by_shares - (grad_output * result).sum(-1, keepdim=True)) * scale_value
        by_q.copy_(by_scores @ k.repeat_interleave(sharing, 0))
        by_k.copy_((by_scores.mT @ q).unflatten(0, (-1, sharing)).sum(1))
        by_v.copy_((shares.mT @ grad_output).unflatten(0, (-1, sharing)).sum(1))
    return [gradient.type_as(query) for gradient in found]


def _statistics(*shape: int, low: float) -> Any:
    values = (low + step / 4 for step in (0, 3, 1, 4, 2) for _ in range(8))
    return literal(*values, dtype="float32", shape=(*shape, 8))


def _gradient_call(query: Any, key: Any, layout: str, rows: tuple[int, ...], **options: Any) -> Sample:
    saved = {"softmax_max": _statistics(*rows, low=3), "softmax_sum": _statistics(*rows, low=1), "attention_in": query}
    return call(query, key, key, query, 4, layout, **saved, scale_value=0.125, **options)


HEADS = t(2, 4, 16, 64)
FUTURE = t(16, 16, of=Domain("future"), dtype="bool")
# The sparse modes take this very mask, whatever the lengths.
COMPRESSED = replace(FUTURE, shape=(2048, 2048))
PADDING = literal(0, 0, 1, 0, 1, dtype="bool", shape=(2, 1, 16, 32))
_SBH, BSND, TND, TND_KEY = t(16, 2, 256), t(2, 16, 4, 64), t(21, 4, 128), t(37, 2, 128)
_ENDS: dict[str, Any] = {"actual_seq_qlen": (5, 21), "actual_seq_kvlen": (16, 37)}
CAUSAL: dict[str, Any] = {"atten_mask": COMPRESSED, "sparse_mode": 3}
_OTHER_WAYS: dict[str, Any] = {"inner_precise": 2, "gen_mask_parallel": False, "sync": True}
_TRAINING = [
    call(HEADS, HEADS, HEADS, 4, "BNSD", scale=0.125),
    call(HEADS, HEADS, HEADS, 4, "BNSD", atten_mask=FUTURE, scale=0.125),
    call(BSND, BSND, BSND, head_num=4, input_layout="BSND", pse=None),
    call(BSND, t(2, 32, 2, 64), t(2, 32, 2, 64), 4, "BSND", pse=t(2, 4, 16, 32, grad=False), scale=0.25),
    call(t(2, 16, 256), t(2, 32, 128), t(2, 32, 128), 4, "BSH", atten_mask=PADDING, scale=0.125, sparse_mode=1),
    call(_SBH, _SBH, _SBH, 4, "SBH", atten_mask=FUTURE, scale=0.125, pre_tockens=16, next_tockens=0, keep_prob=1.0),
    call(query=TND, key=TND_KEY, value=TND_KEY, head_num=4, input_layout="TND", scale=0.125, **_ENDS),
    *(
        only(sample, ("bfloat16",))
        for sample in (
            call(TND, TND_KEY, TND_KEY, 4, "TND", scale=0.125, **CAUSAL, **_ENDS),
            call(_SBH, t(32, 2, 128), t(32, 2, 128), 4, "SBH", atten_mask=COMPRESSED, scale=0.125, sparse_mode=2),
            call(BSND, BSND, BSND, 4, "BSND", None, None, COMPRESSED, 0.125, 1.0, 5, 0, sparse_mode=4),
            call(BSND, BSND, BSND, 4, "BSND", atten_mask=FUTURE, scale=0.125, **_OTHER_WAYS),
        )
    ),
]


OPERATORS = [
    fused(
        "npu_fusion_attention",
        _TRAINING,
        _training,
        dtypes=DTYPES,
        variants=BACKWARD,
        gradient_slack=_cancelling,
        outputs=(0, 1, 2),
        cube="matmul",
    ),
    fused(
        "npu_fusion_attention_grad",
        [
            _gradient_call(_SBH, t(32, 2, 128), "SBH", (2, 4, 16), pse=None, keep_prob=1.0),
            _gradient_call(_SBH, _SBH, "SBH", (2, 4, 16), atten_mask=FUTURE, pre_tockens=16, next_tockens=0),
            _gradient_call(HEADS, HEADS, "BNSD", (2, 4, 16), pse=t(2, 4, 16, 16), **_OTHER_WAYS),
            _gradient_call(TND, TND_KEY, "TND", (21, 4), **_ENDS),
            _gradient_call(TND, TND_KEY, "TND", (21, 4), **_ENDS, **CAUSAL),
        ],
        _training_gradients,
        outputs=(0, 1, 2),
        edges=("zeros",),
        cube="matmul",
    ),
]
