"""The compiled parts of writing a tree as text."""
