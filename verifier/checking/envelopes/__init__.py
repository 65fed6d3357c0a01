"""Finds and proves the envelope of an output against one input. See docs/internals/envelopes.md."""
