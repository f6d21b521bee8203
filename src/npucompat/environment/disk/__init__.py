"""Keeps npucompat's cache within the disk and within the user's limit."""
