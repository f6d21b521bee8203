"""Further calls of the operators that make, convert, index and reshape tensors."""

from npucompat.suite.declare import (
    ALL,
    BACKWARD,
    DEVICE,
    DISTINCT,
    INPLACE,
    NONE,
    Constant,
    Domain,
    Dtype,
    Sample,
    call,
    index,
    literal,
    mask,
    only,
    t,
    unique_index,
)

_X, _BLOCK, _IMAGES = t(4, 5), t(3, 4, 5), t(2, 3, 4, 5)
_ALL = slice(None)
_HERE = {"dtype": Dtype(), "device": DEVICE}
_TABLE, _RENORMED = t(7, 5, of=DISTINCT), t(7, 5, updated=True, fixed=True)
_IN_BAGS = index(9, below=7)
_SCALE, _ZERO_POINT = literal(0.125, dtype="float32", shape=(), grad=False), literal(3, dtype="int32", shape=())

CALLS: dict[str, list[Sample]] = {
    "to": [
        call(_IMAGES, DEVICE, Dtype()),
        call(_IMAGES, t(2, grad=False)),
        call(_X, t(2, dtype="float16", grad=False)),
        call(t(4, 5, host=True), DEVICE, Dtype("float16")),
        call(_X, device=DEVICE),
        call(_X, Dtype("float64")),
        only(call(_X, "cpu", Dtype("float16"), copy=True), variants=NONE),
        # A copy to the host has code of its own, so its options are varied too.
        only(call(_IMAGES, device="cpu"), variants=NONE),
        *(
            only(call(_IMAGES, device="cpu", memory_format=Constant(name)), variants=NONE)
            for name in ("contiguous_format", "channels_last")
        ),
    ],
    # A copy to or from the host has code of its own, which must broadcast too.
    "copy": [
        only(call(t(4, 5, host=True), _X), ("float32", "complex64")),
        call(t(4, 5, host=True), t(5)),
        call(_X, t(5, host=True)),
    ],
    "fake_quantize_per_tensor_affine": [call(_X, _SCALE, _ZERO_POINT, -8, 15)],
    # With a device, torch_npu takes another kernel.
    "ones_like": [only(call(_X, **_HERE), ALL)],
    "arange": [
        call(2, 9, **_HERE),
        call(0.5, 4.25, 0.75, **_HERE),
        call(3, 3, **_HERE),
        call(1, 1.3, 0.1, **_HERE),
        only(call(2**53 + 1, 2**53 + 8, 3, **_HERE), ("int64",)),
    ],
    "linspace": [call(-3, 9, 5, dtype=Dtype("int32"), device=DEVICE)],
    "range": [call(9, 1, -2.5, **_HERE)],
    "hamming_window": [call(16, True, *terms, **_HERE) for terms in ((0.75,), (0.75, 0.25))],
    "empty": [only(call((1, 2, 3, 4, 5), memory_format=Constant("channels_last_3d"), **_HERE), edge=True)],
    "index": [
        call(_BLOCK, (None, ..., index(2, low=-5, below=5))),
        call(_BLOCK, (_ALL, mask(4, 5))),
        call(_BLOCK, (mask(3), 1, literal(2))),
        call(_IMAGES, (_ALL, index(2, below=3), _ALL, index(2, below=5))),
        call(_X, index(below=4)),
    ],
    "index_select": [call(_X, 1, index(below=5))],
    # The index may be smaller than the input in the other dimensions, and the source may be larger.
    "gather": [call(_BLOCK, 1, index(2, 6, 3, below=4))],
    "scatter": [only(call(t(4, 7), 1, unique_index(3, 2, below=7), t(5, 6)), variants=~BACKWARD)],
    "scatter_add": [only(call(t(4, 7), 1, index(3, 5, below=7), t(5, 6)), variants=~BACKWARD)],
    "scatter_reduce": [only(call(t(4, 7), 1, index(3, 5, below=7), t(5, 6), "sum"), variants=~BACKWARD)],
    "one_hot": [call(literal(0, 4, 2, dtype=""), 7)],
    "take_along_dim": [call(_X, index(2, 3, below=20)), call(_X, index(1, 3, below=5), 1)],
    "masked_select": [call(t(5), mask(4, 5))],
    "masked_fill": [only(call(t(5), mask(4, 5), 1.5), variants=~INPLACE)],
    "masked_scatter": [only(call(t(5), mask(4, 5), t(30)), variants=~INPLACE)],
    "nonzero": [only(call(t(4, 5, of=Domain("whole", 0, 2)), as_tuple=True), variants=NONE)],
    "embedding_bag": [
        call(_IN_BAGS, _TABLE, literal(0, 2, 2, 9), mode="sum", include_last_offset=True),
        call(_IN_BAGS, _TABLE, literal(0, 2, 5), mode="sum", per_sample_weights=t(9)),
        call(index(9, below=7, dtype="int32"), _TABLE, literal(0, 4, 4, dtype="int32"), mode="mean"),
        only(call(index(3, 4, below=7), _RENORMED, max_norm=1.5, norm_type=1.0, mode="sum"), variants=NONE),
    ],
    "index_put": [
        call(_BLOCK, (unique_index(2, below=3),), t(5)),
        call(_X, (mask(4),), t(5), accumulate=True),
        call(_BLOCK, (index(2, 1, below=3), index(3, below=4, dtype="int32")), t(), accumulate=True),
    ],
    "setitem": [
        call(_BLOCK, (_ALL, unique_index(2, below=4)), t(2, 5)),
        call(_IMAGES, (literal(1, 0), _ALL, literal(-1, 2)), t(2, 3, 5)),
        call(_BLOCK, (..., mask(5)), 2.5),
    ],
    "slice_scatter": [call(t(4, 7), t(4, 2), 1, -3, -1), call(t(4, 7), t(4, 2), -1, None, 100, 4)],
    "fill_diagonal": [call(t(7, 3), 2, wrap=True), call(t(3, 3, 3), 2)],
    # torch skips a tensor of the shape [0], whatever the rank of the others.
    "cat": [call((t(0), _X, _X), 1), call((_X,), -1), call((t(4, 0), _X), 1)],
    "stack": [call((_X,), -1)],
    "flip": [call(_BLOCK, ()), call(_BLOCK, (-1, 0))],
    "roll": [call(_BLOCK, (1, 2), (1, 1)), call(_BLOCK, (0, -11), (-1, 0)), call(_BLOCK, (4,))],
    "repeat": [call(_X, (1, 1)), call(_X, (2, 0, 1))],
    "repeat_interleave": [
        call(_X, 2, 0, output_size=8),
        call(_X, 0, 1),
        call(t(3, 4), literal(2, 0, 3), -2, output_size=5),
        call(_X, literal(2), 1),
        call(t(2, 2), literal(2, 0, 3, 1, dtype="int32")),
        only(call(literal(2, 0, 3, dtype=""), output_size=5), ("int64",)),
    ],
    # The reference would read the bits of a float64.
    "view": [only(call(_X, Dtype("int32")), ("int64",))],
    "narrow": [call(t(4, 7), 1, literal(2, shape=(), host=True), 3), call(t(4, 7), -1, -3, 2)],
    "movedim": [call(_BLOCK, (2, 0), (0, 1))],
    "squeeze": [call(t(1, 3, 1, 4), (2, 1, -4))],
    "expand": [call(t(4, 1), (2, -1, 3))],
    "tensor_split": [call(_BLOCK, (1, 3, 9), 2)],
    "split_with_sizes_copy": [call(_BLOCK, (2, 0, 3), -1)],
}
