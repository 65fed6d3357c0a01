"""Searches a domain that is near a trace: a union of boxes, one around each row."""
