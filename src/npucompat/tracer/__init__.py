"""Watches the torch calls of the user's own program, from inside its processes."""
