"""Turns a log into rows of numbers. A trace can define a proof's domain, so this is trusted."""
