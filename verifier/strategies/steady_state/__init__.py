"""The strategy for `at_rest`."""
