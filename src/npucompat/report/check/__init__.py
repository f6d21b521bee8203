"""The answers of `npucompat check` and `npucompat advise`."""
