"""Answers the questions that need no run of the program: its install, its names and its extensions."""
