"""Reads matrix.toml and version numbers, and knows the pairings that the vendor publishes."""
