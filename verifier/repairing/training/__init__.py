"""Trains a policy's weights until its spec can be proved. Nothing here is trusted: `check` decides."""
