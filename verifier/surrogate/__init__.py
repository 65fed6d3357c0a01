"""Distils a policy into a small decision tree, and checks the tree as its surrogate."""
