"""Writes the grid as one HTML page that needs no network."""
