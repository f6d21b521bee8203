"""The stand-in for CANN on which the real torch_npu runs without an NPU."""
