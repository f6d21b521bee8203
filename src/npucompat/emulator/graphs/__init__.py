"""Streams, events and captured graphs. The rules and the error codes follow the source of CANN's runtime."""
