"""torch_npu's operators that write and read the cache of keys and values."""

from typing import Any

from msgspec.structs import replace

from npucompat.suite.declare import EXACT, INPLACE, Sample, Tensor, call, literal, t
from npucompat.suite.operators.fused_shared import (
    HALVES,
    counting,
    deinterleaved,
    fused,
    rms_norm,
    rotated,
    slots,
    unused,
)


def _store(cache: Any, indices: Any, tokens: Any, by_columns: bool) -> None:
    """Writes tokens to their pages. A page `by_columns` has the first columns of all its tokens, then the next."""
    pages = cache.transpose(1, 2) if by_columns else cache
    size, used = pages.shape[1], indices >= 0
    pages[indices[used].long() // size, indices[used].long() % size] = tokens.reshape(-1, *pages.shape[2:])[used]


def _scatter(
    key: Any, value: Any, key_cache: Any, value_cache: Any, slot_mapping: Any, cache_mode: str = "PA_NZ", **rest: Any
) -> None:
    unused(**rest)
    for cache, tokens in ((key_cache, key), (value_cache, value)):
        _store(cache, slot_mapping, tokens, cache_mode == "PA_NZ")


def _gather(
    key_cache: Any,
    value_cache: Any,
    block_tables: Any,
    seq_lens: Any,
    key: Any,
    value: Any,
    seq_offset: Any = None,
    **rest: Any,
) -> None:
    unused(**rest)
    size, start = key_cache.shape[1], 0
    for item, length in enumerate(seq_lens.tolist()):
        tokens = counting(seq_lens, length) + (0 if seq_offset is None else seq_offset[item] // size * size)
        for target, cache in ((key, key_cache), (value, value_cache)):
            target[start : start + length] = cache[block_tables[item, tokens // size].long(), tokens % size]
        start += length


def _norm_rope_cache(
    kv: Any,
    gamma: Any,
    cos: Any,
    sin: Any,
    index: Any,
    k_cache: Any,
    ckv_cache: Any,
    epsilon: float = 1e-5,
    cache_mode: str = "Norm",
    is_output_kv: bool = False,
    **rest: Any,
) -> Any:
    unused(**rest, cache_mode="BLK" in cache_mode)
    latent = rms_norm(kv[..., : len(gamma)], gamma, epsilon)
    key = rotated(deinterleaved(kv[..., len(gamma) :]), cos, sin)
    for cache, tokens in ((k_cache, key), (ckv_cache, latent)):
        if cache_mode == "Norm":
            cache[counting(kv, len(kv))[:, None], 0, index] = tokens[:, 0]
        elif cache_mode == "PA_NZ":
            _store(cache.view(len(cache), -1, cache.shape[1], 16), index.flatten(), tokens, True)
        else:
            _store(cache, index.flatten(), tokens, False)
    if is_output_kv and cache_mode != "Norm":
        return k_cache, ckv_cache, key, latent
    return k_cache, ckv_cache


def _scatter_nd_update(input: Any, indices: Any, updates: Any) -> Any:
    return input.index_put(indices.long().unbind(-1), updates)


def _cache(*shape: int) -> Tensor:
    return t(*shape, updated=True)


def _latent(index: Tensor, *shape: int, **options: Any) -> Sample:
    angles = t(2, 1, 3, 64)
    return call(t(2, 1, 3, 576), t(512), angles, angles, index, _cache(*shape, 64), _cache(*shape, 512), **options)


_TOKENS, _SLOTS = t(5, 2, 64), slots(5, below=48)
_PAGES, _COLUMNS, _GATHERED = _cache(3, 16, 2, 64), _cache(3, 4, 16, 32), _cache(25, 2, 64)
_READ = (t(4, 16, 2, 64), t(4, 16, 2, 64), slots(2, 3, below=4), literal(20, 5, dtype="int32"))
_INDICES = slots(6, below=32, dtype="int64")

OPERATORS = [
    fused(
        "npu_scatter_pa_kv_cache",
        [
            call(
                key=_TOKENS, value=_TOKENS, key_cache=_PAGES, value_cache=_PAGES, slot_mapping=_SLOTS, cache_mode="Norm"
            ),
            # A column is 32 bytes wide.
            replace(call(_TOKENS, _TOKENS, _cache(3, 8, 16, 16), _cache(3, 8, 16, 16), _SLOTS), dtypes=HALVES),
            replace(call(_TOKENS, _TOKENS, _COLUMNS, _COLUMNS, _SLOTS), dtypes=("int8",)),
        ],
        _scatter,
        dtypes=(*HALVES, "int8"),
        accuracy=EXACT,
        edges=("special",),
        any_layout=False,
    ),
    fused(
        "npu_gather_pa_kv_cache",
        [
            call(*_READ, seq_offset=literal(16, 0, dtype="int32"), key=_GATHERED, value=_GATHERED),
            call(*_READ, _GATHERED, _GATHERED),
        ],
        _gather,
        dtypes=(*HALVES, "int8"),
        accuracy=EXACT,
        edges=("special",),
        any_layout=False,
    ),
    fused(
        "npu_kv_rmsnorm_rope_cache",
        [
            _latent(_INDICES, 2, 16, 1, epsilon=0.25, cache_mode="PA", is_output_kv=True),
            _latent(_INDICES, 2, 16, 1, cache_mode="PA_BNSD", c_kv_scale=None),
            _latent(_INDICES, 2, 16, 1, cache_mode="PA_NZ"),
            _latent(slots(2, 3, below=8, dtype="int64"), 2, 1, 8),
        ],
        _norm_rope_cache,
        outputs=(0, 1, 2, 3),
        any_layout=False,
    ),
    fused(
        "npu_scatter_nd_update",
        [
            call(t(32, 64), literal(7, 0, 31, 12, shape=(4, 1)), t(4, 64)),
            call(t(32, 1, 64), literal(7, 0, 31, 12, shape=(4, 1), dtype="int32"), t(4, 1, 64)),
            call(t(3, 16, 64), literal(2, 15, 0, 3, 2, 0, shape=(3, 2)), t(3, 64)),
        ],
        _scatter_nd_update,
        dtypes=("float32", *HALVES, "int8"),
        variants=INPLACE,
        accuracy=EXACT,
        edges=("special",),
    ),
]
