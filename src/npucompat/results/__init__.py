"""Stores result files, reads those of earlier releases, and finds the cases that can be reused."""
