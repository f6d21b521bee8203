"""The arguments and overloads that no case varies, by reason. docs/operators.md lists them."""

# A pattern is `function:parameter`, or `function:overload`. In brackets, it may name the parameters of one overload.
EXCEPTIONS = {
    "They choose sparse, quantised or pinned memory": [
        "*:layout", "*:pin_memory", "*:sparse*", "quantize_per_tensor:overload(Tensor-list*)",
    ],
    "Python turns them into `reduction`, or into the variant `inplace`": [
        "*:size_average", "*:reduce(*size_average*)", "*:inplace",
    ],
    "The row `generator` tries them": ["*:generator", "*:overload(*Generator*)"],
    "The CPU refuses or ignores them, or computes something else than a GPU": [
        "*:driver", "*:pivot", "_addmm_activation:use_gelu", "_native_batch_norm_legit:training", "_grouped_mm:bias",
        "_segment_reduce:indices", "linalg.lstsq:rcond", "gumbel_softmax:eps", "histogramdd:range(*Tensor-list-bins*)",
    ],
    "They take an object that is no data, or steer a random search in Python": [
        "*:distance_function", "*:options", "*_lowrank:*",
    ],
    "They choose a mode of quantisation that no reference has": [
        "npu_*quant*:*", "npu_*:*_dtype", "npu_transpose_batchmatmul:*",
    ],
    "They choose a mode of attention or its cache that no reference has, such as dropout or a shared prefix": [
        "npu_*attention*:*", "npu_*_cache:*", "npu_*:fixed_triu_mask",
    ],
    "They choose a mode of experts that no reference has, such as dropping tokens": [
        "npu_moe_*:*", "npu_grouped_matmul:*", "npu_*:group_index",
    ],
    "The vendor does not document it": ["npu_format_cast:overload(*Tensor-dst*)"],
}  # fmt: skip
