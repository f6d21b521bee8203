"""Merges, sums up, compares and bisects results. These functions touch no file and start no process."""
