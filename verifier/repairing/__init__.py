"""Turns a policy that breaks its spec into one that is proved to meet it."""
