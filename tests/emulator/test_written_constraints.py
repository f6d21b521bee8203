"""The constraints that are written by hand refuse what their sources refuse, and take the calls beside those."""

import re

import pytest
from support.arguments import A2, RELEASES, scalar, tensor

from npucompat.emulator.constraints import constraints_of
from npucompat.emulator.constraints.written import every_written
from npucompat.emulator.library.interface import kernel_signatures


def half(*shape, **options):
    return tensor("float16", shape, **options)


def mask(*shape):
    return tensor("bool", shape)


def indices(*shape):
    return tensor("int32", shape)


def refusal(kernel, changes=(), cann="9.1.0", soc=A2):
    given = VALID[kernel] | dict(changes)
    arguments = [
        given.get(one.name.removesuffix("Optional"), 0 if one.kind in ("int64", "double", "bool") else None)
        for one in kernel_signatures()[f"aclnn{kernel}"]
    ]
    return constraints_of(cann, soc).refusal(f"aclnn{kernel}", arguments)


PACKED = {"query": half(16, 4, 128), "key": (half(16, 2, 128),), "value": (half(16, 2, 128),), "inputLayout": "TND"}
PACKED |= {"numHeads": 4, "numKeyValueHeads": 2, "actualSeqLengths": (4, 16), "actualSeqLengthsKv": (4, 16)}
ROWS = dict.fromkeys(("x", "x1", "x2", "gx", "dy"), half(3, 64)) | {"gamma": half(64), "beta": half(64), "epsilon": 0.1}
ANGLES = {"cos": half(2, 1, 8, 64), "sin": half(2, 1, 8, 64)}
VALID = {
    "FlashAttentionScore": {"query": half(2, 4, 5, 16), "key": half(2, 2, 7, 16), "value": half(2, 2, 7, 16)}
    | {"inputLayout": "BNSD", "headNum": 4, "keepProb": 1.0},
    "FusedInferAttentionScoreV4": PACKED,
    "FusedInferAttentionScoreV5": PACKED,
    **dict.fromkeys(
        ("RmsNorm", "RmsNormGrad", "AddLayerNorm", "DeepNorm", "SwiGlu", "DynamicQuant"), ROWS | {"dim": -1}
    ),
    "MoeGatingTopK": {"x": half(5, 64), "k": 4, "kGroup": 2, "groupCount": 8},
    "MoeGatingTopKSoftmax": {"x": half(5, 16), "k": 2},
    "MoeTokenUnpermute": {"permutedTokens": half(12, 64), "sortedIndices": indices(12), "probs": half(6, 2)},
    "MoeFinalizeRoutingV2": {"expandedX": half(12, 64), "expandedRowIdx": indices(12), "scales": half(6, 2)},
    "GroupedMatmulV5": {"x": (half(8, 64),), "weight": (half(3, 64, 32),), "out": (half(8, 32),), "splitItem": 2}
    | {"groupList": tensor("int64", (3,))},
    "RotaryPositionEmbedding": {"x": half(2, 4, 8, 64), **ANGLES},
    "InterleaveRope": {"x": half(2, 4, 8, 64), **ANGLES},
    "DynamicBlockQuant": {"x": half(5, 256), "rowBlockSize": 1, "colBlockSize": 128},
}


@pytest.mark.parametrize("cann", RELEASES)
def test_the_valid_calls_are_taken(cann):
    assert {kernel: reason for kernel in VALID if (reason := refusal(kernel, cann=cann))} == {}


@pytest.mark.parametrize(
    ("kernel", "changes", "reason"),
    [
        ("FlashAttentionScore", {"attenMask": mask(5, 7)}, ""),
        ("FlashAttentionScore", {"attenMask": mask(2, 1, 5, 7)}, ""),
        ("FlashAttentionScore", {"attenMask": mask(2, 1, 1, 7)}, "attenMask is [2, 1, 1, 7]; it takes [2, 4, 5, 7], "),
        ("FlashAttentionScore", {"attenMask": mask(1, 4, 5, 7)}, "attenMask is [1, 4, 5, 7]"),
        ("FlashAttentionScore", {"attenMask": mask(2, 5, 7)}, "attenMask has 3 dimensions; it takes 2 or 4"),
        ("FlashAttentionScore", {"attenMask": mask(3072, 2048), "sparseMode": 6}, ""),
        ("FlashAttentionScore", {"sparseMode": 3}, ""),
        ("FlashAttentionScore", {"headNum": 2}, "the number of heads is 2"),
        ("FlashAttentionScore", {"keepProb": 0.0}, "keepProb is 0.0"),
        ("FlashAttentionScore", {"inputLayout": "BHSD"}, "inputLayout is BHSD"),
        ("FlashAttentionScore", {"realShift": half(2, 1, 5, 7)}, "pseShift is [2, 1, 5, 7]"),
        ("FlashAttentionScore", {"key": half(2, 2, 0, 16), "headNum": 3}, ""),
        ("FusedInferAttentionScoreV4", {"numKeyValueHeads": 3}, "numHeads is 4; it takes a multiple of 3"),
        ("FusedInferAttentionScoreV4", {"attenMask": mask(16, 16), "sparseMode": 3}, "it takes [2048, 2048]"),
        ("FusedInferAttentionScoreV4", {"queryRope": half(16, 4, 64)}, "only one of queryRope and keyRope"),
        ("FusedInferAttentionScoreV4", {"blockTable": indices(2, 1), "blockSize": 8}, "blockSize is 8"),
        ("RmsNorm", {"gamma": half(3, 64)}, ""),
        ("RmsNorm", {"gamma": half(32)}, "gamma is [32]; it takes [64], [3, 64]"),
        ("RmsNormGrad", {"dy": half(64)}, "dy is [64]"),
        ("AddLayerNorm", {"x2": half(1, 64)}, "x2 is [1, 64]"),
        ("DeepNorm", {"gamma": half(3, 64)}, "gamma is [3, 64]; it takes [64]"),
        ("SwiGlu", {"x": half(3, 63)}, "it takes a multiple of 2"),
        ("DynamicQuant", {"x": half(64)}, "it takes at least 2"),
        ("MoeGatingTopK", {"k": 17}, "k is 17; it takes 1 to 16"),
        ("MoeGatingTopKSoftmax", {"k": 17}, "k is 17; it takes 1 to 16"),
        ("MoeTokenUnpermute", {"probs": half(6, 3)}, "the length of sortedIndices is 12"),
        ("MoeFinalizeRoutingV2", {"x1": half(12, 64)}, "x1 is [12, 64]; it takes [6, 64]"),
        ("GroupedMatmulV5", {"groupList": tensor("int64", (2,))}, "the length of groupList is 2"),
        ("RotaryPositionEmbedding", {"sin": half(1, 1, 8, 64)}, "sin is [1, 1, 8, 64]"),
        ("InterleaveRope", {"x": half(2, 4, 8, 128)}, "the head size is 128; it takes 64"),
        ("DynamicBlockQuant", {"rowBlockSize": 128}, "rowBlockSize is 128; it takes 1"),
    ],
)
def test_a_call_is_refused_for_its_reason(kernel, changes, reason):
    found = refusal(kernel, changes)
    assert reason in found and bool(found) is bool(reason)


def test_tokens_may_be_left_over_again_from_9_2():
    changes = {"actualSeqLengths": (4, 12)}
    assert [cann for cann in RELEASES if not refusal("FusedInferAttentionScoreV4", changes, cann)] == ["9.2.0"]


def test_strided_keys_are_refused_on_a_950_from_9_1():
    strided = {"key": (half(16, 2, 128, strides=(1024, 128, 1)),)}
    refusing = [cann for cann in RELEASES[1:] if refusal("FusedInferAttentionScoreV5", strided, cann, "Ascend950")]
    assert refusing == ["9.1.0", "9.2.0"]
    assert not refusal(
        "FusedInferAttentionScoreV5", {"key": (half(16, 2, 128, strides=(256, 128, 1)),)}, soc="Ascend950"
    )
    assert not refusal("FusedInferAttentionScoreV4", strided)


@pytest.mark.parametrize("factor", ["alpha", "beta"])
def test_addmv_of_integers_takes_a_floating_factor_only_if_it_is_1(factor):
    def refused(value):
        factors = {"alpha": scalar(2), "beta": scalar(2), factor: scalar(value)}
        arguments = [indices(5), indices(5, 3), indices(3), *factors.values(), indices(5), 0]
        return bool(constraints_of("9.1.0", A2).refusal("aclnnAddmv", arguments))

    assert [refused(value) for value in (1.5, 1.0, 3)] == [True, False, False]


def test_each_names_its_source_file():
    assert every_written() and all(
        re.fullmatch(r"ops-\w+: \w+\.cpp(, \w+\.cpp)*", one.source) for one in every_written()
    )


def test_an_empty_optional_list_does_not_hide_a_dtype():
    def refused(dtype):
        given = {"x": (tensor(dtype, (4, 64)),), "weight": (half(64, 32),), "out": (half(4, 32),), "biasOptional": ()}
        arguments = [given.get(one.name) for one in kernel_signatures()["aclnnGroupedMatmulV5"]]
        return constraints_of("8.5.0", A2).of_kernel("aclnnGroupedMatmulV5").refusal(arguments)

    assert "x is int64" in refused("int64") and not refused("float16")
