"""Writes the answers of `npucompat check` and `npucompat advise`."""
