"""Which operators work on which torch / torch_npu / CANN combination."""
