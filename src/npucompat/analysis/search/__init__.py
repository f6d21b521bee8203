"""Finds operators by the names that people have at hand, for `show` and for the page."""
