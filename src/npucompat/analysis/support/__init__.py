"""Decides what a support table says: the marks of each operator, their rows, and what changed between columns."""
