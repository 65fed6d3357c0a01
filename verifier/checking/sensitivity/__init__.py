"""Properties about how fast the outputs change with the inputs."""
