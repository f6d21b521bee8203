"""Gives a combination its Python packages and its CANN, and starts the runner in it."""
