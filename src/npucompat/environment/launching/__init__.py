"""Starts the runner, or the user's command, in a combination."""
