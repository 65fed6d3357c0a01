"""Encloses the reachable sets of a closed loop. docs/internals/reachability.md gives the argument."""
