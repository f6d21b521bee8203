"""The rotary embeddings, and the kernels that write and read the cache of keys and values."""

from npucompat.emulator.constraints.written.declare import Call, among, at_most, constraint, equal, multiple_of


@constraint("RotaryPositionEmbedding(V2)?", "ops-transformer: rope_rotate_half_tiling.cpp")
def _rotate_half(call: Call) -> None:
    if call.mode == 0 and not call.rotate:
        call.needs_rank("x", 3, 4)
        call.needs_rank("cos", len(call.x.shape))
        call.needs_shape("sin", call.cos.shape)
        at_most("the head size", call.x.shape[-1], 896)
        multiple_of("the head size", call.x.shape[-1], 2)
        equal("the last size of cos", call.cos.shape[-1], "the head size", call.x.shape[-1])


@constraint("InterleaveRope", "ops-transformer: interleave_rope_tiling.cpp")
def _interleave(call: Call) -> None:
    call.needs_rank("x", 4)
    batch, _, tokens, size = call.x.shape
    among("the head size", size, (64,))
    call.needs_shape("cos", (batch, 1, tokens, size), (batch, 1, 1, size))
    call.needs_shape("sin", call.cos.shape)


@constraint("ApplyRotaryPosEmb(V2)?", "ops-transformer: apply_rotary_pos_emb_tiling.cpp")
def _rotate_query_and_key(call: Call) -> None:
    # These are BSND and TND.
    among("layout", call.layout, (1, 4))
    for name in ("queryRef", "keyRef", "cos"):
        call.needs_rank(name, 4 if call.layout == 1 else 3)
    *tokens, _, size = call.queryRef.shape
    among("the head size", size, (64, 128))
    call.needs_shape("keyRef", (*tokens, *call.keyRef.shape[-2:]))
    call.needs_shape("cos", (*tokens, 1, call.cos.shape[-1]))


@constraint("KvRmsNormRopeCache(V2)?", "ops-transformer: kv_rms_norm_rope_cache_ds_tiling.cpp")
def _latent_cache(call: Call) -> None:
    """With v, the kernel has another method, for other sizes."""
    if not call.v:
        call.needs_rank("kv", 4)
        among("the number of heads", call.kv.shape[1], (1,))
        among("the last size of kv", call.kv.shape[3], (576,))
        call.needs_shape("gamma", (512,))


@constraint("ScatterPaKvCache", "ops-transformer: scatter_pa_kv_cache_tiling.cpp", since=(9, 0))
def _scatter(call: Call) -> None:
    call.needs_rank("key", 3)
    call.needs_rank("slotMapping", 1)
    if call.cacheMode == "Norm" and call.scatterMode in (None, "", "None"):
        call.needs_rank("keyCacheRef", 4)
        call.needs_shape("keyCacheRef", (*call.keyCacheRef.shape[:2], *call.key.shape[1:]))


@constraint("GatherPaKvCache", "ops-transformer: gather_pa_kv_cache_tiling.cpp")
def _gather(call: Call) -> None:
    if call.cacheMode:
        among("cacheMode", call.cacheMode, ("Norm", "PA_NZ"))
