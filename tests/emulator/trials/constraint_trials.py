"""Calls that CANN's source refuses, each beside one that it takes. This program tries those that are named."""

import json
import sys
from pathlib import Path

import torch
import torch_npu
from torch.nn import functional


def new(*shape, dtype=torch.float16):
    return torch.ones(shape, dtype=dtype).npu()


def future(size):
    return torch.ones(size, size, dtype=torch.bool).triu(1).npu()


def training(size=64, **options):
    x = new(1, 2, 16, size)
    return torch_npu.npu_fusion_attention(x, x, x, 2, "BNSD", **options)


def inference(dtype=torch.float16, ends=(4, 16)):
    x = new(16, 2, 128, dtype=dtype)
    lengths = {"actual_seq_lengths": ends, "actual_seq_lengths_kv": (4, 16)}
    return torch_npu.npu_fused_infer_attention_score(x, x, x, num_heads=2, input_layout="TND", **lengths)


def strided_keys():
    query, key, value = new(16, 6, 128).split(2, 1)
    lengths = {"actual_seq_qlen": (16,), "actual_seq_kvlen": (16,)}
    return torch_npu.npu_fused_infer_attention_score_v2(
        query.contiguous(), key, value, num_query_heads=2, input_layout="TND", **lengths
    )


def grouped(dtype):
    ends = torch.tensor([3, 8], dtype=dtype).npu()
    return torch_npu.npu_grouped_matmul([new(8, 64)], [new(2, 64, 32)], group_list=ends, split_item=2, group_type=0)


def norm_in_float64():
    """The difference from 1 is too small for a float32."""
    return torch.linalg.vector_norm(torch.tensor([1 + 2**-40], dtype=torch.float64).npu()).item()


TRIALS = {
    "pooling": lambda: functional.max_pool2d(new(1, 2, 8, 8, dtype=torch.float32), 2),
    "dilated_pooling": lambda: functional.max_pool2d(new(1, 2, 8, 8, dtype=torch.float32), 2, dilation=2),
    "training": lambda: training(atten_mask=future(2048), sparse_mode=3),
    "small_mask": lambda: training(atten_mask=future(16), sparse_mode=3),
    "large_head": lambda: training(1024),
    "inference": inference,
    "float32_inference": lambda: inference(torch.float32),
    "tokens_left_over": lambda: inference(ends=(4, 12)),
    "strided_keys": strided_keys,
    "grouped": lambda: grouped(torch.int64),
    "int32_groups": lambda: grouped(torch.int32),
    "gating": lambda: torch_npu.npu_moe_gating_top_k(new(5, 64), 4),
    "gelu": lambda: functional.gelu(new(4), out=new(4)),
    "gelu_into_empty": lambda: functional.gelu(new(4), out=new(0)),
    "norm_in_float64": norm_in_float64,
    "scalar_first": lambda: torch.ge(torch.tensor(1.0), torch.tensor([0.0, 1.0, 2.0]).npu()).tolist(),
}

if __name__ == "__main__":
    outcomes = {}
    for name in sys.argv[1:]:
        try:
            result = TRIALS[name]()
            outcomes[name] = result if isinstance(result, float) or name == "scalar_first" else "taken"
        except RuntimeError as error:
            outcomes[name] = str(error)
    Path("outcomes.json").write_text(json.dumps(outcomes))
