"""Learns what a side has without running the program: its packages, the names in its code, and its libraries."""
