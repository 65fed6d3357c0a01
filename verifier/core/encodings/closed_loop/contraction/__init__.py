"""Proves that a loop settles, because the changes from step to step shrink. `encoding.py` gives the outline."""
