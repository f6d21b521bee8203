"""Lists the torch functions that a workload can do without. Every other call is replayed or counted."""

# These read or set a property of a tensor, and run no kernel.
PROPERTIES = frozenset({
    "__get__", "__set__", "__delete__", "__len__", "__hash__", "__dir__", "__dlpack_device__", "size", "dim", "numel",
    "ndimension", "nelement", "stride", "dim_order", "storage_offset", "element_size", "data_ptr", "storage",
    "untyped_storage", "_typed_storage", "storage_type", "get_device", "has_names", "result_type", "is_contiguous",
    "is_floating_point", "is_complex", "is_signed", "is_conj", "is_neg", "is_inference", "is_pinned", "is_shared",
    "is_set_to", "is_same_size", "is_coalesced", "_is_view", "_is_zerotensor", "_nnz", "sparse_dim", "dense_dim",
    "_has_compatible_shallow_copy_type", "_is_functional_tensor", "_debug_has_internal_overlap", "get_npu_format",
})  # fmt: skip
HARMLESS = PROPERTIES | {
    # These make a tensor from the program's own data, or hand its contents over.
    "__new__", "new", "tensor", "as_tensor", "asarray", "new_tensor", "scalar_tensor", "from_numpy", "frombuffer",
    "from_dlpack", "_make_subclass", "_make_wrapper_subclass", "as_subclass", "item", "tolist", "numpy", "is_nonzero",
    "__array__", "__array_wrap__", "__dlpack__", "__bool__", "__int__", "__float__", "__complex__", "__index__",
    "__format__", "__repr__", "__iter__", "__deepcopy__", "__reduce_ex__", "__setstate__",
    # These move a tensor, or give it memory whose values are not defined.
    "cpu", "cuda", "npu", "pin_memory", "share_memory_", "record_stream", "set_", "resize_", "resize_as_", "empty",
    "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided",
    # These steer autograd. The backward of each call is counted with that call.
    "backward", "grad", "requires_grad_", "detach_", "retain_grad", "register_hook",
    "register_post_accumulate_grad_hook",
}  # fmt: skip
