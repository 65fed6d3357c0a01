"""Decides queries and brackets values, without listing regions unless asked to."""
