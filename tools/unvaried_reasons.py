"""The arguments and overloads that no case varies, by reason. docs/operators.md lists them."""

# A pattern is `function:parameter`, or `function:overload`. In brackets, it may name the parameters of one overload.
EXCEPTIONS = {
    "They choose sparse, quantised or pinned memory": [
        "*:layout", "*:pin_memory", "*:sparse", "*:sparse_grad", "quantize_per_tensor:overload(Tensor-list*)",
    ],
    "Python turns them into `reduction`, or into the variant `inplace`": [
        "*:size_average", "*:reduce(*size_average*)", "*:inplace",
    ],
    "The row `generator` tries them": ["*:generator", "*:overload(*Generator*)"],
    "The CPU refuses them, or computes something else than a GPU": [
        "*:driver", "*:pivot", "_addmm_activation:use_gelu", "_native_batch_norm_legit:training",
        "_grouped_mm:bias", "_segment_reduce:indices", "linalg.lstsq:rcond",
    ],
    "torch ignores them, or they take an object that is no data": [
        "gumbel_softmax:eps", "histogramdd:range(*Tensor-list-bins*)", "*:distance_function", "*:options",
    ],
    "They steer a random search in Python, and reach no other kernel": ["*_lowrank:*"],
    "The vendor documents only one value, or does not document them": [
        "npu_*:padding_mask", "npu_*_quant:axis", "npu_*_quant:round_mode", "npu_*_quant:*block*size",
        "npu_*:padded_mode", "npu_*:restore_shape", "npu_*:fixed_triu_mask", "npu_*:renorm", "npu_*:softmax_in",
        "npu_grouped_matmul:activation_*", "npu_transpose_batchmatmul:bias", "npu_fusion_attention_grad:softmax_[ms]*",
        "npu_fusion_attention_grad:attention_in", "npu_format_cast:overload(*Tensor-dst*)",
    ],
    "No reference has dropout in attention": [
        "npu_fusion_attention*:keep_prob", "npu_*:seed", "npu_*:offset", "npu_*:numels", "npu_*:dropout_mask",
    ],
    "No reference has these modes of quantisation": [
        "npu_*attention*:*quant_*", "npu_*attention*:deq_*", "npu_*:*_dtype", "npu_*:dst_type_max",
        "npu_*:min_scale", "npu_add_rms_norm*:*2", "npu_add_rms_norm_quant:dst_type", "npu_quant_matmul:y_scale",
        "npu_weight_quant_batchmatmul:quant_*", "npu_weight_quant_batchmatmul:inner_precise", "npu_*:max_low_bound",
        "npu_transpose_batchmatmul:scale", "npu_kv_rmsnorm_rope_cache:*_scale", "npu_kv_rmsnorm_rope_cache:*_offset",
    ],
    "No reference has these modes of attention and its cache": [
        "npu_*:*prefix*", "npu_*:*_padding_size", "npu_*:sink", "npu_*:softmax_layout", "npu_kv_rmsnorm_rope_cache:v",
        "npu_scatter_pa_kv_cache:compress_*", "npu_scatter_pa_kv_cache:seq_lens", "npu_*:is_seq_lens_cumsum",
    ],
    "No reference has these modes of experts": [
        "npu_*:expert_capacity", "npu_moe_init_routing_v2:drop_pad_mode", "npu_moe_finalize_routing:k",
        "npu_*:act_type",
        "npu_*:input_ids", "npu_*:tid2eid", "npu_clipped_swiglu:group_index", "npu_grouped_matmul:*(*int-list-group*)",
    ],
}  # fmt: skip
