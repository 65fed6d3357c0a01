"""Searches for proofs by reachable sets. What a recheck needs of them is in `core/reach`."""
