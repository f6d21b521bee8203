"""torch_npu's attention for inference: paged, quantised and latent caches, windows and sinks."""

import math
from typing import Any

from msgspec.structs import replace

from npucompat.suite.declare import Operator, Sample, call, literal, only, t
from npucompat.suite.operators.fused_attention import (
    BSND,
    CAUSAL,
    COMPRESSED,
    FAR,
    FUTURE,
    HEADS,
    PADDING,
    TND,
    TND_KEY,
    attention_scores,
    blank_result,
    filled,
    no_other_options,
    of_item,
    sequences,
)
from npucompat.suite.operators.fused_shared import (
    HALVES,
    fused,
    int8,
    joined,
    scales,
    single,
    unused,
)
from npucompat.suite.outputs import Output


def _from_pages(cache: Any, heads: int, table: Any, lengths: Any) -> list[Any]:
    if cache.dim() == 5:
        cache = cache.transpose(2, 3).flatten(3)
    pages = sequences(cache, "BSH" if cache.dim() == 3 else "BNSD", heads)
    size = pages[0].shape[1]
    used = (row[: max(-(-length // size), 1)] for row, length in zip(table.tolist(), lengths, strict=False))
    return [joined([pages[page] for page in row], 1)[:, :length] for row, length in zip(used, lengths, strict=False)]


def _inference(query: Any, key: Any, value: Any, **options: Any) -> Any:
    take = options.pop
    layout, heads, table = take("input_layout", "BSH"), take("num_heads", 1), take("block_table", None)
    given, wanted, key_heads = (
        layout.partition("_")[0],
        layout.rpartition("_")[2],
        take("num_key_value_heads", 0) or heads,
    )
    lengths, key_lengths = take("actual_seq_lengths", None), take("actual_seq_lengths_kv", None)

    def cached(x: Any, name: str = "") -> list[Any]:
        own = (
            sequences(x, given, key_heads, key_lengths)
            if table is None
            else _from_pages(x, key_heads, table, key_lengths)
        )
        factor = take(f"{name}_antiquant_scale", None)
        return own if factor is None else [one * factor.double().reshape(key_heads, 1, -1) for one in own]

    queries, keys, values = sequences(query, given, heads, lengths), cached(key, "key"), cached(value, "value")
    if (rope := take("query_rope", None)) is not None:
        queries = [joined(pair, -1) for pair in zip(queries, sequences(rope, given, heads, lengths), strict=True)]
        keys = [joined(pair, -1) for pair in zip(keys, cached(take("key_rope")), strict=True)]
    scale, shift, mask, sink = take("scale", 1.0), take("pse_shift", None), take("atten_mask", None), take("sink", None)
    band = take("sparse_mode", 0), take("pre_tokens", FAR), take("next_tokens", FAR)
    if "S" in given and query.shape[given.index("S")] == 1 and rope is None:
        # One token has no band, and its mask has a row for each sequence.
        unused(sparse_mode=band[0] > 1 and mask is not None)
        band, mask = (0, FAR, FAR), None if mask is None else mask.reshape(len(mask), 1, -1)
    with_logarithms = take("softmax_lse_flag", False)
    no_other_options(options | {"block_size": None})
    parts, logarithms = [], []
    for item, (q, k, v) in enumerate(zip(queries, keys, values, strict=True)):
        scores = attention_scores(q, k, scale, of_item(shift, item), of_item(mask, item), *band)
        total = scores.logsumexp(-1, keepdim=True)
        logarithms.append(total if sink is None else total.logaddexp(sink.double()[:, None, None]))
        parts.append((scores - logarithms[-1]).exp() @ v.double().repeat_interleave(heads // key_heads, 0))
    # Padding, and a query that sees no key, have no result.
    result = filled(blank_result(query, layout, heads, values[0].shape[-1]) + math.nan, wanted, heads, lengths, parts)
    outputs = [Output(result.type_as(query), specified=~result.isnan())]
    if with_logarithms:
        own = "TND" if "T" in given else "BNSD"
        rows = filled(blank_result(query, f"{given}_{own}", heads, 1) + math.nan, own, heads, lengths, logarithms)
        outputs.append(Output(single(rows, query), specified=rows.isfinite()))
    return outputs


_IN_V2 = {
    "num_heads": "num_query_heads", "scale": "softmax_scale", "softmax_lse_flag": "return_softmax_lse",
    "actual_seq_lengths": "actual_seq_qlen", "actual_seq_lengths_kv": "actual_seq_kvlen", "sink": "learnable_sink",
    "key_antiquant_scale": "dequant_scale_key", "value_antiquant_scale": "dequant_scale_value",
}  # fmt: skip


def _renaming(names: dict[str, str], **defaults: Any) -> Any:
    """Makes the reference of an operator with other names for the options of npu_fused_infer_attention_score."""
    own = {theirs: ours for ours, theirs in names.items()}
    return lambda query, key, value, **options: _inference(
        query, key, value, **(defaults | {own.get(name, name): option for name, option in options.items()})
    )


def _into_out(reference: Any) -> Any:
    def written(query: Any, key: Any, value: Any, *, out: Any, **options: Any) -> Any:
        found = reference(query, key, value, **options)
        return [target.copy_(output.values) for target, output in zip(out, found, strict=False)]

    return written


def _merged(lse: Any, local_out: Any, update_type: int) -> Any:
    logarithms = joined([one[None] for one in lse])
    result = (logarithms.softmax(0)[..., None] * joined([one[None] for one in local_out])).sum(0)
    return result.type_as(local_out[0]), logarithms.logsumexp(0) if update_type else None


_BNSD: dict[str, Any] = {"num_heads": 4, "input_layout": "BNSD", "scale_value": 0.125}
_GROUPED: dict[str, Any] = _BNSD | {"num_key_value_heads": 2}
_LENGTHS: dict[str, Any] = {"actual_seq_lengths": [16, 11], "actual_seq_lengths_kv": [9, 32]}
_NEXT, _SHARED, _BLOCKS = t(2, 4, 1, 64), t(2, 2, 32, 64), t(3, 2, 128, 64)
_HIDDEN = replace(PADDING, shape=(2, 1, 1, 32))
_TABLE: dict[str, Any] = {"block_table": literal(2, 0, 1, 0, dtype="int32", shape=(2, 2)), "block_size": 128}
_PAGES: dict[str, Any] = _TABLE | {"actual_seq_lengths_kv": [131, 40]}
_CACHE, _LATENT = t(3, 128, 256), t(3, 1, 128, 512)


def _serving(layout: str, query: Any, key: Any, **options: Any) -> Sample:
    heads = {"num_heads": 4, "num_key_value_heads": 2, "input_layout": layout, "scale": 0.09}
    return call(query, key, key, **(heads | options))


_PACKED: dict[str, Any] = {"actual_seq_lengths": [5, 21], "actual_seq_lengths_kv": [16, 37]}
_WINDOW: dict[str, Any] = {"atten_mask": COMPRESSED, "sparse_mode": 4, "pre_tokens": 7, "next_tokens": 0}
_INT8_CACHE: dict[str, Any] = {f"{name}_antiquant_scale": scales(1, 2, 1, 128, dtype="") for name in ("key", "value")}
_MLA: dict[str, Any] = {"query_rope": t(2, 4, 1, 64), "key_rope": t(3, 1, 128, 64), "num_key_value_heads": 1}
_INFERENCE = [
    _serving("BNSD", t(2, 4, 16, 128), t(2, 2, 32, 128), softmax_lse_flag=True),
    _serving("BSND", t(2, 16, 4, 128), t(2, 32, 2, 128), atten_mask=PADDING),
    _serving("BNSD_BSND", t(2, 4, 16, 128), t(2, 2, 32, 128), pse_shift=t(1, 4, 16, 32), actual_seq_lengths_kv=[9, 32]),
    _serving("TND", TND, TND_KEY, softmax_lse_flag=True, **_PACKED),
    _serving("TND", TND, TND_KEY, **_PACKED, **CAUSAL),
    _serving("TND", TND, TND_KEY, **_PACKED, **_WINDOW),
    _serving(
        "TND",
        TND,
        _CACHE,
        **_PAGES,
        actual_seq_lengths=[5, 21],
        atten_mask=replace(COMPRESSED, dtype="int8"),
        sparse_mode=3,
    ),
    _serving("TND", t(2, 4, 128), _CACHE, **_PAGES, actual_seq_lengths=[1, 2]),
    _serving("BSH", t(2, 1, 512), _CACHE, **_PAGES),
    _serving("BNSD", t(2, 4, 1, 128), int8(3, 128, 256), **_PAGES, **_INT8_CACHE),
    _serving("BNSD_NBSD", t(2, 4, 1, 512), _LATENT, **_PAGES, **_MLA, scale=0.04),
    _serving(
        "TND", TND, t(37, 4, 128), **_PACKED, query_rope=t(21, 4, 64), key_rope=t(37, 4, 64), num_key_value_heads=4
    ),
    _serving("BSND", t(2, 16, 4, 128), t(2, 32, 2, 128), atten_mask=PADDING, inner_precise=2),
]
_SINKS = only(_serving("TND", TND, _CACHE, **_PAGES, **_WINDOW, actual_seq_lengths=[5, 21], sink=t(4)), ("bfloat16",))

# A captured graph calls the overload that writes to `out`.
_CAPTURED = [
    replace(sample, kwargs={**sample.kwargs, "out": [replace(sample.args[0], updated=True), logarithms]})
    for sample, logarithms in ((_INFERENCE[3], t(21, 4, 1, dtype="float32", updated=True)), (_INFERENCE[7], t(0)))
]


def _in_v2(*samples: Sample) -> list[Sample]:
    return [replace(one, kwargs={_IN_V2.get(name, name): own for name, own in one.kwargs.items()}) for one in samples]


def _served(name: str, samples: list[Sample], reference: Any) -> Operator:
    return fused(name, samples, reference, any_layout=False, outputs=(0, 1), cube="matmul")


OPERATORS = [
    fused(
        "npu_prompt_flash_attention",
        [
            call(HEADS, HEADS, HEADS, next_tokens=65535, **_BNSD),
            call(BSND, BSND, BSND, atten_mask=FUTURE, **(_BNSD | {"input_layout": "BSND"})),
            call(HEADS, _SHARED, _SHARED, next_tokens=65535, pse_shift=t(1, 4, 16, 32), **_GROUPED, **_LENGTHS),
            call(HEADS, HEADS, HEADS, atten_mask=COMPRESSED, sparse_mode=4, pre_tokens=7, **_BNSD),
        ],
        _renaming({"scale": "scale_value"}, next_tokens=0),
        cube="matmul",
    ),
    fused(
        "npu_incre_flash_attention",
        [
            call(_NEXT, HEADS, HEADS, **_BNSD),
            call(_NEXT, _SHARED, _SHARED, atten_mask=_HIDDEN, pse_shift=t(2, 4, 1, 32), inner_precise=0, **_GROUPED),
            call(_NEXT, _BLOCKS, _BLOCKS, **_TABLE, actual_seq_lengths=[131, 40], **_GROUPED),
        ],
        _renaming({"scale": "scale_value", "actual_seq_lengths_kv": "actual_seq_lengths"}),
        cube="matmul",
    ),
    _served("npu_fused_infer_attention_score", _INFERENCE, _inference),
    _served("npu_fused_infer_attention_score.out", _CAPTURED, _into_out(_inference)),
    _served("npu_fused_infer_attention_score_v2", _in_v2(*_INFERENCE, _SINKS), _renaming(_IN_V2)),
    _served("npu_fused_infer_attention_score_v2.out", _in_v2(*_CAPTURED), _into_out(_renaming(_IN_V2))),
    fused(
        "npu_attention_update",
        [call([t(12, dtype="float32")] * count, [t(12, 64)] * count, kind) for count, kind in ((2, 0), (3, 1))],
        _merged,
        dtypes=("float32", *HALVES),
    ),
]
