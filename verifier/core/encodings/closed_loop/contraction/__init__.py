"""Proves that a loop settles because its changes shrink. `encoding.py` gives the outline."""
