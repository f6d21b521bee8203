"""Judges a call that the user's own program has made, by the inputs and the results that it really had."""
