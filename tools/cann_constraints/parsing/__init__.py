"""Reads the C++ source of the vendor's kernels: its files, its macros and its syntax trees."""
