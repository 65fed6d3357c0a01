"""Writes an audit folder, and rechecks one."""
