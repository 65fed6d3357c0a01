"""Compares two policies for one spec: their outputs, their choices and their verdicts."""
