"""Times every command, as a process and as a Python call."""
