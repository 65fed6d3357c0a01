"""Finds out what can be said of a property that stays `unknown`."""
