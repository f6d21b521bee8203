"""Watches the program for `check`: it has each distinct call judged, and notes how the program and its tests end."""
