"""The shared library that torch_npu loads in place of CANN: its C source, and the code that builds it."""
