"""Installs a combination, finds its CANN, and has the suite measure it."""
