"""Writes scripts that show one fault, and need only torch, torch_npu and numpy."""
