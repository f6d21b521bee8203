"""matrix.toml, version numbers, and the pairings that the vendor publishes."""
