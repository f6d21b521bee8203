"""Recorded operator calls, and their replay as cases."""
