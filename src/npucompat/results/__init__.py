"""Measurements: their records, their files, and how they are merged and compared."""
