"""Asks package indexes, with the mirrors and logins that the user has set for uv or for pip."""
