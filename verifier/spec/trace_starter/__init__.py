"""Takes the names, ranges and assumptions of a starter spec from a log."""
