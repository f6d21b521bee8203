"""Finds, installs and activates CANN."""
