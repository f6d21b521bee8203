"""This package holds the parts of the script that derives CANN's constraints."""
