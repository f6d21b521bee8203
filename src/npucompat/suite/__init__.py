"""The operator suite. It runs inside a combination, and no other package imports torch."""
