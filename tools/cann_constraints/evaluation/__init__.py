"""Evaluates the C++ of a kernel's planner for all calls at once."""
