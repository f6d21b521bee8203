"""Installs the Python environment of a combination with uv."""
