"""The encoding of `at_rest`."""
