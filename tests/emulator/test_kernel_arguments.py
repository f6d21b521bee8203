"""The emulated kernels refuse an index or a length that is out of range, and take what is valid."""

import json
from types import SimpleNamespace

import pytest
import torch
from support.commands import npucompat, results

from npucompat.emulator.failures import WrongArguments
from npucompat.emulator.kernels import declared
from npucompat.emulator.library.interface import kernel_signatures
from npucompat.model.facts import RIGHT


def ones(*shape):
    return torch.ones(shape, dtype=torch.float64)


def whole(*items):
    return torch.tensor(items)


def kernel(name, *arguments, **attributes):
    return declared()[name].formula(*arguments, **attributes)


def serve(**changed):
    """Serves one query for each of two sequences, on a cache of three blocks in which block N has the values N."""
    cache = torch.arange(3.0).double()[:, None, None].expand(3, 4, 8)
    given = {
        "query": ones(2, 1, 8), "key": [cache], "value": [cache], "blockTable": whole([2, 0], [1, 0]),
        "actualSeqLengthsKv": [8, 4], "inputLayout": "BSH", "numHeads": 1, "numKeyValueHeads": 1, "scaleValue": 0.0,
        "sparseMode": 0,
    } | changed  # fmt: skip
    name = "aclnnFusedInferAttentionScore"
    names = [one.name.removesuffix("Optional") for one in kernel_signatures()[name][:-2]]
    return kernel(name, *map(given.get, names), launch=SimpleNamespace(inputs=[given["query"]]))[0]


def gather_cache(table, length):
    cache, target = ones(3, 4, 1, 8), ones(8, 1, 8)
    return kernel("aclnnGatherPaKvCache", cache, cache, table, whole(length), target, target, None, "Norm", False)


def scatter_cache(slot):
    token, cache = ones(1, 1, 8), ones(3, 4, 1, 8)
    return kernel("aclnnScatterPaKvCache", token, cache, whole(slot), token, cache, *[None] * 3, "Norm", *[None] * 3)


def grouped(*ends):
    x, weight = ones(4, 8), ones(2, 8, 8)
    launch = SimpleNamespace(inputs=[[SimpleNamespace(dtype="float16")]] * 2, outputs=[[SimpleNamespace(dtype="")] * 2])
    return kernel("aclnnGroupedMatmul", [x], [weight], *[None] * 5, list(ends), 3, launch=launch)


def bag(indices, offsets):
    launch = SimpleNamespace(outputs=[SimpleNamespace(shape=(2,))] * 4)
    return kernel("aclnnEmbeddingBag", ones(3, 2), indices, offsets, False, 0, False, None, False, -1, launch=launch)


INVALID = {
    "block id": lambda: serve(blockTable=whole([2, 3], [1, 0])),
    "negative block id": lambda: serve(blockTable=whole([2, 0], [-1, 0])),
    "length beyond the blocks": lambda: serve(actualSeqLengthsKv=[9, 4]),
    "negative length": lambda: serve(actualSeqLengthsKv=[8, -1]),
    "gathered block id": lambda: gather_cache(whole([-1, 0]), 4),
    "gathered length": lambda: gather_cache(whole([1]), 5),
    "slot": lambda: scatter_cache(-2),
    "group list": lambda: grouped(2, 5),
    "falling group list": lambda: grouped(3, 2),
    "position": lambda: kernel("aclnnRopeWithSinCosCache", whole(-1), ones(1, 4), ones(1, 4), ones(3, 4), None, 4, 1),
    "top k": lambda: kernel("aclnnApplyTopKTopP", ones(1, 4), None, whole(0)),
    "expert": lambda: kernel(
        "aclnnMoeFinalizeRoutingV2", ones(1, 2), whole(0), None, None, ones(2, 2), ones(1, 1), whole([-1]), 0
    ),
    "scatter_nd": lambda: kernel("aclnnScatterNdUpdate", ones(3, 2), whole([-1]), ones(1, 2)),
    "scatter_update": lambda: kernel("aclnnInplaceScatterUpdate", ones(1, 3, 2), whole(-1), ones(1, 1, 2), 1),
    "gather": lambda: kernel("aclnnGather", ones(3), 0, whole(3)),
    "bag index": lambda: bag(whole(0, -2), whole(0, 1)),
    "bag offset": lambda: bag(whole(0, 1), whole(0, 3)),
    "legacy gather": lambda: kernel("GatherV2", ones(3, 2), whole(-1), whole(0)),
    "legacy axis": lambda: kernel("GatherV2D", ones(3, 2), whole(0), axis=2),
    "legacy embedding gradient": lambda: kernel(
        "EmbeddingDenseGrad", ones(1, 2), whole(3), num_weights=3, padding_idx=-1, scale_grad_by_freq=False
    ),
}


@pytest.mark.parametrize("name", INVALID)
def test_what_is_out_of_range_is_refused(name):
    with pytest.raises(WrongArguments, match="out of range"):
        INVALID[name]()


def test_padding_may_hold_anything():
    assert serve(blockTable=whole([2, 0], [1, -1])).flatten()[::8].tolist() == [1, 1]
    assert gather_cache(whole([1, 99]), 4)[0].shape == (8, 1, 8)
    assert all(cache.eq(1).all() for cache in scatter_cache(-1))


@pytest.mark.parametrize("device", ["dry", "cpu"])
def test_a_replayed_attention_with_dropout_or_grouped_heads_is_judged_right(tmp_path, device):
    def call(heads, **options):
        tensors = [
            {"shape": [2, count, 16, 16], "dtype": "bfloat16", "grad": True, "range": [-4, 4]} for count in heads
        ]
        op = "torch.nn.functional.scaled_dot_product_attention"
        return {"op": op, "args": [{"tensor": one} for one in tensors], "kwargs": options, "backward": 1}

    calls = [call((2, 2, 2), dropout_p=0.1), call((4, 2, 2), is_causal=True, enable_gqa=True)]
    (tmp_path / "workload.json").write_text(json.dumps({"workload_format": 1, "calls": calls}))
    npucompat("run", "--device", device, "--workload", "workload.json", cwd=tmp_path)
    found = results(tmp_path)[0].cases
    assert len(found) == 4 and [(one.id, one.detail) for one in found if one.status not in RIGHT] == []
