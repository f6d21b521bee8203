"""Compares what the user's own program did on two sides. `compare.py` gathers the answers to its six questions."""
