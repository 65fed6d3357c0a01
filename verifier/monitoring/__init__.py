"""Exports a test of whether a state is inside the domain that a spec covers."""
