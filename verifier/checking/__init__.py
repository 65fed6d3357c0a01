"""The public jobs: each takes a spec and returns a typed result."""
