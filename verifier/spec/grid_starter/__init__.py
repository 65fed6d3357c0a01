"""Writes a spec for policies on a grid, with the questions that an operator asks."""
