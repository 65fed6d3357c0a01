"""Runs units of work on threads or on a Dask cluster, and keeps checkpoints of them."""
