"""Keeps the operator calls that a program made, and replays them as cases."""
